"""Which earlier trials count after a study has changed, or has been renamed or copied.

A row's `version` is a digest of its space and settings, and the plan sees only the trials of that
version. When a study starts, each trial of another version that lies in the present space, and has
the same key there, is proposed again for the present version, with its number and its runs.

So a narrower range leaves the trials outside it behind, and the sampler fills their share of the
budget. Widening the range again brings them back, beside the newer ones, and trains no trial.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from capsweep.errors import InputError
from capsweep.planning.decisions import Clock, Decision, EarlierWinner, Pointer, Proposal
from capsweep.planning.facts import Facts
from capsweep.planning.plan import plan
from capsweep.planning.scores import earlier_winners, shown_scores
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import current_trials
from capsweep.study.dotted import look_up
from capsweep.study.schema import Config
from capsweep.study.space import Domain, active


@dataclass(frozen=True)
class Space:
    """A row's searched settings. `at` gives the config at a point, and its key."""

    row: str
    version: str
    domains: Mapping[str, Domain]
    at: Callable[[Mapping[str, Any]], tuple[Config, str]]

    def proposal(self, trial: int, chosen: dict[str, Any], read: dict[str, str]) -> Proposal:
        chosen = active(self.domains, chosen)
        config, key = self.at(chosen)
        return Proposal(
            row=self.row,
            version=self.version,
            trial=trial,
            key=key,
            chosen=chosen,
            config=config,
            read=read,
        )

    def admit(self, earlier: Proposal) -> Proposal | None:
        """The same trial in this space, unless it lies outside, or another setting has changed."""
        try:
            admitted = self.proposal(earlier.trial, self._point_of(earlier), earlier.read)
        except InputError:  # not every point of a space is a valid config
            return None
        return admitted if admitted.key == earlier.key else None

    def _point_of(self, earlier: Proposal) -> dict[str, Any]:
        """Where it would lie. A setting that is searched now may have been fixed then.

        A value outside its domain is replaced by any inside. That changes the key, unless the
        setting has no effect in this trial.
        """
        point = {}
        for key, domain in self.domains.items():
            if key in earlier.chosen and earlier.chosen[key] in domain:
                point[key] = earlier.chosen[key]
                continue
            fixed = look_up(earlier.config.completed().flat(), key)
            point[key] = fixed if fixed in domain else domain.extremes()[0]
        return point


def own_trials(space: Space, facts: Facts) -> list[Decision]:
    """Proposals for the row's trials of other versions that lie in this space."""
    log = facts.log(space.row)
    present = log.proposals.get(space.version, {})
    admitted: list[Decision] = []
    for number, earlier in sorted(log.last_proposals.items()):
        if number not in present:
            proposal = space.admit(earlier)
            if proposal is not None:
                admitted.append(proposal)
    return admitted


@dataclass(frozen=True)
class Origin:
    """A row that another was renamed or copied from. It may be in another study."""

    name: str
    row: RowSpec
    facts: Facts


def inherited_trials(space: Space, row: RowSpec, facts: Facts, origin: Origin) -> list[Decision]:
    """The origin's trials, with their verdicts. Their runs are then reused like any others.

    The sampler alone would not come to them again, if they ran in parallel or in another space.
    A row with a smaller budget takes none, since no part of them is what that budget would buy.
    """
    takes_all = origin.row.is_within(row.trials, row.budget)
    if row.budget is not None and not takes_all:
        return []
    known = {trial.proposal.key for trial in current_trials(space.row, row, facts)}
    number = facts.log(space.row).next_trial()
    numbers: dict[int, int] = {}  # by the origin's
    origins_log = origin.facts.log(origin.name)
    decisions: list[Decision] = []
    for trial in current_trials(origin.name, origin.row, origin.facts):
        if len(known) >= row.most_trials and not takes_all:
            break
        proposal = space.admit(trial.proposal)
        if proposal is None or proposal.key in known:
            continue
        if not row.has_read_alike(proposal.read) or not all(map(row.accepts, trial.runs.values())):
            continue
        known.add(proposal.key)
        decisions.append(replace(proposal, trial=number))
        if trial.verdict is not None:
            decisions.append(replace(trial.verdict, row=space.row, trial=number))
        if trial.number in origins_log.seconds:
            seconds = origins_log.seconds[trial.number]
            decisions.append(Clock(row=space.row, trial=number, seconds=seconds))
        for pointer in trial.pointers.values():
            place = pointer.place._replace(row=space.row, trial=number)
            if origin.facts is facts:
                decisions.append(replace(pointer, place=place))
            elif place.seed in trial.runs:  # so that a finalist stays one
                decisions.append(Pointer(place=place, key=pointer.key, run=None))
        numbers[trial.number] = number
        number += 1
    for theirs, round_number in origins_log.order:
        if theirs in numbers:
            grant = origins_log.grants[theirs][round_number]
            decisions.append(replace(grant, row=space.row, trial=numbers[theirs]))
    return decisions


def inherited_winners(name: str, row: RowSpec, facts: Facts, origin: Origin) -> list[Decision]:
    """The count of looks at the test set follows a row that is renamed or copied."""
    images = row.tests.get("test")
    if images is None or images != origin.row.tests.get("test"):
        return []
    finals = plan(origin.name, origin.row, origin.facts).finals
    if finals is None:
        keys = earlier_winners(origin.name, origin.row, origin.facts, None, "")
    else:
        group = (finals.trial, finals.revision)
        keys = earlier_winners(origin.name, origin.row, origin.facts, group, finals.key)
        runs = [slot.run for slot in finals.slots if slot.run]
        if any(shown_scores(run, origin.row, origin.facts) for run in runs):
            keys.add(finals.key)
    winners = [EarlierWinner(row=name, key=key, images=images) for key in sorted(keys)]
    return [winner for winner in winners if winner not in facts.log(name).earlier_winners]


def lost_decisions(facts: Facts) -> list[Decision]:
    """If the log is lost or damaged, each run still knows the place that first asked for it."""
    filled = set()
    for log in facts.logs.values():
        filled |= {pointer.place for pointer in log.pointers()}
    decisions: list[Decision] = []
    proposed = set()
    for run in sorted(facts.runs.values(), key=lambda run: run.started):
        name, trial = run.place.row, run.place.trial
        is_known = trial in facts.log(name).last_proposals or (name, trial) in proposed
        if trial is not None and not is_known:
            proposed.add((name, trial))
            decisions.append(
                Proposal(
                    row=name,
                    version="",
                    trial=trial,
                    key=run.key,
                    chosen=run.chosen,
                    config=run.config,
                )
            )
        if run.place not in filled:
            filled.add(run.place)
            decisions.append(Pointer(place=run.place, key=run.key, run=run.name))
    return decisions
