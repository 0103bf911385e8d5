"""Where a daemon serves `/healthz`, `/readyz` and `/metrics`, and what they show."""

import errno
import re
import socket
from typing import TYPE_CHECKING

from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import quoted
from protodns.service.telemetry import Status

if TYPE_CHECKING:
    from protodns.service.pages import PageServer

_LISTEN = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]*)):([0-9]{1,5})")
_FIXES = {
    errno.EADDRINUSE: "stop the program that has this port, or choose another port",
    errno.EACCES: "choose a port above 1023",
}


class Monitor(Status, kw_only=True):
    """Serves a status at an address that a reload may change."""

    _listen: str = ""
    _server: "PageServer | None" = None

    def move_to(self, listen: str) -> None:
        """Empty means nowhere. If the new address cannot be used, the old one serves again."""
        if listen == (before := self._listen):
            return
        self.close()  # First, since both addresses may have the same port.
        try:
            self._server, self._listen = self.serve(listen) if listen else None, listen
        except ProtodnsError:
            self.move_to(before)
            raise

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server, self._listen = None, ""

    def serve(self, listen: str) -> "PageServer":
        from protodns.service.pages import PageServer  # A slow import, which few agents need.

        host, port = parse_listen(listen)
        both = host in ("", "::") and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "give an address of this host, or only :PORT")
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise ProtodnsError(f"cannot listen on {quoted(listen)}: {cause}; {fix}") from None
        return PageServer(listener, self)


def parse_listen(text: str) -> tuple[str, int]:
    """The host, which is empty for all addresses, and the port."""
    match = _LISTEN.fullmatch(text.strip())
    if not match or int(match[3]) > 65535:
        raise InvalidInput(
            f"{quoted(text)} is not an address to listen on; "
            "write it like :8080, 127.0.0.1:8080 or [::1]:8080"
        )
    return match[1] or match[2], int(match[3])
