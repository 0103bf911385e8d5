"""This host's addresses, as a cloud's metadata service knows them."""

import re
import time
from collections.abc import Mapping

from msgspec.structs import replace

from protodns.agent.addresses import is_loopback, is_publishable
from protodns.model.errors import ProtodnsError
from protodns.model.values import parse_ip
from protodns.net.exchange import describe, exchange, parse_url

DEADLINE = 3.0

_USUAL_URL = "http://169.254.169.254"  # on both clouds
_EC2 = "/latest/meta-data/"
_GCE = "/computeMetadata/v1/instance/network-interfaces/0/"


def cloud_addresses(cloud: str, url: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The internal and the external addresses of the first network interface."""
    service = _Service(cloud, url or _USUAL_URL)
    if cloud == "ec2":
        headers = {"X-aws-ec2-metadata-token": service.ec2_token()}
        root, internal, external = _EC2, ("local-ipv4", "ipv6"), ("public-ipv4",)
    else:
        headers = {"Metadata-Flavor": "Google"}
        root, internal, external = _GCE, ("ip", "ipv6s"), ("access-configs/0/external-ip",)

    def read(keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(None, (service.address(root + key, headers) for key in keys)))

    return read(internal), read(external)


class _Service:
    def __init__(self, cloud: str, url: str) -> None:
        self._cloud = cloud
        self._url = parse_url(url, "agent.metadataUrl")
        if self._url.secure:
            raise ProtodnsError("agent.metadataUrl: a metadata service has no TLS; use http://")
        self._deadline = time.monotonic() + DEADLINE

    def ec2_token(self) -> str:
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        token = self._ask("PUT", "/latest/api/token", lifetime)
        if not re.fullmatch("[!-~]+", token):
            raise self._error("it gave no IMDSv2 token")
        return token

    def address(self, path: str, headers: Mapping[str, str]) -> str:
        """The first address at a path; empty if the service says that there is none."""
        words = self._ask("GET", path, headers).split()
        if not words:
            return ""
        address = parse_ip(words[0])
        if address is None:
            raise self._error(f"{path} is not an address")
        return address if is_publishable(address) and not is_loopback(address) else ""

    def _ask(self, method: str, path: str, headers: Mapping[str, str]) -> str:
        url = replace(self._url, path=self._url.path.rstrip("/") + path)
        try:
            status, body = exchange(method, url, self._deadline, headers=headers)
        except OSError as error:
            raise self._error(describe(error)) from None
        if status not in (200, 404):
            raise self._error(f"{path} answered {status}")
        return body.decode(errors="replace").strip() if status == 200 else ""

    def _error(self, cause: str) -> ProtodnsError:
        return ProtodnsError(
            f"cannot read the {self._cloud} metadata at {self._url.authority}: {cause}; check "
            "that this host may reach it, or give --internal-ip and --external-ip instead"
        )
