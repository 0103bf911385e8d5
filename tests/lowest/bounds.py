"""Run only by `make test-lowest`, with the other tests of selection.txt."""

from importlib.metadata import version

import pytest
from packaging.version import Version

from tests.lab.dependencies import declared


@pytest.mark.parametrize("requirement", declared(), ids=str)
def test_the_lower_bound_itself_is_installed(requirement):
    """A bound below what another dependency needs would never be tested."""
    [bound] = [clause.version for clause in requirement.specifier if clause.operator == ">="]
    assert Version(version(requirement.name)) == Version(bound)
