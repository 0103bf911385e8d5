"""Public names of the `kubernetes` package, imported without the rest of it.

Measured with 37.0.3: `import kubernetes` takes 29 MB and 0.2 s of CPU, and this 1.5 MB and 0.02 s.
"""

import functools
import logging
import sys
import threading
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

log = logging.getLogger(__name__)

# Their `__init__` files import every helper, so they are not run.
_EAGER_PACKAGES = ("kubernetes", "kubernetes.utils", "kubernetes.config")

_lock = threading.Lock()


@functools.cache
def import_name(module: str, name: str, defined_in: str = "") -> Any:
    """`from <module> import <name>`, where `defined_in` is the submodule that should hold it."""
    with _lock:
        try:
            return getattr(_import_alone(module + defined_in), name)
        except Exception as error:
            log.debug("importing all of the kubernetes package for %s: %r", name, error)
            return getattr(import_module(module), name)


def _import_alone(module: str) -> Any:
    modules: dict[str, Any] = sys.modules
    stand_ins = [name for name in _EAGER_PACKAGES if name not in modules]
    try:
        for name in stand_ins:
            spec = find_spec(name)
            modules[name] = spec and module_from_spec(spec)
        return import_module(module)
    finally:
        for name in stand_ins:
            modules.pop(name, None)
