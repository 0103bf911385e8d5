"""Puts every test process into the lab's network, and provides the lab's fixtures."""

import logging

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import REPOSITORY, Lab, LabError, environment, eventually, namespace

# These run even where namespaces are refused.
SERVERLESS = [REPOSITORY / "tests" / "unit", REPOSITORY / "tests" / "simulation"]

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    is_coordinator = config.getoption("numprocesses", None) and not hasattr(config, "workerinput")
    try:
        if is_coordinator:
            if reason := namespace.refusal():  # said once, not by each crashing worker
                raise LabError(reason)
            # Workers start with threads, too late for a user namespace, so they inherit this one.
            namespace.gain_privileges()
        else:
            namespace.enter()
    except LabError as error:
        _go_on_without_servers(config, str(error))
    if not is_coordinator:
        environment.scrub()


def _go_on_without_servers(config, reason):
    paths = [(config.invocation_params.dir / a.partition("::")[0]).resolve() for a in config.args]
    if not all(any(map(path.is_relative_to, SERVERLESS)) for path in paths):
        raise pytest.UsageError(f"{reason}. Only `pytest tests/unit tests/simulation` runs here")

    def refuse(*_, **__):
        raise LabError(reason)

    Lab.start = refuse  # A server would be on the machine's own network.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            if isinstance(value, Lab):
                report.sections.extend(value.logs().items())
    return report


@pytest.fixture(autouse=True)
def _plain_logging():
    """A command that is run in this process would hide all later logs from `caplog`."""
    yield
    ours = logging.getLogger("protodns")
    ours.handlers, ours.propagate = [], True
    ours.setLevel(logging.NOTSET)


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path / "lab") as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    """For servers that the tests of one file share."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="session")
def _shared_api_server(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("cluster")) as lab:
        yield lab.api_server("10.99.0.250", port=6443)


@pytest.fixture
def api_server(_shared_api_server, lab):
    """A running API server that holds nothing of earlier tests."""
    eventually(lambda: _shared_api_server.kube.get("EndpointSlice", "kubernetes"))
    revision = _shared_api_server.revision()
    yield _shared_api_server
    lab.close()  # or a controller that still runs would leave objects behind
    _shared_api_server.resume()
    _shared_api_server.start().remove_objects_since(revision)


@pytest.fixture
def kube(api_server):
    return api_server.kube
