"""Train every config of a grid with two seeds, and keep the validation error of each epoch.

    python -m benchmarks.search.record_curves

It adds the runs that `curves.csv` lacks, so it can be stopped and started again.
"""

import csv
import itertools
from typing import Any

import torch

from benchmarks.search import real_curves
from benchmarks.search.real_curves import COLUMNS, EPOCHS, FIXED, GRID, SEEDS, TABLE, as_cells
from capsweep.data.splits import load_splits
from capsweep.study.configs import make_config
from capsweep.training.run import DivergedError, train


def _append(cells: list[Any]) -> None:
    with TABLE.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(cells)


def main() -> None:
    torch.set_num_threads(1)
    if not TABLE.exists():
        _append(COLUMNS)
    recorded = real_curves.read()
    data = load_splits(make_config(FIXED).data).without_test()
    for values, seed in itertools.product(real_curves.points(), SEEDS):
        cells = as_cells((*values, seed))
        if cells in recorded:
            continue
        config = make_config(FIXED | dict(zip(GRID, values, strict=True)))
        try:
            errors = [round(line["val_error"], 1) for line in train(config, seed, data).history]
        except DivergedError:
            errors = [float("nan")] * EPOCHS
        _append([*cells, *errors])


if __name__ == "__main__":
    main()
