"""A study's leading trials and its status, as text."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from capsweep.errors import InputError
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
from capsweep.sweep import presence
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
    if is_starting(folder):
        return "\n".join([f"{folder.path.name}: running", *_lines_on_the_driver(folder, True), ""])
    manifest, records, run_counts, state = _standing(folder)
    lines = [f"{manifest.name}: {state}"]
    lines.append(run_counts.summary("running" if state == "running" else "cut off"))
    lines += _lines_on_the_driver(folder, state == "running")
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


def status_if_begun(folder: StudyFolder) -> str:
    return status(folder) if folder.exists() or is_starting(folder) else ""


def is_starting(folder: StudyFolder) -> bool:
    """Whether a new study is still reading its images, and has written nothing."""
    return not folder.exists() and folder.is_running()


def overview(out: Path) -> str:
    """A line for each study in a folder of results."""
    names = {path.name for path in out.iterdir()} | presence.names_in(out)
    rows = []
    for name in sorted(names):
        folder = StudyFolder(out / name)
        with suppress(OSError):  # it may be another user's
            if folder.exists() or folder.has_lost_its_manifest() or is_starting(folder):
                rows.append(_row(folder))
    if not rows:
        raise InputError(f"{out} is not a study's folder, and has none in it")
    header = ["study", "state", "runs", "host", "started", "time left"]
    return TextTable(header, rows, names=len(header)).text()


def _row(folder: StudyFolder) -> list[str]:
    state = "running"
    runs = "-"
    if not is_starting(folder):
        try:
            _, _, run_counts, state = _standing(folder)
            ended = run_counts.counts.total() - len(run_counts.running)
            runs = f"{ended} of {run_counts.counts.total() + run_counts.left}"
            if run_counts.counts["failed"]:
                runs += f", {run_counts.counts['failed']} failed"
        except InputError:
            state = "damaged"
    driver = presence.last_driver(folder)
    if driver is None:
        return [folder.path.name, state, runs, "-", "-", "-"]
    left = _time_left(driver) if state == "running" else "-"
    return [folder.path.name, state, runs, driver.host, moment(driver.started), left]


def _standing(folder: StudyFolder) -> tuple[Manifest, list[RunRecord], RunCounts, str]:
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
    return manifest, records, run_counts, state


def _lines_on_the_driver(folder: StudyFolder, is_running: bool) -> list[str]:
    driver = presence.last_driver(folder)
    if driver is None:
        return []
    where = f"{moment(driver.started)} on the host {driver.host}"
    if not is_running or driver.has_ended:
        return [f"Last started {where}."]
    return [f"Started {where}, as process {driver.pid}. Time left: {_time_left(driver)}."]


def _time_left(driver: presence.Driver) -> str:
    if driver.seconds_left is None:
        return "not known yet"
    return f"about {duration(driver.seconds_left)}"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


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
