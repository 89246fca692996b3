"""The `note` column of the table: why a row's numbers may mislead."""

from collections.abc import Iterator

from capsweep.data.catalog import UNOFFICIAL
from capsweep.metrics import MAJORITY, MATCHED, NAMES_THE_POSITIVE
from capsweep.records.convergence import NOT_CONVERGED
from capsweep.records.notes import joined_notes, split_notes
from capsweep.sample import Sample
from capsweep.tables.frames import Row, unique

POSITIVE_NOTE = "positive_note"  # a column apart from `note`, since nothing is amiss
_ROUNDING = 1e-6


def on_the_seeds(
    row: Row, finals: list[Row], metrics: list[str], search: list[Row]
) -> Iterator[str]:
    """Notes on the runs that the row lacks, or that fell short."""
    done = row["n"]
    seeds = done + row["failed"] + row["missing"]
    if row["failed"]:
        yield f"{row['failed']} of {seeds} seeds failed{_first_cause(finals)}"
    if row["missing"]:
        yield f"{row['missing']} of {seeds} seeds unfinished"
    for metric in metrics:
        scored = row[f"{metric}_n"]
        if 0 < scored < done:
            yield f"{metric} is over {scored} of {done} seeds"
    short = sum(run.get("reached_target") == 0 for run in with_status(finals, "done"))
    if short:
        yield f"{short} of {done} seeds never reached train.target_error"
    if str(row["data"]).startswith(UNOFFICIAL):
        yield "not on the set's official files"
    failed = with_status(search, "failed")
    if failed:
        yield f"{len(failed)} of {len(search)} search runs failed"


def on_guessing(done: list[Row], metrics: list[str]) -> Iterator[str]:
    """Notes on a mean error, or one seed's test error, that is no better than guessing."""
    poor = []
    for metric in metrics:
        if not metric.endswith("_error"):
            continue
        baselines = []
        gains = []
        for run in done:
            baseline = _majority_baseline(run, metric)
            # On a set of one class guessing is never wrong, which says nothing of a model.
            if baseline and run[metric] is not None:
                baselines.append(baseline)
                gains.append(baseline - run[metric])
        poor_seeds = sum(gain <= _ROUNDING for gain in gains)
        if gains and sum(gains) <= _ROUNDING:
            poor.append(f"{metric} {Sample.of(baselines).mean:.2f}%")
        elif metric == "test_error" and poor_seeds:
            yield (
                f"in {poor_seeds} of {len(gains)} seeds, test_error is no better than always "
                f"guessing the commonest class, which gives {baselines[0]:.2f}%"
            )
    if poor:
        yield f"no better than always guessing the commonest class, which gives {', '.join(poor)}"


def stored_doubts(runs: list[Row]) -> list[str]:
    """A note on convergence that only some seeds have says how many."""
    doubts = []
    for note in _stored_notes(runs):
        if NAMES_THE_POSITIVE in note:
            continue
        seeds = len(runs)
        if NOT_CONVERGED in note:
            seeds = sum(note in split_notes(run.get("notes")) for run in runs)
        doubts.append(note if seeds == len(runs) else f"in {seeds} of {len(runs)} seeds, {note}")
    return doubts


def on_the_positive_class(runs: list[Row]) -> str | None:
    return joined_notes(note for note in _stored_notes(runs) if NAMES_THE_POSITIVE in note)


def _stored_notes(runs: list[Row]) -> list[str]:
    """Those that were stored with any of the runs, each once."""
    notes = []
    for cell in unique(run.get("notes") for run in runs):
        notes += split_notes(cell)
    return unique(notes)


def why_empty(search: list[Row]) -> str:
    """The note of a row without final runs, from the runs of its search."""
    failed = len(with_status(search, "failed"))
    if not failed or any(map(_may_yet_win, search)):
        return "no final run yet"
    return f"the search found nothing: {failed} of {len(search)} runs failed{_first_cause(search)}"


def _may_yet_win(run: Row) -> bool:
    return run["status"] in ("done", "running") or str(run.get("cause")).startswith("paused")


def with_status(runs: list[Row], status: str) -> list[Row]:
    return [run for run in runs if run["status"] == status]


def _majority_baseline(run: Row, metric: str) -> float | None:
    column = metric.removesuffix("_error") + MAJORITY
    return run.get(column, run.get(column.removeprefix(MATCHED)))


def _first_cause(runs: list[Row]) -> str:
    for run in with_status(runs, "failed"):
        if run.get("cause"):
            return f" ({run['cause']})"
    return ""
