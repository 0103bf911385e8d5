"""The docs as their tests read them: pages, code blocks and command lines."""

import re
import shlex
import textwrap
from dataclasses import dataclass

from tests.lab import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
HAND_WRITTEN = [page for page in PAGES if page.parent.name != "reference"]
FOR_USERS = [page for page in HAND_WRITTEN if page.parent.name != "dev"]

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.M | re.S)
_HERE_DOCUMENT = re.compile(r"<<END\n.*?^END$", re.M | re.S)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_BEFORE_A_COMMAND = re.compile(r"\w+=.*|until|do|done|esac|\}", re.S)


@dataclass(frozen=True)
class Command:
    """`words` start with the program. `output` is the file that `>` names."""

    words: tuple[str, ...]
    output: str = ""

    def __str__(self):
        return shlex.join(self.words)


def title(page):
    return str(page.relative_to(REPOSITORY))


def prose(page):
    return _BLOCK.sub("", page.read_text())


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def languages(page):
    return {language for _, language, _ in _BLOCK.findall(page.read_text())}


def blocks(page, *wanted):
    found = _BLOCK.findall(page.read_text())
    return [textwrap.dedent(code) for _, language, code in found if language in wanted]


def transcripts(page):
    """Each `$` line of the console blocks, with the output that the page shows for it."""
    steps = re.split(r"(?m)^\$ ", "".join(blocks(page, "console")))[1:]
    return [tuple(step.split("\n", 1)) for step in steps]


def matches(printed, shown):
    """Whether it is what a page shows. Spacing is free, and `...` stands for any text."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(".*".join(parts), " ".join(printed.split())) is not None


def scripts(page):
    return blocks(page, "sh") + [line for line, _ in transcripts(page)]


def commands(script):
    """The simple commands of a script. One in `$(...)` comes first, and leaves `SUBSTITUTED`."""
    script = _HERE_DOCUMENT.sub("", script).replace("\\\n", "")
    found = []
    for line in script.splitlines():
        found += [command for inner in _SUBSTITUTION.findall(line) for command in commands(inner)]
        lexer = shlex.shlex(_SUBSTITUTION.sub("SUBSTITUTED", line), None, True, "|&;>")
        lexer.whitespace_split = True
        groups = [[]]
        for word in lexer:
            if set(word) <= set("|&;") and word:
                groups.append([])
            else:
                groups[-1].append(word)
        found += filter(None, map(_command, groups))
    return found


def _command(words):
    output = ""
    while arrows := [index for index, word in enumerate(words) if word.startswith(">")]:
        at = arrows[0]
        is_errors = words[at - 1] == "2"
        output = output if is_errors else words[at + 1]
        words = words[: at - is_errors] + words[at + 2 :]
    # The second test finds a pattern of `case`, and the head of a function.
    while words and (_BEFORE_A_COMMAND.fullmatch(words[0]) or words[0].endswith((")", "{"))):
        words = words[1:]
    if not words:
        return None
    program = words[0].removeprefix(".venv/bin/")
    return Command((program, *words[1:]), output)


def command_lines(page, *programs):
    """Wherever a page calls one of the programs: in a block, in its text, or in a pod."""
    mentions = [span for span in spans(page) if span.partition(" ")[0] in programs]
    texts = scripts(page) + [mention.replace(r"\|", "|") for mention in mentions]
    found = [command for text in texts for command in commands(text)]
    for words in [command.words for command in found if command.words[0] == "kubectl"]:
        if "--" in words:
            found.append(Command(words[words.index("--") + 1 :]))
    return [command for command in found if command.words[0] in programs and command.words[1:]]
