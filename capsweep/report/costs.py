"""The end of the report: what the study cost, and what code and machines it ran on."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from capsweep.formatting import duration, listed
from capsweep.records.record import RunRecord
from capsweep.tables.averaging import variant_of
from capsweep.tables.cells import Cell, Column
from capsweep.tables.frames import unique
from capsweep.tables.sources import Source

_STATUSES = ("done", "pruned", "failed", "running")
_TITLES = {"done": "Finished", "pruned": "Stopped early"}


def cost_columns(source: Source, records: Sequence[RunRecord]) -> list[Column]:
    """A table of the runs, epochs and workers' time in each stage."""
    by_stage = _totals(source, records)
    totals = list(by_stage.values())
    columns = [Column("Stage", [Cell(stage) for stage in by_stage], is_text=True)]
    for key in ("runs", *_STATUSES, "epochs"):
        if key in _STATUSES and not any(total[key] for total in totals):
            continue
        columns.append(
            Column(
                _TITLES.get(key, key.capitalize()), [Cell(f"{total[key]:,.0f}") for total in totals]
            )
        )
    columns.append(Column("Worker time", [Cell(duration(total["time"])) for total in totals]))
    return columns


def _totals(source: Source, records: Sequence[RunRecord]) -> dict[str, Counter[str]]:
    """By stage. A reused run counts as a run, but took no time."""
    reused = {(run.label, run.seed, run.stage) for run in records if run.copy_of}
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for run in source.runs.rows:
        total = totals[run["stage"]]
        total["runs"] += 1
        total[run["status"]] += 1
        if (run["config"], run["seed"], run["stage"]) in reused:
            continue
        variant = run["config"] if run["stage"] == "final" else variant_of(run["config"])
        workers = source.variants.get(variant, {}).get("resources.workers", 1)
        total["epochs"] += run.get("epochs") or 0
        seconds = run.get("seconds") or 0
        total["time"] += workers * seconds
    if len(totals) > 1:
        totals["all"] = sum(totals.values(), Counter())
    return totals


def provenance(records: Sequence[RunRecord]) -> dict[str, str]:
    """Every value that the runs have for each fact about their code and machine."""
    facts = defaultdict(list)
    for run in records:
        for key, value in (run.environment | {"data": run.data}).items():
            facts[key].append(value)
    return {key: listed(unique(values)) for key, values in facts.items()}
