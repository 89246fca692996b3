"""A row's finished final runs, with the test folds of each seed together."""

from collections import defaultdict
from collections.abc import Iterable

from capsweep.records.record import RunRecord
from capsweep.study.folds import fold_of, row_of


def table_row(run: RunRecord) -> str:
    """The name of the row of the table that the run counts for."""
    return row_of(run.variant) if run.config.data.test_folds else run.variant


def finished_seeds(records: Iterable[RunRecord]) -> dict[str, list[list[RunRecord]]]:
    """By row: for each seed that has finished all its folds, their runs in the folds' order.

    Without `data.test_folds`, a seed has one run.
    """
    by_seed = defaultdict(list)
    for run in records:
        if run.stage == "final" and run.status == "done":
            by_seed[table_row(run), run.seed].append(run)
    rows = defaultdict(list)
    for (name, _), runs in by_seed.items():
        is_a_fold = runs[0].variant != name
        if not is_a_fold or len(runs) == runs[0].config.data.test_folds:
            rows[name].append(sorted(runs, key=lambda run: fold_of(run.variant) or 0))
    return dict(rows)
