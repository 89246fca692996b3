"""Cells lined up in columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rich.cells import cell_len


@dataclass(frozen=True)
class Grid:
    """Cells as people read them; the first `names` columns are text, the rest figures."""

    header: list[str]
    rows: list[list[str]]
    names: int = 1

    def escaped(self, escape: Callable[[str], str]) -> "Grid":
        rows = [[escape(cell) for cell in row] for row in self.rows]
        return Grid([escape(cell) for cell in self.header], rows, self.names)

    def padded(self) -> list[list[str]]:
        lines = [self.header, *self.rows]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def pad(cell: str, column: int) -> str:
            gap = " " * (widths[column] - cell_len(cell))
            return cell + gap if column < self.names else gap + cell

        return [[pad(cell, column) for column, cell in enumerate(line)] for line in lines]

    def text(self) -> str:
        header, *rows = self.padded()
        lines = [header, ["-" * cell_len(cell) for cell in header], *rows]
        return "".join("  ".join(line).rstrip() + "\n" for line in lines)


def mean_and_deviation(mean: float, deviation: float | None) -> str:
    if math.isnan(mean):
        return "-"
    if deviation is None or math.isnan(deviation):
        return f"{mean:.2f}"
    return f"{mean:.2f} ± {deviation:.2f}"
