"""botocore's descriptions of AWS, without the hundreds of services that protodns never calls.

Measured with botocore 1.45.8: a client takes 0.03 s of CPU to build instead of 0.1 s, and 8 MB
less. If this loader fails, `session` uses botocore's own.
"""

import gzip
from pathlib import Path
from typing import Any

import msgspec
from botocore.loaders import JSONFileLoader, Loader

# Route 53, and the services that issue credentials.
_ENDPOINTS = frozenset({"route53", "sts", "portal.sso", "oidc", "signin"})
_Fields = dict[str, msgspec.Raw]


class _Endpoints(msgspec.Struct):
    partitions: list[_Fields]
    version: int


def lean_loader() -> Any:
    return _Loader(file_loader=_FileLoader())


class _Everything(list[str]):
    def __contains__(self, _: object) -> bool:
        return True


class _Loader(Loader):  # type: ignore[misc]
    def list_available_services(self, type_name: str) -> list[str]:
        """botocore only asks whether a service exists, and its directory walk takes 20 ms."""
        return _Everything()


class _FileLoader(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> object:
        plain, packed = Path(file_path + ".json"), Path(file_path + ".json.gz")
        if plain.is_file():
            data = plain.read_bytes()
        elif packed.is_file():
            data = gzip.decompress(packed.read_bytes())
        else:
            return None
        if plain.stem != "endpoints":
            return msgspec.json.decode(data)
        endpoints = msgspec.json.decode(data, type=_Endpoints)
        return {
            "version": endpoints.version,
            "partitions": list(map(_used_endpoints, endpoints.partitions)),
        }


def _used_endpoints(partition: _Fields) -> dict[str, object]:
    services = msgspec.json.decode(partition.pop("services"), type=_Fields)
    used = {name: msgspec.json.decode(raw) for name, raw in services.items() if name in _ENDPOINTS}
    return {key: msgspec.json.decode(raw) for key, raw in partition.items()} | {"services": used}
