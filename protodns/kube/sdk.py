"""Single modules of the `kubernetes` package, without the rest of it."""

import sys
import threading
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

# Their `__init__` files import every helper of the package, which costs about 20 MB.
_EAGER_PACKAGES = ("kubernetes", "kubernetes.utils", "kubernetes.config")
# Optional, 12 MB, and used only by the `gcp` auth provider, which kubectl has dropped too.
_UNUSED = "google.auth"

_lock = threading.Lock()


def kubernetes_module(name: str) -> Any:
    """Import `kubernetes.<name>`. A later plain `import kubernetes` is not affected."""
    with _lock:
        if loaded := sys.modules.get(f"kubernetes.{name}"):
            return loaded
        modules: dict[str, Any] = sys.modules
        # Another thread might be about to import it for a provider.
        hidden = (_UNUSED,) if threading.active_count() == 1 else ()
        stand_ins = [module for module in (*_EAGER_PACKAGES, *hidden) if module not in modules]
        try:
            for module in stand_ins:
                spec = None if module == _UNUSED else find_spec(module)
                modules[module] = spec and module_from_spec(spec)
            return import_module(f"kubernetes.{name}")
        finally:
            for module in stand_ins:
                modules.pop(module, None)
