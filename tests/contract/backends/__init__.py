"""One module for each provider. Each names its subclass of `Backend` as `BACKEND`.

    with load("rfc2136")(tmp_path) as backend:
        config = {"cluster": "c1.example.com", "providers": [backend.config()]}
        ...
        assert backend.answer("api.c1.example.com.", "A") == ["10.0.0.11"]

Modules are found by listing this directory. Names and values are in protodns' one spelling.
"""

import pkgutil
from importlib import import_module

from tests.contract.protodns_contract import ZONE, Backend

__all__ = ["ZONE", "Backend", "load", "names"]


def names():
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name):
    return import_module(f"{__name__}.{name}").BACKEND
