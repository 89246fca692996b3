"""`data.test_folds`: a row is planned as one variant for each fold, and views join them again.

The variants are named as the cells of a matrix over `data.test_fold` would be.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

FOLDS = "data.test_folds"
FOLD = "data.test_fold"
_FOLD_NAME = re.compile(rf"(.+) {re.escape(FOLD)}=([1-9]\d*)", re.DOTALL)

Tree = dict[str, Any]  # a variant, as a study file would give it


def fold_name(row: str, fold: int) -> str:
    return f"{row} {FOLD}={fold}"


def row_of(variant: str) -> str:
    """The row of the table that a variant is a fold of, or else the variant itself."""
    match = _FOLD_NAME.fullmatch(variant)
    return match[1] if match else variant


def fold_of(variant: str) -> int | None:
    match = _FOLD_NAME.fullmatch(variant)
    return int(match[2]) if match else None


def with_folds_joined(variants: Mapping[str, Tree]) -> dict[str, Tree]:
    """For a study file: one variant in place of a row's folds, if they differ in nothing else."""
    by_row: dict[str, dict[str, Tree]] = defaultdict(dict)
    for name, tree in variants.items():
        by_row[row_of(name)][name] = tree
    joined = {}
    for row, folds in by_row.items():
        first = next(iter(folds.values()))
        data = {key: value for key, value in first["data"].items() if key != "test_fold"}
        expanded = {}
        for fold in range(1, data.get("test_folds", 0) + 1):
            expanded[fold_name(row, fold)] = first | {"data": data | {"test_fold": fold}}
        if folds == expanded:
            joined[row] = first | {"data": data}
        else:
            joined.update(folds)
    return joined
