"""What a row's search has found: its model's estimates, and a sentence on its pick."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from capsweep.metrics import objective_metric
from capsweep.planning.spec import RowSpec
from capsweep.records.record import RunRecord
from capsweep.report.gain import on_the_pick
from capsweep.search.estimates import FEWEST_TRIALS, Estimates
from capsweep.search.restoring import Known, restored_search
from capsweep.study.search_settings import FIRST_SEARCH_SEED, KNOWN_AT_THE_END, SearchSettings
from capsweep.tables.sources import parse_space


@dataclass(frozen=True)
class Answer:
    """With too few trials there are no `estimates`. A `caveat` goes with any that are shown."""

    sentence: str = ""
    estimates: Estimates | None = None
    caveat: str = ""
    idle: list[str] = field(default_factory=list)  # searched settings that the pick has in vain


def answer_of(row: RowSpec, records: Sequence[RunRecord]) -> Answer:
    """From the records of a row that has a search, with any sampler."""
    settings = row.search
    assert settings is not None
    winner = next((run for run in records if run.stage == "final"), None)
    searched = [run for run in records if run.stage == "search"]
    # They had no part in the choice, and so correct a pick that was only lucky.
    finals = [run for run in records if _is_like_a_search_run(run)]
    known = _rounds(searched, finals, settings)
    measured = [one for one in known if one.round == 0 and one.status != "failed"]
    estimates = None
    if len(measured) >= FEWEST_TRIALS:
        estimates = _estimates(row, known, searched, winner)

    caveats = []
    if not any(one.status == "done" for one in known):
        caveats.append("No run reached its end, so the estimates rest on early epochs alone.")
    idle = []
    if winner is None:
        caveats.append("The search has not ended, so its leader stands for the winner.")
    else:
        idle = [key for key in winner.chosen if not winner.config.uses(key)]
    sentence = on_the_pick(row, winner, searched + finals, estimates)
    return Answer(sentence, estimates, " ".join(caveats), idle)


def _is_like_a_search_run(run: RunRecord) -> bool:
    """Whether it is a finished final run, with the search's training and validation images."""
    data = run.config.data
    return run.stage == "final" and run.status == "done" and not data.refit and not data.folds


def _estimates(
    row: RowSpec, known: Sequence[Known], searched: Sequence[RunRecord], winner: RunRecord | None
) -> Estimates | None:
    settings = row.search
    assert settings is not None
    space = parse_space(row.settings["search"]["space"])
    search = restored_search(space, row, known)
    pick = winner.chosen if winner else search.best
    if pick is None:
        return None
    objective = settings.objective[0]
    limits = objective_metric(objective, settings.directions).limits
    tried = {run.trial: run.chosen for run in searched if run.trial is not None}
    return Estimates(search, space, pick, tried, settings.direction(objective), limits)


def _rounds(
    searched: Sequence[RunRecord], finals: Sequence[RunRecord], settings: SearchSettings
) -> list[Known]:
    """Each trial's seeds, in the groups that the search averages. Final runs are further groups."""
    size = len(settings.trial_seeds)
    groups = defaultdict(list)
    for run in searched:
        groups[run.trial, (run.seed - FIRST_SEARCH_SEED) // size].append(run)
    unused = max((number for _, number in groups), default=0) + 1
    objective = settings.objective[0]
    for index, run in enumerate(run for run in finals if objective in run.metrics()):
        groups[run.trial, unused + index // size].append(run)
    rounds = [_round(number, seeds, objective) for (_, number), seeds in groups.items()]
    return [one for one in rounds if one is not None]


def _round(number: int, seeds: Sequence[RunRecord], objective: str) -> Known | None:
    """As far as all of its seeds have got; `None` if it has no result yet."""
    known = partial(Known, seeds[0].chosen, seeds[0].config, number)
    unfinished = [len(run.history) for run in seeds if run.status != "done"]
    if objective in KNOWN_AT_THE_END:
        return None if unfinished else known([[run.metrics()] for run in seeds], "done")
    failed = [run.history for run in seeds if run.status == "failed"]
    if failed:
        return known([min(failed, key=len)], "failed")
    if not unfinished:
        return known([run.history for run in seeds], "done")
    epochs = min(unfinished)
    return known([run.history[:epochs] for run in seeds], "pruned") if epochs else None
