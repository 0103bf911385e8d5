"""The commands of docs/install.md, which the tests run as they are printed."""

import re
import textwrap

from tests.lab import REPOSITORY

_BLOCK = re.compile(r"^( *)```\w+\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(heading):
    """The code blocks between a heading and the next one."""
    page = (REPOSITORY / "docs/install.md").read_text()
    section = re.search(rf"^##+ {heading}\n(.*?)^##+ ", page, re.MULTILINE | re.DOTALL)[1]
    return [textwrap.dedent(code) for _, code in _BLOCK.findall(section)]
