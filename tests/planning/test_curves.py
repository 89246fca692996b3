"""The default search and `search.budget`: the real plan and searcher, on a formula."""

import functools
import json
import math
from contextlib import suppress
from dataclasses import dataclass

import pytest
import yaml
from helpers import LINEAR
from paper_lab import Asked, Killed, PaperLab, error_of

from capsweep.errors import InputError
from capsweep.planning import admission, budget
from capsweep.planning.decisions import BestKnown, Clock, Grant, Pick
from capsweep.planning.facts import Facts
from capsweep.planning.plan import plan, plan_and_decide
from capsweep.planning.usage import usages
from capsweep.search.asking import Asker
from capsweep.search.restoring import Known, restored_search
from capsweep.search.sampler import Proposer
from capsweep.search.searcher import Search
from capsweep.study.loading import load_study
from capsweep.study.search_settings import FIRST_SEARCH_SEED
from capsweep.sweep.specs import spec_without_data

SPACE = "{train.lr: {low: 1e-4, high: 1, log: true}, model.hidden: {low: 2, high: 40}}"
STUDY = f"{LINEAR}seeds: 1\nsearch: {{budget: 4, space: {SPACE}}}"


def error_at(rate, hidden, seed, epoch):
    """The highest rates diverge in their second epoch."""
    if rate > 0.2 and epoch > 1:
        return None
    noise = error_of(f"{rate}{hidden}", "", seed, epoch) / 200
    return abs(math.log10(rate) + 1.5) + 8 / hidden + 4 / epoch + noise


def error_by_key(key, helper, seed, epoch):
    rate, hidden, _ = json.loads(key)
    return error_at(rate, hidden, seed, epoch)


@functools.cache
def variant_of(*overrides):
    (variant,) = load_study(yaml.safe_load(STUDY), overrides).variants
    return variant


@dataclass
class Lab(PaperLab):
    """Each of the searcher's decisions is a write of its own, so a kill can come between two."""

    error: object = error_by_key

    def open(self, *overrides, name="row"):
        variant = variant_of(*overrides)

        def at(chosen):
            config = variant.config(chosen)
            return config, json.dumps(
                [config.train.lr, config.model["hidden"], config.train.epochs]
            )

        def params_of(config):
            return config.model["hidden"]

        self.asked, self.row = Asked(name=name, test=False), spec_without_data(variant)
        self.row.version = str(variant.space)
        self.row.scores_tests = False
        self.space = admission.Space(name, self.row.version, variant.space, at)
        if self.row.by_curves:
            self.asker = Asker(variant, self.row, self.space, params_of)
        else:
            proposer = Proposer(variant, params_of)
            self.sampler = lambda _, trials: proposer.propose(trials)
        self.facts = Facts(self.written)
        return self

    def search(self, *overrides, name="row"):
        self.open(*overrides, name=name)
        self.earlier = None
        self.run(self.asked, self.row, self.space)
        return self

    def now(self):
        answer, decisions = plan_and_decide(self.asked.name, self.row, self.facts)
        self.written += decisions
        return answer

    def ask(self):
        decisions = self.asker.decide(self.now(), self.facts.log(self.asked.name))
        for decision in decisions:
            self._write(decision)
        return decisions

    def _propose(self, space, trials):
        if self.row.by_curves:
            assert self.ask()
        else:
            super()._propose(space, trials)

    @property
    def spent(self):
        return budget.spent(self.plan.trials)

    def choices(self):
        """Each grant, with its trial's settings, and then the winner's."""
        chosen = {trial.number: trial.proposal.chosen for trial in self.plan.trials}
        grants = [fact for fact in self.written if isinstance(fact, Grant)]
        mine = [grant for grant in grants if grant.row == self.asked.name and grant.trial in chosen]
        return [(chosen[g.trial], g.round, g.start, g.stop) for g in mine], self.plan.finals.chosen

    def search_epochs(self):
        return sum(not address.final for address, *_ in self.trained)


@functools.cache
def calm(*overrides):
    return Lab().search(*overrides)


