"""DNS over TLS, as RFC 9103 asks for zone transfers."""

import socket
import ssl

from protodns.model.errors import InvalidInput
from protodns.net.deadline import time_left
from protodns.net.exchange import tls_context
from protodns.providers.errors import Denied, Unavailable
from protodns.providers.rfc2136 import Rfc2136Settings
from protodns.providers.rfc2136.servers import Server


def start_tls(
    stream: socket.socket, server: Server, settings: Rfc2136Settings, deadline: float
) -> socket.socket:
    """Takes over `stream`. The files are read each time, so new ones need no restart."""
    with stream:
        try:
            context = _context(settings)
            stream.settimeout(time_left(deadline))
            return context.wrap_socket(stream, server_hostname=server.host)
        except InvalidInput as error:
            raise Denied(str(error)) from None
        except ssl.SSLCertVerificationError as error:
            raise Denied(
                f"the certificate of {server} is not trusted: {error.verify_message}; "
                "check caFile, and that 'server' is a name or address in the certificate"
            ) from None
        except OSError as error:
            cause = getattr(error, "reason", "") or error.strerror or "timed out"
            raise Unavailable(
                f"the TLS handshake with {server} failed ({cause}); "
                "check that this port serves DNS over TLS 1.3"
            ) from None


def _context(settings: Rfc2136Settings) -> ssl.SSLContext:
    context = tls_context(settings.ca_file, settings.cert_file, settings.key_file)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(["dot"])
    if not settings.tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
