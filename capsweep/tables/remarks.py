"""The `note` of a table's row, and the `notes` of a run: several sentences in one cell."""

from collections.abc import Iterable, Iterator

from capsweep.metrics import MAJORITY, MATCHED
from capsweep.tables.frames import Row

_BETWEEN, _ESCAPED = " | ", r" \| "
_ROUNDING = 1e-6


def joined(notes: Iterable[str]) -> str | None:
    return _BETWEEN.join(note.replace(_BETWEEN, _ESCAPED) for note in notes if note) or None


def split(cell: str | None) -> list[str]:
    return [note.replace(_ESCAPED, _BETWEEN) for note in (cell or "").split(_BETWEEN) if note]


def stored_notes(runs: list[Row]) -> list[str]:
    """Those of any of the runs, each once."""
    cells = dict.fromkeys(run.get("notes") for run in runs)
    return list(dict.fromkeys(note for cell in cells for note in split(cell)))


def no_better_than_guessing(done: list[Row], metrics: list[str]) -> Iterator[str]:
    """Of the row's mean error on each set; and on the test set, of single seeds too."""
    poor: dict[str, float] = {}
    for metric in (name for name in metrics if name.endswith("_error")):
        pairs = [(run[metric], _baseline(run, metric)) for run in done if run[metric] is not None]
        known = [(error, baseline) for error, baseline in pairs if baseline is not None]
        gains = [baseline - error for error, baseline in known]
        if gains and sum(gains) <= _ROUNDING:
            poor[metric] = sum(baseline for _, baseline in known) / len(known)
        elif metric == "test_error" and (seeds := sum(gain <= _ROUNDING for gain in gains)):
            yield (
                f"in {seeds} of {len(gains)} seeds, test_error is no better than always guessing "
                f"the commonest class, which gives {known[0][1]:.2f}%"
            )
    if poor:
        errors = ", ".join(f"{metric} {error:.2f}%" for metric, error in poor.items())
        yield f"no better than always guessing the commonest class, which gives {errors}"


def _baseline(run: Row, metric: str) -> float | None:
    column = metric.removesuffix("_error") + MAJORITY
    return run.get(column, run.get(column.removeprefix(MATCHED)))
