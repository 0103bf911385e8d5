"""Starts protodns with only the bundle's libraries."""

import os
import site
import sys

RELEASE = os.path.dirname(__file__)
TRUST_STORES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Flatcar
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat, Amazon Linux
    "/etc/ssl/ca-bundle.pem",  # SUSE
)

if __name__ == "__main__":
    site.addsitedir(os.path.join(RELEASE, "lib"))
    sys.argv[0] = "protodns"
    # A bundle's own OpenSSL does not know where the host keeps the authorities that it trusts.
    if os.path.isdir(os.path.join(RELEASE, "python")):
        for store in filter(os.path.exists, TRUST_STORES):
            os.environ.setdefault("SSL_CERT_FILE", store)

    from protodns.cli.main import main

    main()
