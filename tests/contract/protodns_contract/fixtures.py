"""Runs each case on every class in its module's `BACKENDS` that has what the case needs."""

import hashlib
from contextlib import ExitStack
from functools import cache

import pytest

from . import ZONE
from .client import Client


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "needs(test): only on back ends for which test(backend class) is true"
    )


def pytest_generate_tests(metafunc):
    if "running" not in metafunc.fixturenames:
        return
    assert metafunc.module.BACKENDS, "list your subclass of Backend in BACKENDS"
    tests = [mark.kwargs["test"] for mark in metafunc.definition.iter_markers("needs")]
    able = {backend.__name__: backend for backend in metafunc.module.BACKENDS}
    able = {name: backend for name, backend in able.items() if all(t(backend) for t in tests)}
    if "record_type" in metafunc.fixturenames:
        cases = [
            (name, kind)
            for name, backend in able.items()
            for kind in sorted(backend.capabilities.record_types - backend.reverse_types)
        ]
        metafunc.parametrize(("running", "record_type"), cases, indirect=["running"])
    else:
        metafunc.parametrize("running", able, indirect=True)


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    """Starts a back end when it is first asked for, and keeps it for the module."""
    named = {backend.__name__: backend for backend in request.module.BACKENDS}
    with ExitStack() as stack:

        @cache
        def start(name):
            return stack.enter_context(named[name](tmp_path_factory.mktemp(name)))

        yield start


@pytest.fixture
def running(request, started):
    return started(request.param)


@pytest.fixture
def client(running):
    client = Client(running)
    yield client
    client.provider.close()


@pytest.fixture
def domain(request):
    """A domain in the zone that no other case uses."""
    return f"t{hashlib.sha256(request.node.nodeid.encode()).hexdigest()[:8]}.{ZONE}"
