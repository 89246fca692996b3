"""A table of real learning curves: `uncertain` on 800 images of FashionMNIST."""

import csv
import itertools
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_name("curves.csv")
EPOCHS = 12
SEEDS = (0, 1)
FIXED = {
    "data.name": "fashion-mnist",
    "data.size": 21,
    "data.train_size": 800,
    "data.val_size": 1000,
    "model.name": "uncertain",
    "train.epochs": EPOCHS,
    "train.batch_size": 32,
}
GRID: dict[str, list[Any]] = {
    "model.concentration": [0.1, 1, 10, 100],
    "train.beta": [0.01, 0.3, 10],
    "train.lr": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3],
    "model.widths": [[16, 4, 4, 4], [32, 8, 8, 8], [64, 8, 16, 16]],
}
COLUMNS = [*GRID, "seed", *(f"epoch {epoch}" for epoch in range(1, EPOCHS + 1))]


def points() -> list[tuple[Any, ...]]:
    return list(itertools.product(*GRID.values()))


def as_cells(values: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(str(value).replace(",", "").strip("[]") for value in values)


def read() -> dict[tuple[str, ...], list[float]]:
    """By the cells of a run's settings and seed. A run that diverged has only NaN."""
    curves = {}
    with TABLE.open(newline="") as file:
        for cells in list(csv.reader(file))[1:]:
            curves[tuple(cells[:-EPOCHS])] = [float(cell) for cell in cells[-EPOCHS:]]
    return curves
