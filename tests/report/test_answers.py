"""What the report says of made-up searches, whose true objective is known."""

import functools
import math
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.report.answers import answer_of
from capsweep.report.figures import search
from capsweep.report.figures.inputs import ReportInputs, ReportRow
from capsweep.study.loading import load_study
from capsweep.study.search_settings import FIRST_SEARCH_SEED
from capsweep.study.space import active
from capsweep.sweep.specs import manifest_of, spec_without_data
from capsweep.tables.request import table_text
from capsweep.tables.runs import runs_frame
from capsweep.tables.sources import Source

EPOCHS = 9
CONCENTRATION, BETA, WIDTH = "model.concentration", "train.beta", "model.widths.0"
OPTIMIZER, DECAY = "train.optimizer", "train.weight_decay"
STUDY = f"""\
name: v
model: {{concentration: 0.1, widths: [16, 4, 4, 4]}}
train: {{epochs: {EPOCHS}, beta: 0.1, optimizer: adam}}
search:
  budget: 20
  space:
    {CONCENTRATION}: {{low: 0.1, high: 100, log: true}}
    {BETA}: {{low: 0.01, high: 1, log: true}}
    {WIDTH}: [8, 16, 32]
    {OPTIMIZER}: [adam, sgd]
    {DECAY}: {{low: 0.0, high: 0.1, when: {{{OPTIMIZER}: sgd}}}}
"""


def true_error(point):
    """The best concentration is 10, and β does nothing."""
    error = 10 + 3 * (math.log10(point[CONCENTRATION]) - 1) ** 2 + 32 / point[WIDTH]
    return error + 3 * (point[OPTIMIZER] == "sgd")