def going_on_from(lab):
    return Lab(written=list(lab.written))


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_product_makes_the_choices_of_a_search_that_is_asked_and_told(seeds):
    overrides = [f"search.seeds={seeds}", f"search.budget={4 * seeds}"]
    variant = variant_of(*overrides)
    start = [{"train.lr": 0.01, "model.hidden": 16}]
    search = Search(
        variant.space, 4, 4, start=start, trials=variant.trials, finalist_seeds=2 // seeds
    )
    jobs = []
    for job in iter(search.ask, None):
        jobs.append((job.config, job.seed, job.start, job.stop))
        first = FIRST_SEARCH_SEED + job.seed * seeds
        errors = []
        for epoch in range(job.start + 1, job.stop + 1):
            each = [error_at(*job.config.values(), first + n, epoch) for n in range(seeds)]
            errors.append(math.nan if None in each else sum(each) / seeds)
        search.tell(job, errors)

    lab = calm(*overrides)
    assert lab.choices() == (jobs, search.best) and jobs[0][0] == start[0]
    assert 3 * seeds < lab.spent <= 4 * seeds
    assert len(set(lab.trained)) == len(lab.trained)


@pytest.mark.parametrize("overrides", [(), ("search.seeds=2", "search.budget=10")])
def test_a_kill_after_every_write_changes_no_choice(overrides):
    lab = Lab()
    while lab.writes_left <= 0:
        lab.writes_left = 1
        with suppress(Killed):
            lab.search(*overrides)
    assert lab.choices() == calm(*overrides).choices()
    assert lab.table() == calm(*overrides).table() and lab.trained == calm(*overrides).trained


def test_longer_runs_and_later_failures_of_another_row_are_not_seen():
    lab = Lab()
    points = [chosen for chosen, *_ in calm().choices()[0]]
    lab.search(
        "search.sampler=random",
        "search.pruner=none",
        "search.budget=none",
        "search.finalists=1",
        f"search.trials={len(calm().plan.trials)}",
        f"search.start={json.dumps(points)}",
        name="other",
    )
    lab.trained.clear()
    lab.search()
    assert lab.choices() == calm().choices() and lab.table() == calm().table()
    assert {address.seed for address, *_ in lab.trained} <= {0, 1_000_001, 1_000_002}


def test_a_lost_run_is_trained_again_and_the_winner_stays():
    won = calm().plan.finals.trial
    lost = calm().plan.trials[won].runs[FIRST_SEARCH_SEED]
    kept = [fact for fact in calm().written if getattr(fact, "name", "") != lost.name]
    remaining = plan("row", calm().row, Facts(kept)).remaining
    assert (remaining.budget, remaining.final_runs) == (len(lost.history) / 4, 0)
    lab = Lab(lambda *_: 99.0, written=kept).search()
    assert lab.choices() == calm().choices() and len(lab.trained) == len(lost.history)


def test_a_lost_log_costs_no_training_of_the_search():
    runs = list(calm().facts.runs.values())
    lab = Lab(written=[*runs, *admission.lost_decisions(Facts(runs))]).search()
    assert lab.search_epochs() <= 16 - calm().search_epochs() and lab.spent >= calm().spent


def test_a_larger_budget_goes_on_and_a_smaller_one_keeps_what_is_there():
    lab = going_on_from(calm()).search("search.budget=2")
    assert lab.written == calm().written and lab.table() == calm().table()
    lab.search("search.budget=6")
    grants = calm().choices()[0]
    assert lab.choices()[0][: len(grants)] == grants and 5 < lab.spent <= 6
    assert not set(lab.trained) & set(calm().trained)


def test_a_wider_range_keeps_the_winner_and_a_narrower_one_is_filled_again():
    lab = going_on_from(calm("search.pruner=none"))
    lab.search("search.pruner=none", "search.space.model.hidden.high=400")
    assert lab.plan.finals.chosen == calm("search.pruner=none").plan.finals.chosen

    lab = going_on_from(calm()).search("search.space.model.hidden.high=10")
    assert all(trial.proposal.chosen["model.hidden"] <= 10 for trial in lab.plan.trials)
    assert lab.trained and 3 < lab.spent <= 4
    lab.trained.clear()
    lab.search()
    assert not lab.search_epochs() and lab.spent > 4


def test_a_renamed_row_takes_over_the_search_unless_its_budget_is_smaller():
    lab = going_on_from(calm()).open(name="renamed")
    origin = admission.Origin("row", calm().row, lab.facts)
    smaller = lab.row.model_copy(update={"budget": 3})
    assert admission.inherited_trials(lab.space, smaller, lab.facts, origin) == []
    lab.written += admission.inherited_trials(lab.space, lab.row, lab.facts, origin)
    assert lab.search(name="renamed").table() == calm().table() and not lab.trained


