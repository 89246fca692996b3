"""Which runs are marked as not converged, and that every form of a table has the mark."""

import csv
import math

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from capsweep.records.convergence import (
    ERROR_FALLING,
    LOSS_FALLING,
    NEAR_CHANCE,
    why_not_converged,
)
from capsweep.tables.request import table_text
from capsweep.tables.sources import load_source

# The losses and validation errors of the slowest config in the quickstart's space that was tried.
QUICKSTART = ([2.23, 1.02, 0.55, 0.47, 0.35, 0.35], [21.9, 7.2, 5.5, 3.4, 2.5, 2.5])


def verdict(losses, errors=None, train_error=None, chance=90, epochs=None):
    history = [{"loss": loss} for loss in losses]
    for line, error in zip(history, errors or [], strict=False):
        line["val_error"] = error
    return why_not_converged(history, epochs or len(history), train_error, chance)


def under_cosine(start, floor, speed, epochs):
    """A curve that nears its floor in proportion to the learning rate, which decays to zero."""
    curve = []
    for epoch in range(1, epochs + 1):
        share = epoch / epochs
        travelled = share + math.sin(math.pi * share) / math.pi
        curve.append(floor + (start - floor) * math.exp(-speed * travelled))
    return curve


def test_the_quickstart_is_not_marked_with_or_without_validation():
    assert verdict(*QUICKSTART) is None
    assert verdict(QUICKSTART[0], train_error=1) is None


@given(st.floats(0, 40), st.floats(4, 30), st.integers(2, 300))
def test_a_curve_that_has_reached_its_floor_is_not_marked(floor, speed, epochs):
    losses = under_cosine(2.3, 0.5, speed, epochs)
    assert verdict(losses, under_cosine(90, floor, speed, epochs)) is None
    assert verdict(losses, train_error=floor) is None


@given(st.floats(0.8, 1.2), st.integers(10, 150))
def test_a_decayed_learning_rate_hides_no_unfinished_fall(speed, half):
    errors = under_cosine(90, 0, speed, 2 * half)
    assert errors[-2] - errors[-1] < 0.1
    assert verdict([1] * len(errors), errors, train_error=20) == ERROR_FALLING


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ({"losses": [2.3, 2.0], "errors": [64, 62]}, NEAR_CHANCE),
        ({"losses": [2.3], "train_error": 60}, NEAR_CHANCE),
        ({"losses": [2.3, 0.1], "errors": [64, 62]}, None),  # it fits, and the task is hard
        ({"losses": [2.3, 2.0], "errors": [64, 62], "train_error": 5}, None),
        ({"losses": [0.5, 0.4], "errors": [9, 8], "chance": 5}, None),  # one class is common
        ({"losses": [2.3, 2.0, 1.4, 1.0], "train_error": 30}, LOSS_FALLING),
        ({"losses": [-100, -150, -200, -230], "train_error": 30}, LOSS_FALLING),
        ({"losses": [2, 1], "errors": [40, 4], "epochs": 9}, None),  # it reached its target
    ],
)
def test_the_rule_at_its_edges(arguments, note):
    assert verdict(**arguments) == note


def test_real_curves_far_from_the_best_are_marked_and_those_near_it_seldom_are():
    with (ROOT / "benchmarks/search/curves.csv").open() as file:
        curves = [list(map(float, row[5:])) for row in list(csv.reader(file))[1:]]
    good = [verdict([1] * 12, errors) for errors in curves if errors[-1] < 25]
    poor = [verdict([1] * 12, errors) for errors in curves if errors[-1] > 40]
    assert len(good) > 100 and good.count(None) > 0.8 * len(good)
    assert len(poor) > 100 and poor.count(None) < 0.02 * len(poor)


@pytest.mark.parametrize("kind", ["text", "md", "latex", "html", "csv", "json"])
def test_every_format_marks_a_stored_row_from_its_curve(kind, tmp_path):
    source = load_source(ROOT / "tests/stored/format-4")
    assert NEAR_CHANCE in table_text([source], kind)


def test_a_mark_that_some_seeds_lack_counts_the_others(tmp_path):
    lines = ["config,seed,stage,status,test_error,notes"]
    lines += [f"slow,{seed},final,done,9,{ERROR_FALLING if seed else ''}" for seed in range(3)]
    (tmp_path / "runs.csv").write_text("\n".join(lines))
    text = table_text([load_source(tmp_path)], "text")
    assert f"slow: in 2 of 3 seeds, {ERROR_FALLING}." in text
