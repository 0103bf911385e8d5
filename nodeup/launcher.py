"""A bundle's `protodns` command. The installer puts the host's interpreter above this line."""

import os
import site

# The real path keeps a running process on its own release while an upgrade switches the link.
site.addsitedir(os.path.join(os.path.dirname(os.path.realpath(__file__)), "lib"))

if __name__ == "__main__":
    from protodns.cli.main import main

    main()
