"""What a study cost, and what it ran on."""

from collections import Counter
from collections.abc import Sequence

from capsweep.records.record import RunRecord
from capsweep.report.frames import rows_of
from capsweep.report.grid import Grid
from capsweep.report.sources import Source
from capsweep.report.table import variant_of
from capsweep.spelling import duration, listed

_STATUSES = ("done", "pruned", "failed", "running")


def cost(source: Source, records: Sequence[RunRecord]) -> Grid:
    """By stage. A run that was copied from another variant's counts as a run, but took no time."""
    copies = {(run.label, run.seed, run.stage) for run in records if run.copy_of}
    totals: dict[str, Counter[str]] = {}
    for run in rows_of(source.runs):
        variant = run["config"] if run["stage"] == "final" else variant_of(run["config"])
        workers = source.variants.get(variant, {}).get("resources.workers", 1)
        amounts = {"runs": 1, run["status"]: 1}
        if (run["config"], run["seed"], run["stage"]) not in copies:
            amounts |= {
                "epochs": run.get("epochs") or 0,
                "time": workers * (run.get("seconds") or 0),
            }
        totals.setdefault(run["stage"], Counter()).update(amounts)
    if len(totals) > 1:
        totals["all"] = sum(totals.values(), Counter())
    counts = ["runs", *(s for s in _STATUSES if any(t[s] for t in totals.values())), "epochs"]
    rows = [
        [stage, *(f"{total[key]:,.0f}" for key in counts), duration(total["time"])]
        for stage, total in totals.items()
    ]
    return Grid(["Stage", *map(str.capitalize, counts), "Worker time"], rows)


def provenance(records: Sequence[RunRecord]) -> dict[str, str]:
    """Every value that the runs have for each fact about their code and machine."""
    facts: dict[str, dict[str, None]] = {}
    for run in records:
        for key, value in (run.environment | {"data": run.data}).items():
            facts.setdefault(key, {})[value] = None
    return {key: listed(list(values)) for key, values in facts.items()}
