"""Under `curves`: asking a row's searcher, and turning its answers into decisions."""

from collections.abc import Callable

from capsweep.planning import granting
from capsweep.planning.admission import Space
from capsweep.planning.decisions import Decision, Grant, RowLog
from capsweep.planning.plan import Plan
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import Trial, files_read
from capsweep.search.curves import Job
from capsweep.search.restoring import Known, Point, epochs_seen, restored_search
from capsweep.search.screening import Screen
from capsweep.study.schema import Config
from capsweep.study.study import Variant


class Asker:
    """The searcher is made anew from the facts for each question, so a kill changes no answer."""

    def __init__(
        self, variant: Variant, row: RowSpec, space: Space, params_of: Callable[[Config], int]
    ) -> None:
        self._row = row
        self._space = space
        self._starts = [variant.own_point(), *variant.starts]
        self._screen = Screen(variant, params_of)
        self._screen.warn_if_refused(variant.own_point(), "the study's own config")
        self._jobs_out: int | None = None  # when it last had nothing to offer

    def is_waiting(self, plan: Plan) -> bool:
        """Whether it has had nothing to offer, and no job has ended since."""
        return self._jobs_out == len(plan.work)

    def decide(self, plan: Plan, log: RowLog) -> list[Decision]:
        """A grant, with its trial if that is new; or a pick; or nothing until a job has ended."""
        if self.is_waiting(plan):
            return []
        row = self._row
        assert row.search is not None
        starts = list(self._starts)
        best_known = log.best_known.get(row.version)
        if best_known and best_known.chosen:
            starts.append(best_known.chosen)
        known = map(Known.of, plan.rounds)
        search = restored_search(self._space.domains, row, known, starts, self._screen.identify)

        late = row.search.is_out_of_time(plan.search_seconds)
        job = None if late else search.ask()
        self._jobs_out = None
        if job is not None:
            return self._granting(job, plan, log)
        if plan.work:
            self._jobs_out = len(plan.work)
            return []
        best = search.best
        picked = None if best is None else self._trial_at(best, plan)
        number = picked.number if picked else None
        return [granting.pick(self._space.row, row, plan.trials, number, late)]

    def _granting(self, job: Job, plan: Plan, log: RowLog) -> list[Decision]:
        """A kill may have left a trial without its first grant."""
        decisions: list[Decision] = []
        trial = self._trial_at(job.config, plan)
        if trial is None:
            proposal = self._space.proposal(log.next_trial(), job.config, files_read(plan.trials))
            decisions.append(proposal)
        else:
            proposal = trial.proposal
        start = trial.rounds[job.seed].grant.stop if trial and job.seed in trial.rounds else 0
        stop = epochs_seen(self._row, proposal.config)[job.stop - 1]
        assert stop > start, "the searcher has asked for what it has had"
        grant = Grant(
            row=proposal.row, trial=proposal.trial, round=job.seed, start=start, stop=stop
        )
        return [*decisions, grant]

    def _trial_at(self, point: Point, plan: Plan) -> Trial | None:
        _, key = self._space.at(point)
        return next((trial for trial in plan.trials if trial.proposal.key == key), None)
