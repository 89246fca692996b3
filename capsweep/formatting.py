"""Formatting values, durations and tables as text, and printing it."""

import errno
import math
import os
import select
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from rich.cells import cell_len


def format_value(value: Any, digits: int | None = None) -> str:
    """A setting's value as it would be typed after KEY=, optionally rounded for display."""
    if isinstance(value, list | tuple):
        return ",".join(format_value(item, digits) for item in value) or "[]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and digits:
        return f"{float(f'{value:.{digits}g}'):g}"
    return str(value)


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[Any], most: int = 5) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(format_value(item, digits=10) for item in items[:most]) + more


@dataclass(frozen=True)
class TextTable:
    """Cells as people read them; the first `names` columns are text, the rest metrics."""

    header: list[str]
    rows: list[list[str]]
    names: int = 1
    above: list[str] | None = None  # a line over the header

    def padded(self) -> list[list[str]]:
        """Every line, with text aligned left and metrics right."""
        lines = [self.header, *self.rows]
        if self.above:
            lines.insert(0, self.above)
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        padded_lines = []
        for line in lines:
            cells = []
            for column, cell in enumerate(line):
                gap = " " * (widths[column] - cell_len(cell))
                cells.append(cell + gap if column < self.names else gap + cell)
            padded_lines.append(cells)
        return padded_lines

    def text(self) -> str:
        lines = self.padded()
        rule = ["-" * cell_len(cell) for cell in lines[0]]
        lines.insert(2 if self.above else 1, rule)
        return "".join("  ".join(line).rstrip() + "\n" for line in lines)


def mean_and_deviation(mean: float, deviation: float | None) -> str:
    if math.isnan(mean):
        return "-"
    if deviation is None or math.isnan(deviation):
        return f"{mean:.2f}"
    return f"{mean:.2f} ± {deviation:.2f}"


def show(text: str, stream: TextIO) -> None:
    """Print text, and drop it without an error if the terminal or pipe is closed."""
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        if error.errno not in (errno.EIO, errno.EPIPE):
            raise
        drop_closed_output()


def drop_closed_output() -> None:
    """Point stdout and stderr at nothing if they are closed, so that no later write can fail."""
    outputs = select.poll()
    outputs.register(1, select.POLLOUT)
    outputs.register(2, select.POLLOUT)
    for descriptor, events in outputs.poll(0):
        if events & (select.POLLHUP | select.POLLERR):
            nothing = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nothing, descriptor)
            os.close(nothing)


def first_line(error: object, most: int) -> str:
    return str(error).strip().partition("\n")[0][:most]


def one_line(error: object, most: int = 500) -> str:
    return " ".join(str(error).split())[:most]
