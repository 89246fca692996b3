"""The plan: a row and the facts go in, and the work that is missing comes out.

`run` carries the plan out until it is empty, `--dry-run` prints it, and `status` counts it. The
tables, the report and MLflow show the runs that it points to. Every other run is superseded.

A row goes through three stages, and each waits for the one before:

1. Trials, until the budget, the time or the space is used up.
2. More seeds for the finalists, and then the choice of a winner.
3. Final runs of the winner. A row without a search has only these.

Under `curves` the first two are one: the searcher grants epochs to trials, until it picks one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from capsweep.planning import budget, granting, pruning, ranking
from capsweep.planning.decisions import Decision, Pointer, Pointers, RowLog, UsedUp, Winner
from capsweep.planning.facts import Facts
from capsweep.planning.rounds import Round
from capsweep.planning.runs import Address, Place, StoredRun
from capsweep.planning.scores import unscored_sets
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import Trial, candidates, current_trials
from capsweep.study.schema import Config
from capsweep.study.search_settings import SearchSettings


@dataclass(frozen=True, slots=True)
class Slot:
    """A place, with the run that fills it. A lost run has left its `name`."""

    place: Place
    name: str | None
    run: StoredRun | None


@dataclass(frozen=True, slots=True)
class Work:
    """One config, to be trained with some seeds in step, or a finished model to be scored."""

    key: str
    config: Config
    chosen: dict[str, Any]
    slots: list[Slot]
    test_sets: list[str] = field(default_factory=list)
    trains: bool = True
    is_trial: bool = False


@dataclass(frozen=True, slots=True)
class Finals:
    """The runs that a row of the table is the mean of."""

    trial: int | None
    revision: int
    key: str
    config: Config
    chosen: dict[str, Any]
    slots: list[Slot]


@dataclass(frozen=True, slots=True)
class Remaining:
    """The most that is still to train. Work that depends on trials to come is counted in full."""

    trials: int = 0
    finalist_runs: int = 0
    final_runs: int = 0
    budget: float = 0  # in whole runs, in place of trials and finalists under `curves`

    def runs(self, search: SearchSettings | None) -> int:
        seeds = len(search.trial_seeds) if search else 0
        searching = self.trials * seeds + self.finalist_runs + math.ceil(round(self.budget, 6))
        return searching + self.final_runs


@dataclass(frozen=True, slots=True)
class Plan:
    """Of one row. If it has `decisions`, they are to be logged, and the row planned again."""

    trials: Sequence[Trial] = ()
    finals: Finals | None = None
    decisions: Sequence[Decision] = ()
    work: Sequence[Work] = ()
    new_trials: int = 0  # how many more the sampler may propose. The searcher may give more jobs
    rounds: Sequence[Round] = ()  # under `curves`, while the searcher has made no pick
    search_seconds: float = 0
    remaining: Remaining = Remaining()

    @property
    def is_empty(self) -> bool:
        return not self.work and not self.new_trials


def plan(name: str, row: RowSpec, facts: Facts) -> Plan:
    """It changes nothing, and the same arguments always give the same answer."""
    search = row.search
    if search is None:
        finals = _finals(name, row, facts, None, row.key, row.config, {})
        return _final_stage(Plan(finals=finals), row, facts)

    log = facts.log(name)
    trials = current_trials(name, row, facts)
    seconds = max((log.seconds.get(trial.number, 0) for trial in trials), default=0)
    winner = _last_winner(log.winners, trials)
    so_far = Plan(trials, search_seconds=seconds)
    if winner is not None:  # until another wins, its final runs stay in the table
        won = winner.proposal
        finals = _finals(name, row, facts, won.trial, won.key, won.config, won.chosen)
        so_far = replace(so_far, finals=finals)

    if search.by_curves:
        return _by_curves(so_far, name, row, search, facts)
    return _by_stages(so_far, name, row, search, facts)


def plan_and_decide(name: str, row: RowSpec, facts: Facts) -> tuple[Plan, list[Decision]]:
    """Add to the facts the decisions that follow from them. Returns the plan then, and those."""
    made: list[Decision] = []
    while True:
        answer = plan(name, row, facts)
        if not answer.decisions:
            return answer, made
        facts.add_all(answer.decisions)
        made += answer.decisions


def _by_curves(so_far: Plan, name: str, row: RowSpec, search: SearchSettings, facts: Facts) -> Plan:
    trials = so_far.trials
    work = []
    for trial in trials:
        for number, one in trial.rounds.items():
            if one.status == "running":
                slots = _unfinished_slots(trial, search.seeds_of_round(number), one.grant.stop)
                work.append(_work_of(trial, slots, is_trial=True))
    decisions = granting.adoptions(trials, search) or _reuse(work, row, facts)
    if decisions:
        return replace(so_far, decisions=decisions)

    log = facts.log(name)
    rounds = granting.rounds_in_order(trials, log)
    out_of_time = search.is_out_of_time(so_far.search_seconds)
    pick = granting.standing_pick(row, trials, log, out_of_time)
    under_way = budget.still_granted(rounds)
    if pick is None:
        left = 0 if out_of_time else budget.left_for_the_searcher(row, search, trials)
        return replace(
            so_far,
            decisions=granting.cuts(rounds) if out_of_time else (),
            work=work,
            new_trials=max(math.ceil((left - under_way) / len(search.trial_seeds)), 1),
            rounds=rounds,
            remaining=Remaining(final_runs=len(row.settings["seeds"]), budget=max(left, under_way)),
        )
    if work:  # runs are lost
        finals = _final_stage(so_far, row, facts).remaining if so_far.finals else Remaining()
        return replace(so_far, work=work, remaining=replace(finals, budget=under_way))
    return _after_the_search(so_far, name, row, pick.trial, facts)


def _by_stages(so_far: Plan, name: str, row: RowSpec, search: SearchSettings, facts: Facts) -> Plan:
    searching = _trial_stage(so_far, name, row, search, facts)
    if searching.decisions or not searching.is_empty:
        return searching

    count = budget.finalists_within(row, search, so_far.trials)
    leaders = ranking.finalists(so_far.trials, search, count)
    promoting = _finalist_stage(so_far, leaders, row, search, facts)
    if promoting.decisions or not promoting.is_empty:
        return promoting
    return _after_the_search(so_far, name, row, leaders[0].number if leaders else None, facts)


def _after_the_search(
    so_far: Plan, name: str, row: RowSpec, best: int | None, facts: Facts
) -> Plan:
    if best is None:  # it has found nothing
        return replace(so_far, finals=None)
    log = facts.log(name)
    choice = _choice(name, row, so_far.trials, best, log)
    if not log.winners or choice != log.winners[-1]:
        return replace(so_far, decisions=[choice])
    return _final_stage(so_far, row, facts)


def _trial_stage(
    so_far: Plan, name: str, row: RowSpec, search: SearchSettings, facts: Facts
) -> Plan:
    trials = so_far.trials
    work = []
    for trial in trials:
        if trial.status == "running":
            slots = _unfinished_slots(trial, search.trial_seeds, trial.pruned_at)
            work.append(_work_of(trial, slots, is_trial=True))
    reused = _reuse(work, row, facts)
    if reused:
        return replace(so_far, decisions=reused)

    out_of_time = search.is_out_of_time(so_far.search_seconds)
    verdict = pruning.next_verdict(row, trials, out_of_time)
    if verdict is not None:
        return replace(so_far, decisions=[verdict])

    new_trials = budget.room_for_trials(row, search, trials)
    end = UsedUp(row=name, version=row.version, trials=len(trials), max_params=search.max_params)
    if out_of_time or end in facts.log(name).used_up:
        new_trials = 0
    finalists = budget.most_finalists(row, search)
    finalist_runs = search.finalist_runs(min(finalists, len(trials) + new_trials))
    remaining = Remaining(len(work) + new_trials, finalist_runs, len(row.settings["seeds"]))
    if not new_trials and so_far.finals and all(map(_has_been_judged, trials)):  # runs are lost
        remaining = replace(_final_stage(so_far, row, facts).remaining, trials=len(work))
    return replace(so_far, work=work, new_trials=new_trials, remaining=remaining)


def _has_been_judged(trial: Trial) -> bool:
    if trial.status != "running":
        return True
    return trial.verdict is not None and trial.verdict.outcome != "goes on"


def _finalist_stage(
    so_far: Plan, leaders: list[Trial], row: RowSpec, search: SearchSettings, facts: Facts
) -> Plan:
    if len(leaders) <= 1:  # it wins whatever more seeds would say
        return so_far
    work = []
    for trial in ranking.finished_trials(leaders, search):
        for slot in _unfinished_slots(trial, search.all_seeds, None):
            work.append(_work_of(trial, [slot], is_trial=False))
    remaining = Remaining(0, len(work), len(row.settings["seeds"]))
    return replace(so_far, decisions=_reuse(work, row, facts), work=work, remaining=remaining)


def _final_stage(so_far: Plan, row: RowSpec, facts: Facts) -> Plan:
    finals = so_far.finals
    assert finals is not None
    work = []
    for slot in finals.slots:
        needed = Work(finals.key, finals.config, finals.chosen, [slot])
        if _needs_training(slot.run, row, facts):
            work.append(replace(needed, test_sets=list(row.tests) if row.scores_tests else []))
        elif slot.run and slot.run.status == "done":
            unscored = unscored_sets(slot.run, row, facts)
            if unscored:
                work.append(replace(needed, test_sets=unscored, trains=False))
    training = [one for one in work if one.trains]
    remaining = Remaining(final_runs=len(training))
    return replace(so_far, decisions=_reuse(training, row, facts), work=work, remaining=remaining)


def _needs_training(run: StoredRun | None, row: RowSpec, facts: Facts) -> bool:
    if run is None or run.status == "running":
        return True
    if run.name not in facts.lost_models:
        return False
    return row.scores_tests or not facts.scores_of(run)  # --no-test must not cost it its scores


def _last_winner(winners: list[Winner], trials: list[Trial]) -> Trial | None:
    """The latest that is not superseded."""
    by_number = {trial.number: trial for trial in trials}
    for winner in reversed(winners):
        if winner.trial in by_number:
            return by_number[winner.trial]
    return None


def _choice(name: str, row: RowSpec, trials: Sequence[Trial], best: int, log: RowLog) -> Winner:
    """The best trial, unless a winner was once chosen from these very trials, by these rules.

    That one stands, since a lost run that is trained again may give other numbers.
    """
    among = candidates(trials)
    granted = granting.granted_epochs(trials)
    for winner in reversed(log.winners):
        if (winner.rules, winner.among, winner.granted) == (row.rules, among, granted):
            return winner
    return Winner(row=name, trial=best, rules=row.rules, among=among, granted=granted)


def _finals(
    name: str,
    row: RowSpec,
    facts: Facts,
    trial: int | None,
    key: str,
    config: Config,
    chosen: dict[str, Any],
) -> Finals:
    """A seed that the study no longer asks for stays, once it has started."""
    revision, pointers = _revision(name, row, facts, trial, key)
    asked = row.settings["seeds"]
    slots = []
    for seed in [*asked, *sorted(pointers.keys() - asked)]:
        place = Place(name, trial, revision, True, seed)
        if seed in pointers:
            slots.append(Slot(place, pointers[seed].run, facts.run_of(pointers[seed])))
        else:
            slots.append(Slot(place, None, None))
    return Finals(trial, revision, key, config, chosen, slots)


def _revision(
    name: str, row: RowSpec, facts: Facts, trial: int | None, key: str
) -> tuple[int, Pointers]:
    """The first of the row's groups of final runs that still holds, or else a new group."""
    unused = 0
    for (of_trial, revision), pointers in facts.log(name).final_runs.items():
        if of_trial != trial:
            continue
        if all(_points_to_a_fit(pointer, key, row, facts) for pointer in pointers.values()):
            return revision, pointers
        unused = max(unused, revision + 1)
    return unused, {}


