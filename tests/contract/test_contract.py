"""The contract suite, on every built-in provider."""

from tests.contract import backends
from tests.contract.protodns_contract.test_provider import *  # noqa: F403

BACKENDS = [backends.load(name) for name in backends.names()]
