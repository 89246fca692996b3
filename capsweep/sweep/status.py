"""A study's leading trials and its status, as text."""

import shlex
import time
from collections.abc import Sequence

from capsweep.formatting import TextTable, count, duration, format_value, mean_and_deviation
from capsweep.planning import ranking
from capsweep.planning.facts import Facts
from capsweep.planning.plan import plan, plan_and_decide
from capsweep.planning.trials import Trial
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.records.view import all_records
from capsweep.sample import Sample
from capsweep.study.search_settings import SearchSettings
from capsweep.sweep.progress import RunCounts, describe

_MOST_TRIALS_SHOWN = 5


def leading_trials(folder: StudyFolder) -> str:
    """For each variant that was searched: the winner or the finalists, and then the next best."""
    manifest, stored = folder.read(curves=False)
    facts = Facts(stored)
    sections = []
    for name, row in manifest.variants.items():
        search = row.search
        if search is None:
            continue
        row_plan = plan_and_decide(name, row, facts)[0]
        trials = row_plan.trials
        if search.by_curves:
            ranked = ranking.furthest_trials(trials, search)
            winner = row_plan.finals.trial if row_plan.finals else None
            ranked = [trial for trial in ranked if trial.number == winner] + ranked
        else:
            finalists = ranking.finalists(trials, search, search.finalists)
            ranked = [*finalists, *ranking.finished_trials(trials, search)]
        leaders = list({trial.number: trial for trial in ranked}.values())[:_MOST_TRIALS_SHOWN]
        if not leaders:
            continue
        keys = list(row.settings["search"]["space"])
        metrics = [metric for metric in search.objective if metric != "params"]
        header = ["trial", *keys, "n", "params", *metrics]
        cells = [_cells(trial, keys, search, metrics) for trial in leaders]
        if any(trial.status != "done" for trial in leaders):
            header.append("epochs")
            for line, trial in zip(cells, leaders, strict=True):
                line.append(str(max(map(len, trial.rounds[0].histories()))))
        grid = TextTable(header, cells)
        sections.append(f"Leading trials of {name}, out of {len(trials)}:\n{grid.text()}\n")
    return "".join(sections)


def _cells(
    trial: Trial, keys: Sequence[str], search: SearchSettings, metrics: Sequence[str]
) -> list[str]:
    results = ranking.results(trial, search)
    chosen = trial.proposal.chosen
    cells = [str(trial.number)]
    for key in keys:
        is_used = key in chosen and trial.proposal.config.uses(key)
        cells.append(format_value(chosen[key], digits=3) if is_used else "-")
    cells += [str(len(results)), f"{results[0]['params']:,}"]
    for metric in metrics:
        sample = Sample.of([result[metric] for result in results])
        cells.append(mean_and_deviation(sample.mean, sample.std))
    return cells


def status(folder: StudyFolder) -> str:
    """It only reads, so it is safe while the study runs."""
    manifest, stored = folder.read()
    facts = Facts(stored)
    records = all_records(manifest, facts)
    run_counts = RunCounts(manifest, records)
    state = "finished"
    for name, row in manifest.variants.items():
        row_plan = plan(name, row, facts)
        run_counts.expect(name, row_plan)
        if not row_plan.is_empty:
            state = "stopped"
    if folder.is_running():
        state = "running"

    lines = [f"{manifest.name}: {state}"]
    lines.append(run_counts.summary("running" if state == "running" else "cut off"))
    live = [run for run in records if run.stage != "superseded"]
    for run in live:
        if run.status in ("running", "failed"):
            lines.append(f"  {describe(run, run_counts.metric)}")
    reused = [run for run in live if run.copy_of]
    if reused:
        lines.append(f"Reused, and not trained again: {count(len(reused), 'run')}.")
    if len(live) < len(records):
        lines.append(f"Kept as superseded: {count(len(records) - len(live), 'run')}.")
    lines += _lines_on_time(records, manifest)
    if state == "stopped":
        lines.append(f"To go on: capsweep run {shlex.join(_resume_arguments(folder))}")
    return "\n".join(lines) + "\n"


def _lines_on_time(records: list[RunRecord], manifest: Manifest) -> list[str]:
    pausing = {name for name, row in manifest.variants.items() if row.by_curves}
    held = training = 0.0
    for run in records:
        may_have_paused = run.of_search and run.variant in pausing
        if not run.copy_of and not may_have_paused:
            held += run.updated - run.started
            training += sum(line["train_seconds"] for line in run.history)
    lines = []
    if held:
        share = training / held
        lines.append(f"Training took {share:.0%} of the time from each run's start to its end.")
    if records:
        last = max(run.updated for run in records)
        lines.append(f"Last change {duration(time.time() - last)} ago.")
    return lines


def _resume_arguments(folder: StudyFolder) -> list[str]:
    return [str(folder.path / "study.yaml"), "--out", str(folder.path.resolve().parent)]
