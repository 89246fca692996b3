"""A study's leading trials and its status, as text."""

import shlex
import time
from collections.abc import Sequence
from statistics import stdev

from capsweep.formatting import TextTable, count, duration, format_value, mean_and_deviation
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.search import ranking
from capsweep.study.schema import SearchSettings
from capsweep.sweep.progress import RunCounts, describe

_MOST_TRIALS_SHOWN = 5


def leading_trials(folder: StudyFolder) -> str:
    """For each variant that was searched: the finalists, winner first, then the next best."""
    records, sections = folder.records(), []
    for name, entry in folder.manifest().variants.items():
        if "search" not in entry.settings:
            continue
        search = SearchSettings.stored(entry.settings)
        trials = ranking.by_trial(record for record in records if record.variant == name)
        order = [*ranking.finalists(trials, search), *ranking.finished_trials(trials, search)]
        leaders = [
            ranking.done_runs(trials[number], search.all_seeds)
            for number in list(dict.fromkeys(order))[:_MOST_TRIALS_SHOWN]
        ]
        if leaders:
            metrics = [metric for metric in search.objective if metric != "params"]
            header = ["trial", *leaders[0][0].chosen, "n", "params", *metrics]
            grid = TextTable(header, [_cells(runs, metrics) for runs in leaders])
            sections.append(f"Leading trials of {name}, out of {len(trials)}:\n{grid.text()}\n")
    return "".join(sections)


def _cells(runs: list[RunRecord], metrics: Sequence[str]) -> list[str]:
    used = runs[0].used()
    cells = [
        str(runs[0].trial),
        *(format_value(used[key], digits=3) if key in used else "-" for key in runs[0].chosen),
    ]
    cells += [str(len(runs)), f"{runs[0].params:,}"]
    for metric, mean in zip(metrics, ranking.means(runs, metrics), strict=True):
        deviation = stdev(run.metrics()[metric] for run in runs) if len(runs) > 1 else None
        cells.append(mean_and_deviation(mean, deviation))
    return cells


def status(folder: StudyFolder) -> str:
    """Reads the records only, so it is safe while the study runs."""
    manifest, records, running = folder.manifest(), folder.records(), folder.is_running()
    run_counts = RunCounts(manifest, records)
    state = (
        "running" if running else "stopped" if run_counts.running or run_counts.left else "finished"
    )
    lines = [f"{manifest.name}: {state}", run_counts.summary("running" if running else "cut off")]
    live = [run for run in records if run.stage != "superseded"]
    shown = (run for run in live if run.status in ("running", "failed"))
    lines += [f"  {describe(run, run_counts.metric)}" for run in shown]
    if reused := sum(bool(run.copy_of) for run in live):
        lines.append(f"Reused, and not trained again: {count(reused, 'run')}.")
    if superseded := len(records) - len(live):
        lines.append(f"Kept as superseded: {count(superseded, 'run')}.")
    if held := sum(run.updated - run.started for run in records if not run.copy_of):
        lines_of = (line for run in records if not run.copy_of for line in run.history)
        share = sum(line["train_seconds"] for line in lines_of) / held
        lines.append(f"Training took {share:.0%} of the time from each run's start to its end.")
    if records:
        lines.append(f"Last change {duration(time.time() - max(r.updated for r in records))} ago.")
    if state == "stopped":
        lines.append(f"To go on: capsweep run {shlex.join(_resume_arguments(folder))}")
    return "\n".join(lines) + "\n"


def _resume_arguments(folder: StudyFolder) -> list[str]:
    return [str(folder.path / "study.yaml"), "--out", str(folder.path.resolve().parent)]
