"""What running a study would keep, reuse, supersede and train. Nothing is written."""

from collections import defaultdict
from dataclasses import dataclass, field

from capsweep.planning.decisions import Pick
from capsweep.planning.facts import Facts
from capsweep.planning.plan import Remaining, plan
from capsweep.records.neighbours import neighbours
from capsweep.study.study import Variant
from capsweep.sweep.loading import load_rows
from capsweep.sweep.opening import OpenStudy, lines_on_searches
from capsweep.sweep.request import Request
from capsweep.sweep.specs import spec_without_data


@dataclass
class Forecast:
    """Of one row: what its plan has still to train, and a count of its stored runs."""

    remaining: Remaining = field(default_factory=Remaining)
    kept: int = 0
    reused: int = 0
    superseded: int = 0

    @property
    def trains(self) -> bool:
        return self.remaining != Remaining()

    @property
    def has_stored_runs(self) -> bool:
        return bool(self.kept or self.reused or self.superseded)


def forecast(request: Request) -> tuple[dict[str, Forecast], list[str]]:
    """By row, with the rows that the study has dropped; and lines on what has changed."""
    forecasts: dict[str, Forecast] = defaultdict(Forecast)
    if not request.fresh and request.folder.has_lost_its_manifest():
        request.folder.manifest()  # raises the error that says how to rebuild it
    if request.fresh or not (request.folder.exists() or _may_reuse(request)):
        rows = {variant.name: spec_without_data(variant) for variant in request.study.variants}
        for name, row in rows.items():
            forecasts[name].remaining = plan(name, row, Facts()).remaining
        return forecasts, list(lines_on_searches(rows))

    rows, data = load_rows(request.study, request.folder, request.test)
    opened = OpenStudy(request.study, rows, data, request.folder)
    opened.reopen_failures()
    news = list(opened.news())
    for variant in opened.study.variants:
        while _takes_a_step_without_training(opened, variant):
            continue
        forecasts[variant.name].remaining = opened.ledger.plan(variant.name).remaining
    for record in opened.ledger.records():
        counts = forecasts[record.variant]
        if record.stage == "superseded":
            counts.superseded += 1
        elif record.status != "running" and record.place in opened.earlier_stages:
            counts.kept += 1
        elif record.status != "running":
            counts.reused += 1
    return forecasts, news


def _takes_a_step_without_training(opened: OpenStudy, variant: Variant) -> bool:
    """It borrows runs, or takes the pick of a searcher that has nothing more to ask for."""
    ledger = opened.ledger
    so_far = ledger.plan(variant.name)
    if so_far.work or not so_far.rounds:
        return any(map(opened.borrower.borrow, so_far.work))
    decisions = opened.asker(variant).decide(so_far, ledger.facts.log(variant.name))
    picks = [decision for decision in decisions if isinstance(decision, Pick)]
    ledger.add(*picks)
    return bool(picks)


def _may_reuse(request: Request) -> bool:
    """Unless another study has used one of its data sets, none is loaded or downloaded."""
    names = {variant.first_config().data.name for variant in request.study.variants}
    for other in neighbours(request.folder):
        for row in (other.manifest.dropped | other.manifest.variants).values():
            if row.settings.get("data", {}).get("name") in names:
                return True
    return False
