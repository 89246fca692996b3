"""Cells lined up in columns."""

import math
from dataclasses import dataclass

from rich.cells import cell_len


@dataclass(frozen=True)
class Grid:
    """Cells as people read them; the first `names` columns are text, the rest figures."""

    header: list[str]
    rows: list[list[str]]
    names: int = 1
    above: list[str] | None = None  # a line over the header

    def padded(self) -> list[list[str]]:
        lines = [*filter(None, [self.above]), self.header, *self.rows]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

        def pad(cell: str, column: int) -> str:
            gap = " " * (widths[column] - cell_len(cell))
            return cell + gap if column < self.names else gap + cell

        return [[pad(cell, column) for column, cell in enumerate(line)] for line in lines]

    def text(self) -> str:
        lines = self.padded()
        lines.insert(2 if self.above else 1, ["-" * cell_len(cell) for cell in lines[0]])
        return "".join("  ".join(line).rstrip() + "\n" for line in lines)


def mean_and_deviation(mean: float, deviation: float | None) -> str:
    if math.isnan(mean):
        return "-"
    if deviation is None or math.isnan(deviation):
        return f"{mean:.2f}"
    return f"{mean:.2f} ± {deviation:.2f}"
