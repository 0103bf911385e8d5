"""The commands' output: colour and progress on a terminal, and plain lines or JSON anywhere else.

All text passes through `printable` and none is read as markup, so it cannot drive the terminal.
"""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
import msgspec

from protodns.model.problems import Problem
from protodns.model.text import printable

# Text, and rich's name for its style.
Line = tuple[str, str]

# A longer cell pushes its own row out, and does not widen the column.
_MAX_COLUMN = 60
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format."
)


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)).decode())


def say(text: str = "", style: str = "") -> None:
    say_all([(text, style)])


def say_all(lines: Iterable[Line]) -> None:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console()
        for text, style in lines:
            console.print(Text(printable(text), style), soft_wrap=True)
    else:
        click.echo("".join(f"{printable(text)}\n" for text, _ in lines), nl=False)


def say_problems(problems: Iterable[Problem]) -> None:
    say_all((f"problem: {problem} [{problem.reason}]", "yellow") for problem in problems)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """One line for each row, however narrow the terminal: a folded name could not be copied."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [min(_MAX_COLUMN, max(map(len, column))) for column in zip(*cells, strict=True)]
    title, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    say(title, "bold")
    click.echo("\n".join(lines))


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, unless JSON logs go there. Yields the function that advances it."""
    formatters = (handler.formatter for handler in logging.getLogger("protodns").handlers)
    if not sys.stderr.isatty() or any(getattr(one, "is_json", False) for one in formatters):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)


def warn(label: str, text: object) -> None:
    """A line on standard error."""
    click.echo(printable(f"{label}: {text}"), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
