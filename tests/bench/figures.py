"""Measured figures, their targets, and the Markdown that shows them."""

from typing import NamedTuple


class Figure(NamedTuple):
    label: str
    measured: str
    target: str = ""
    met: bool | None = None


def seconds(value):
    return f"{value:.2f} s" if value >= 0.1 else f"{value * 1000:.1f} ms"


def megabytes(value):
    return f"{value / 1e6:.1f} MB"


def number(value):
    return f"{round(value, 1):,g}"


def verdict(met):
    return {True: "met", False: "**missed**", None: ""}[met]


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure_table(figures):
    rows = [[row.label, row.measured, row.target, verdict(row.met)] for row in figures]
    return table(["protodns alone", "Measured", "Target", "Result"], rows)