class MadeUp:
    """Trial 0 is the own config. Every third trial finishes, and the others are 30 points off."""

    def __init__(self, path, *overrides, trials=36, objective=true_error):
        study = load_study(path, overrides)
        (self.variant,) = study.variants
        self.row = spec_without_data(self.variant)
        self.manifest = manifest_of(study, {"v": self.row})
        self.objective = objective
        self.seeds = range(3)
        self.rng = np.random.default_rng(0)
        self.points = [self.row.own_point, *(self.random_point() for _ in range(trials - 1))]
        self.runs = [self.run(n, 1 if n % 3 else EPOCHS) for n in range(trials)]
        self.winner = min(range(0, trials, 3), key=lambda n: true_error(self.points[n]))

    def random_point(self):
        space = self.variant.space
        rng = random.Random(self.rng.random())
        return active(space, {key: domain.draw(rng) for key, domain in space.items()})

    def run(self, trial, epochs, stage="search", seed=FIRST_SEARCH_SEED):
        point = self.points[trial]
        final = self.objective(point) + self.rng.normal(0, 0.2)
        history = []
        for epoch in range(1, epochs + 1):
            error = final + 30 * ((EPOCHS - epoch) / (EPOCHS - 1)) ** 4
            history.append(
                {"epoch": epoch, "seconds": 1, "val_error": error, "val_f1": 100 - error}
            )
        return RunRecord(
            variant="v",
            stage=stage,
            trial=trial,
            seed=seed,
            config=self.variant.config(point),
            chosen=point,
            data="",
            status="done" if epochs == EPOCHS else "pruned",
            params=1000 * point[WIDTH] + trial,
            history=history,
        )

    @functools.cached_property
    def records(self):
        return self.runs + [self.run(self.winner, EPOCHS, "final", seed) for seed in self.seeds]

    @functools.cached_property
    def answer(self):
        return answer_of(self.row, self.records)

    @property
    def source(self):
        return Source.of(StudyFolder(Path("v")), self.manifest, runs_frame(self.records, {}))

    def plot(self, draw, with_records=True):
        answers = {"v": self.answer} if with_records else {}
        inputs = ReportInputs(self.source, None, [ReportRow("v", "v", 0, [])], answers=answers)
        return next(draw(inputs), None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    file = tmp_path_factory.mktemp("answers") / "v.yaml"
    file.write_text(STUDY)
    return file


@pytest.fixture(scope="module")
def made_up(path):
    return MadeUp(path)


def marked(axes, label):
    (marks,) = (one for one in axes.collections if one.get_label() == label)
    return np.array(marks.get_offsets())


@pytest.mark.parametrize("objective", ["val_error", "val_f1"])
def test_the_setting_that_matters_is_told_from_the_one_that_does_not(path, objective):
    made_up = MadeUp(path, f"search.objective={objective}")
    estimates = made_up.answer.estimates
    effect = estimates.effect(CONCENTRATION)
    errors = [
        one.value if objective == "val_error" else 100 - one.value for one in effect.estimates
    ]
    truths = [true_error(estimates.pick | {CONCENTRATION: value}) for value in effect.values]
    assert errors == pytest.approx(truths, abs=2.5)
    assert 3 < effect.values[np.argmin(errors)] < 30
    assert 6 < effect.spread.low < 12 < effect.spread.high
    none = estimates.effect(BETA).spread
    assert none.low < 0 <= none.value < 1
    assert estimates.effect(OPTIMIZER).spread.value == pytest.approx(3, abs=1.5)


def test_a_setting_that_the_pick_lacks_is_estimated_where_it_exists(made_up):
    estimates = made_up.answer.estimates
    assert estimates.pick[OPTIMIZER] == "adam"
    truth = true_error(estimates.pick | {OPTIMIZER: "sgd"})
    values = [one.value for one in estimates.effect(DECAY).estimates]
    assert values == pytest.approx([truth] * len(values), abs=1.5)
    plot = made_up.plot(search.settings)
    axes = plot.figure.axes[-1]
    assert axes.get_xlabel() == f"Weight decay\nwith {OPTIMIZER}=sgd"
    having = sum(DECAY in point for point in made_up.points)
    assert len(marked(axes, "finished")) + len(marked(axes, "stopped early")) == having
    assert "held at the winner's" in plot.caption


def test_a_paused_trial_is_shown_at_its_estimated_final_error(made_up):
    plot = made_up.plot(search.front)
    shown = marked(plot.figure.axes[0], "stopped early: estimate")
    truths = [true_error(made_up.points[int(size) % 1000]) for size in shown[:, 0]]
    assert len(shown) == 24 and np.abs(shown[:, 1] - truths).mean() < 1.5
    assert "estimate" in plot.caption


def test_the_map_is_lowest_along_the_best_concentration(made_up):
    axes = made_up.plot(search.concentration_and_beta).figure.axes[0]
    mesh = axes.collections[0]
    edges = mesh.get_coordinates()[0, :, 0]
    assert (edges[0], edges[-1]) == pytest.approx((0.1, 100))
    assert all(3 < edges[column] < 30 for column in mesh.get_array().argmin(axis=1))
    pick = made_up.points[made_up.winner]
    assert marked(axes, "winner").tolist() == [[pick[CONCENTRATION], pick[BETA]]]
    assert len(marked(axes, "finished")) + len(marked(axes, "stopped early")) == 36


def test_without_records_the_finished_trials_rank_the_settings(made_up, path):
    plot = made_up.plot(search.setting_importances, with_records=False)
    assert plot.figure.axes[0].get_yticklabels()[-1].get_text() == "Prior concentration"
    assert "Only the finished trials" in plot.caption
    for trials, is_drawn in ((6, False), (7, True)):  # of which two and three have finished
        few = MadeUp(path, trials=trials)
        assert bool(few.plot(search.setting_importances, with_records=False)) == is_drawn


def test_with_few_trials_nothing_is_estimated_and_no_early_error_is_drawn(path):
    few = MadeUp(path, trials=5)
    few.winner = 3
    assert "6 trials have a result, too few to tell the pick" in few.answer.sentence
    assert few.plot(search.setting_importances) is None
    for draw in (search.settings, search.front):
        axes = few.plot(draw).figure.axes[0]
        assert len(marked(axes, "finished")) == 2 and axes.get_ylim()[1] < 30
    assert "too few" in few.plot(search.settings).caption


def test_the_gain_over_the_own_config_has_the_right_size(made_up):
    gain = made_up.answer.estimates.gain_over(made_up.points[0])
    truth = true_error(made_up.points[0]) - true_error(made_up.points[made_up.winner])
    assert 5 < gain.low < truth < gain.high
    found = re.fullmatch(
        r"The pick is better than the study's own config: its estimated gain in val_error is (.*) "
        r"points \(95% interval (.*) to (.*)\); it was chosen on the same validation images.*",
        made_up.answer.sentence,
    )
    value, low, high = map(float, found.groups())
    assert value == pytest.approx(gain.value, abs=0.5) and 5 < low < truth < high


def test_the_interval_is_as_wide_as_the_seeds_noise_and_says_if_that_is_unknown(path):
    noisy = MadeUp(path)
    for run, error in zip(noisy.records[-3:], (1, 11, 21), strict=True):
        run.history[-1]["val_error"] = error
    results = [run.history[-1]["val_error"] for run in noisy.records if run.trial == noisy.winner]
    margin = 1.96 * np.std(results, ddof=1) * math.sqrt(1 / 4 + 1)
    low, high = map(float, re.search(r"interval (\S+) to (\S+)\)", noisy.answer.sentence).groups())
    assert high - low == pytest.approx(2 * margin, abs=1)
    assert "cannot be told from" in noisy.answer.sentence

    single = MadeUp(path)
    single.seeds = [0]
    assert re.match("The pick looks better than .* may be luck", single.answer.sentence)


def test_a_pick_that_is_only_lucky_cannot_be_told_from_the_own_config(path):
    flat = MadeUp(path, objective=lambda _: 10)
    flat.winner = min(range(3, 36, 3), key=lambda n: flat.runs[n].history[-1]["val_error"])
    assert flat.answer.sentence.startswith("The pick cannot be told from the study's own config")


def test_the_sentence_says_what_became_of_the_own_config(path):
    def sentence(*overrides, winner=3, **own_run):
        few = MadeUp(path, *overrides, trials=4)
        few.winner = winner
        few.runs[0] = few.runs[0].model_copy(update=own_run)
        return few.answer.sentence

    assert sentence(winner=0) == "The pick is the study's own config."
    assert sentence(stage="superseded").startswith("The search never tried the study's own config")
    assert sentence(status="pruned").startswith("The search did not finish the study's own")
    assert sentence(status="failed").startswith("A run of the study's own config failed")
    assert sentence(f"search.space.{BETA}.low=0.5", winner=0) == (
        f"The study's own config lay outside the space in {BETA}; the pick is the nearest config "
        "inside."
    )


def test_the_table_states_the_budget_and_what_was_spent(made_up, path):
    source = made_up.source
    (row,) = source.table().rows
    assert (row["search_trials"], row["search_budget"]) == (36, 20)
    assert row["search_spent"] == pytest.approx(12 + 24 / EPOCHS)
    for kind in ("text", "md", "latex", "html"):
        assert "spent 14.7 of a budget of 20 whole runs on 36 trials." in table_text([source], kind)
    other = MadeUp(path, "search.budget=none", "search.sampler=tpe", trials=3).source
    assert "The search spent 1.2 whole runs on 3 trials." in table_text([other], "text")
    both = table_text([source, replace(other, name="w")], "text")
    assert "spent: v/v, 14.7 of a budget of 20 on 36 trials; w/v, 1.2 on 3 trials." in both