def _points_to_a_fit(pointer: Pointer, key: str, row: RowSpec, facts: Facts) -> bool:
    run = facts.run_of(pointer)
    return pointer.key == key and (run is None or row.accepts(run))


def _unfinished_slots(trial: Trial, seeds: range, pruned_at: int | None) -> list[Slot]:
    slots = []
    for seed in seeds:
        run = trial.runs.get(seed)
        if run and run.status != "running":
            continue
        if run and pruned_at is not None and len(run.history) >= pruned_at:
            continue
        place = Place(trial.proposal.row, trial.number, 0, False, seed)
        pointer = trial.pointers.get(seed)
        slots.append(Slot(place, pointer.run if pointer else None, run))
    return slots


def _work_of(trial: Trial, slots: list[Slot], is_trial: bool) -> Work:
    proposal = trial.proposal
    return Work(proposal.key, proposal.config, proposal.chosen, slots, is_trial=is_trial)


def _reuse(work: Iterable[Work], row: RowSpec, facts: Facts) -> list[Decision]:
    """Point each place to the stored run that has got furthest, whichever row asked for it."""
    pointers: list[Decision] = []
    for one in work:
        for slot in one.slots:
            address = Address(one.key, slot.place.seed, slot.place.final)
            best = slot.run
            for run in facts.runs_at(address):
                if can_serve(run, row) and progress(run, facts) > progress(best, facts):
                    best = run
            if best is not None and best is not slot.run:
                pointers.append(Pointer(place=slot.place, key=one.key, run=best.name))
    return pointers


def can_serve(run: StoredRun, row: RowSpec) -> bool:
    """A failure other than a divergence, such as a lack of memory, need not come again."""
    if run.status == "failed" and not run.diverged:
        return False
    if run.status == "running" and run.metric_digests != row.metrics:  # its curve would mix two
        return False
    return row.accepts(run)


def progress(run: StoredRun | None, facts: Facts) -> tuple[int, int]:
    """It orders the runs at one address by the work that they save."""
    if run is None:
        return 0, 0
    if run.name in facts.lost_models:
        return 1, 0
    if run.status == "running":
        return 1, len(run.history)
    return (3 if run.status == "done" else 2), 0
