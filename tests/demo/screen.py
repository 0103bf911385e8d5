"""How the demo looks."""

import itertools
import time
from contextlib import contextmanager

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from tests.lab.plane import PLACEHOLDER

_WIDTH = 100
_NAME_WIDTH = 45


class Screen:
    def __init__(self):
        self._console = Console(highlight=False, markup=False)
        self._console.width = min(self._console.width, _WIDTH)
        self._started = time.monotonic()
        self._numbers = itertools.count(1)

    def title(self, heading, text):
        self._console.print()
        self._console.print(heading, style="bold")
        self._console.print(text)

    def step(self, heading, text):
        self._console.print()
        self._console.print(f"{next(self._numbers)}. {heading}", style="bold cyan")
        self.say(text)

    def say(self, text, style=""):
        self._console.print(Padding.indent(Text(text, style), 3))

    def command(self, text):
        self._line(("$ ", "dim"), (text, "bold"))

    def output(self, text):
        for line in text.splitlines():
            self._line(f"  {line}")

    def answer(self, name, rdtype, values):
        head = f"{name:<{_NAME_WIDTH}} {rdtype:<4}"
        for value in values or ["(no answer)"]:
            if value == PLACEHOLDER:
                self._line(f"  {head}", (value, "yellow"), (" (placeholder)", "dim"))
            else:
                self._line(f"  {head}", (value, "green" if values else "dim"))
            head = " " * len(head)

    @contextmanager
    def waiting(self, text):
        """A spinner, and afterwards the time that it took."""
        started = time.monotonic()
        with self._console.status(f" {text}"):
            yield
        self._line(("ok ", "green"), text, (f" ({time.monotonic() - started:.1f} s)", "dim"))

    def fail(self, error, logs):
        for path, tail in logs.items():
            self._console.print(f"\n{path}\n{tail}", style="dim", soft_wrap=True)
        self._console.print(f"\nThis step failed: {error}", style="bold red")

    def close(self, outcome):
        seconds = time.monotonic() - self._started
        self.title(f"{outcome} after {seconds:.0f} s.", "Nothing is left running.")

    def _line(self, *parts):
        self._console.print(Text.assemble("   ", *parts), soft_wrap=True)
