import pytest


@pytest.fixture
def stage(lab):
    from tests.e2e.faults_kit import staged

    with staged(lab) as stage:
        yield stage
