"""What running a study would keep, reuse, supersede and train. Nothing is written."""

import math
from collections import Counter
from dataclasses import dataclass

from capsweep.messages import say
from capsweep.records.neighbours import neighbours
from capsweep.records.record import RunRecord
from capsweep.search import ranking
from capsweep.study.study import Variant
from capsweep.sweep import plain_path
from capsweep.sweep.driver import load_data
from capsweep.sweep.request import Request
from capsweep.sweep.reuse import StoredRuns
from capsweep.sweep.revision import Revision
from capsweep.sweep.row import Row


@dataclass
class Forecast:
    """Of one row. Work that depends on trials still to come is counted in full."""

    trials: int = 0
    finalist_runs: int = 0
    final_runs: int = 0
    kept: int = 0
    reused: int = 0
    superseded: int = 0

    @property
    def trains(self) -> bool:
        return bool(self.trials or self.finalist_runs or self.final_runs)

    @property
    def has_stored_runs(self) -> bool:
        return bool(self.kept or self.reused or self.superseded)


def forecast(request: Request) -> tuple[dict[str, Forecast], list[str]]:
    """By row, with the rows that the study has dropped; and lines on what has changed."""
    study, folder = request.study, request.folder
    if request.fresh or not (folder.exists() or _may_reuse(request)):
        return {variant.name: _in_full(variant) for variant in study.variants}, []
    data = load_data(study, say, folder)
    records = folder.records() if folder.exists() else []
    revision = Revision(study, data, folder, records, writing=False)
    for row in revision.rows:
        _reopen_owed_tries(row)
    lines = list(revision.lines())
    found = {row.variant.name: _left(row, revision.stored) for row in revision.rows}
    inherited = {run.id for run in revision.inherited}
    for run in revision.records:
        counts = found.setdefault(run.variant, Forecast())
        counts.superseded += run.stage == "superseded"
        counts.reused += run.id in inherited
        counts.kept += run.id not in inherited and _has_ended(run) and run.stage != "superseded"
    return found, lines


def _reopen_owed_tries(row: Row) -> None:
    for run in row.records:
        if plain_path.is_owed_a_try(run, row.variant.resources):
            plain_path.start_again(run, row.variant.resources)


def _may_reuse(request: Request) -> bool:
    """Unless another study has used one of its data sets, none is loaded or downloaded."""
    names = {variant.first_config().data.name for variant in request.study.variants}
    manifests = (other.manifest for other in neighbours(request.folder))
    entries = (entry for one in manifests for entry in (one.dropped | one.variants).values())
    used = {entry.settings.get("data", {}).get("name") for entry in entries}
    return bool(names & used)


def _in_full(variant: Variant) -> Forecast:
    trial_runs = variant.trials * len(variant.search.trial_seeds) if variant.search else 0
    finalist_runs = variant.most_runs - trial_runs - len(variant.seeds)
    return Forecast(variant.trials, finalist_runs, len(variant.seeds))


def _left(row: Row, stored: StoredRuns) -> Forecast:
    """Once the winner is known, the row's final runs are staged as running it would stage them."""
    variant, search, found = row.variant, row.variant.search, Counter[str]()
    trials, winner, chosen = ranking.by_trial(row.records), None, {}

    def needs(run: RunRecord) -> str:
        if _has_ended(run):
            return "nothing"
        twin = stored.find(row, run)
        if twin is None or plain_path.is_owed_a_try(twin.record, variant.resources):
            return "training"
        return "training" if twin.record.status == "pruned" else "reuse"

    if search:
        ended = sum(
            all(seed in runs and _has_ended(runs[seed]) for seed in search.trial_seeds)
            for runs in trials.values()
        )
        seconds = max((run.search_seconds for run in row.records), default=0)
        budget = len(trials) if seconds > 3600 * (search.max_hours or math.inf) else variant.trials
        if ended < budget:
            full = _in_full(variant)
            return Forecast(budget - ended, full.finalist_runs, full.final_runs)
        if not (leaders := ranking.finalists(trials, search)):
            return Forecast()
        for number in leaders if len(leaders) > 1 else ():
            chosen = trials[number][search.trial_seeds[0]].chosen
            for seed in search.all_seeds:
                run = trials[number].get(seed) or row.new_record("search", number, seed, chosen)
                found[needs(run)] += 1
        if found["training"] or found["reuse"]:
            return Forecast(0, found["training"], len(variant.seeds), reused=found["reuse"])
        finals = (run for run in row.records if run.stage == "final")
        winner = next((r.trial for r in finals if r.edition == row.entry.edition), leaders[0])
        chosen = next(run.chosen for run in row.records if run.trial == winner)
    own: dict[int, RunRecord] = {}
    for run in (run for run in row.records if not run.of_search):
        if run.trial == winner:
            row.reinstate(own.setdefault(run.seed, run))
        else:
            run.supersede("")
    for seed in variant.seeds:
        found[needs(own.get(seed) or row.new_record("final", winner, seed, chosen))] += 1
    return Forecast(final_runs=found["training"], reused=found["reuse"])


def _has_ended(run: RunRecord) -> bool:
    """A final run that failed is tried again, unless the failure is lasting."""
    return run.status == "done" or run.lasting or (run.of_search and run.status != "running")