def test_another_samplers_trials_are_known_and_count_towards_the_budget():
    tpe = calm("search.sampler=tpe", "search.budget=none", "search.trials=6", "search.finalists=2")
    lab = going_on_from(tpe).search()
    assert not lab.search_epochs() and lab.spent == tpe.spent > 4
    assert [line[:5] for line in lab.table() if line[0] == "search"] == [
        line[:5] for line in tpe.table() if line[0] == "search"
    ]
    lab.search(f"search.budget={tpe.spent + 2}")
    assert tpe.spent + 1 < lab.spent <= tpe.spent + 2

    back = going_on_from(calm()).search(
        "search.sampler=tpe", "search.budget=none", "search.trials=3"
    )
    assert back.plan.trials[back.plan.finals.trial].status == "done"


def test_the_own_config_then_the_starts_then_the_best_known_come_first():
    known = {"train.lr": 0.05, "model.hidden": 33}
    version = Lab().open().row.version
    lab = Lab(written=[BestKnown(row="row", version=version, chosen=known)])
    lab.search("search.start=[{model.hidden: 3}]")
    own = {"train.lr": 0.01, "model.hidden": 16}
    first = [trial.proposal.chosen for trial in lab.plan.trials[:3]]
    assert first == [own, own | {"model.hidden": 3}, known]


def test_with_jobs_out_it_is_asked_again_only_when_one_has_ended(monkeypatch):
    lab, questions, ask = Lab().open(), [], Search.ask
    monkeypatch.setattr(Search, "ask", lambda search: questions.append(1) or ask(search))
    most = 0
    while lab.now().new_trials:
        if not lab.ask():
            asked, out = len(questions), len(lab.now().work)
            most = max(most, out)
            while len(lab.now().work) == out:
                assert not lab.ask() and len(questions) == asked
                lab._take_a_step(lab.now().work[-1])
    assert most > 2 and 3 < budget.spent(lab.now().trials) <= 4
    assert sum(isinstance(fact, Pick) for fact in lab.written) == 1


def test_after_max_hours_runs_stop_where_they_are_and_more_hours_go_on():
    lab = Lab(error_of).open("search.max_hours=1", "search.pruner=none")
    lab.ask()
    lab.ask()
    for position, steps in [(1, 3), (0, 1)]:
        for _ in range(steps):
            lab._take_a_step(lab.now().work[position])
    lab.written.append(Clock(row="row", trial=0, seconds=3601))
    lab.search("search.max_hours=1", "search.pruner=none")
    assert [(trial.status, trial.epochs) for trial in lab.plan.trials] == [
        ("done", 4),
        ("pruned", 2),
    ]
    assert lab.search("search.max_hours=2", "search.pruner=none").spent > 3


def test_its_limits_hold():
    lab = calm(
        "search.trials=3",
        "search.budget=20",
        "search.max_params=20",
        "search.pruner=none",
        "search.finalists=2",
        "search.finalist_seeds=1",
    )
    trials = lab.plan.trials
    assert len(trials) == 3 and max(trial.proposal.chosen["model.hidden"] for trial in trials) <= 20
    assert {stop for *_, stop in lab.choices()[0]} == {4}
    assert sorted(len(trial.runs) for trial in trials) in ([1, 1, 1], [1, 1, 2], [1, 2, 2])


def test_a_space_that_is_used_up_ends_the_search():
    lab = calm(
        "search.space.train.lr=0.01,0.03", "search.space.model.hidden=2,40", "search.budget=50"
    )
    assert len(lab.plan.trials) == 4 and lab.plan.finals.chosen["model.hidden"] == 40
    assert plan("row", lab.row, Facts()).remaining.budget == 4 + 3 * 2


def test_a_search_in_which_all_fails_has_no_winner():
    lab = Lab(lambda *_: None).search("search.trials=3")
    assert lab.plan.finals is None and {trial.status for trial in lab.plan.trials} == {"failed"}


