import pytest

from tests.simulation.story import Story


@pytest.fixture
def story():
    stories = []
    yield lambda **shape: stories.append(Story(**shape)) or stories[-1]
    for told in stories:
        told.close()
