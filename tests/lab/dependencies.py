"""What pyproject.toml says that protodns needs."""

import tomllib

from packaging.requirements import Requirement

from tests.lab.programs import REPOSITORY


def declared():
    """The requirements of the package and of all its extras."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    requirements = [Requirement(line) for group in groups for line in group]
    return [requirement for requirement in requirements if requirement.name != project["name"]]