def test_searched_epochs_count_as_shares_of_each_trials_own_run():
    lab = calm("search.space.train.epochs=4,6,12")
    for chosen, _, _, stop in lab.choices()[0]:
        assert stop in [share * chosen["train.epochs"] // 4 for share in (1, 2, 3, 4)]
    assert 2.5 < lab.spent <= 4
    for used in usages("row", lab.row.search, lab.plan, lab.facts):
        assert (used.status == "done") == (used.epochs == used.config.train.epochs)


@pytest.mark.parametrize(
    ("overrides", "curves", "status", "expected"),
    [
        (["search.objective=val_f1"], [[5, 3]], "pruned", ([-95, -97], False)),
        (["train.keep=best"], [[5, 3, 4, 6]], "done", ([5, 3, 3, 3], True)),
        (["search.seeds=2"], [[6, 4], [8, 6, 2]], "done", ([7, 5, 3], True)),
        (["search.space.train.epochs=2,6"], [[9, 8, 7, 6]], "pruned", ([7], False)),
        (["search.space.train.epochs=2,6"], [[9, 8, 7, 6]], "done", ([7, 6], True)),
    ],
)
def test_the_curve_that_the_searcher_sees(overrides, curves, status, expected, monkeypatch):
    seen = []
    monkeypatch.setattr(Search, "restore", lambda _, *run, ended: seen.append((run[2], ended)))
    variant = variant_of(*overrides)
    point = {key: domain.extremes()[-1] for key, domain in variant.space.items()}
    histories = []
    for curve in curves:
        histories.append([{"val_error": e, "val_f1": 100 - e, "val_loss": 1} for e in curve])
    known = Known(point, variant.config(point), 0, histories, status)
    restored_search(variant.space, spec_without_data(variant), [known])
    assert seen == [expected]


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_other_samplers_stay_within_a_budget_with_their_finalists(sampler):
    same = [f"search.sampler={sampler}", "search.finalists=2", "search.finalist_seeds=1"]
    lab = calm(*same, "search.budget=6")
    assert 5 < lab.spent <= 6 and len(lab.plan.trials) > 4
    whole = calm(*same, "search.budget=none", f"search.trials={len(lab.plan.trials)}")
    assert lab.table() == whole.table()
    assert 6 < going_on_from(lab).search(*same, "search.budget=10").spent <= 10


@pytest.mark.parametrize("whole_runs", [1, 3, 5, 6, 8, 9, 13])
@pytest.mark.parametrize("sampler_seed", [0, 1])
def test_what_the_finalists_cannot_use_of_a_budget_goes_to_trials(whole_runs, sampler_seed):
    rules = [f"search.budget={whole_runs}", f"search.sampler_seed={sampler_seed}"]
    assert whole_runs - 1 < calm("search.sampler=random", *rules).spent <= whole_runs


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_other_samplers_try_the_starts_first_and_honour_conditions(sampler):
    overrides = [
        f"search.sampler={sampler}",
        "search.budget=none",
        "search.space.train.lr=0.001,0.01,0.1",
        "search.space.model.hidden={values: [2, 3, 4], when: {train.lr: 0.1}}",
        "search.start=[{train.lr: 0.1, model.hidden: 3}]",
    ]
    points = [trial.proposal.chosen for trial in calm(*overrides).plan.trials]
    assert points[0] == {"train.lr": 0.1, "model.hidden": 3}
    assert sorted(tuple(point.values()) for point in points) == [
        (0.001,),
        (0.01,),
        (0.1, 2),
        (0.1, 3),
        (0.1, 4),
    ]


@pytest.mark.parametrize(
    ("given", "limits", "raised", "then"),
    [
        ([], ("curves", None, 15), "search.budget=40", (None, 40)),
        (["search.seeds=2"], ("curves", None, 30), "search.budget=40", (None, 40)),
        (["search.trials=6", "data.folds=2"], ("curves", 6, 12), "search.trials=9", (9, 18)),
        (["search.sampler=tpe"], ("tpe", 24, None), "search.trials=30", (30, None)),
        (
            ["search.sampler=tpe", "search.budget=9"],
            ("tpe", None, 9),
            "search.budget=40",
            (None, 40),
        ),
        (["search.objective=val_error,params"], ("tpe", 24, None), "seeds=2", (24, None)),
        (["search.objective=seconds"], ("tpe", 24, None), "seeds=2", (24, None)),
    ],
)
def test_default_limits_and_raising_them_on_the_stored_study(given, limits, raised, then):
    variant = variant_of("search.budget=none", *given)
    row = spec_without_data(variant)
    assert (row.search.sampler, row.trials, row.budget) == limits
    (again,) = load_study({"name": "study", **variant.to_tree()}, [raised]).variants
    assert (again.trials, again.search.whole_runs) == then
    assert spec_without_data(again).lineage == row.lineage


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["search.budget=0"], "search.budget is 0, but should be greater than 0"),
        (["search.budget=0.5"], "search.budget is 0.5, but one whole trial takes 1 run"),
        (
            ["search.seeds=2", "data.folds=3"],
            "search.budget is 4, but one whole trial takes 6 runs",
        ),
        (["search.sampler=curves", "search.objective=params"], "needs one search.objective"),
        (["search.sampler=curves", "search.objective=val_error,val_loss"], "use tpe"),
    ],
)
def test_what_cannot_be_searched_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        variant_of(*overrides)
