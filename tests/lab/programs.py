"""Where the programs that the lab runs are kept."""

import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
HOME = REPOSITORY / ".lab"
BIN = HOME / "bin"


class LabError(Exception):
    """The lab cannot do what was asked. The message names the cause and the cure."""


def program(name):
    """The path of a server or tool that `python -m tests.lab.install` provides."""
    path = BIN / name
    if not path.exists():
        raise LabError(f"{name} is not installed; run: {sys.executable} -m tests.lab.install")
    return str(path)


def script(name):
    """The path of a console script in this virtual environment."""
    path = Path(sys.executable).with_name(name)
    if not path.exists():
        raise LabError(f"{path} does not exist; `make test` creates the environment")
    return str(path)
