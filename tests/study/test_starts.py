import re

import pytest

from capsweep import InputError
from capsweep.study.loading import load_study

STUDY = """\
model: {widths: [32, 8, 8, 8]}
train: {lr: 0.02}
search.space:
  train.lr: {low: 1e-3, high: 0.1, log: true}
  model.widths.0: [16, 32]
  model.pose_norm: [true, false]
  train.mixup: {values: [0.1, 0.2], when: {model.pose_norm: false}}
"""
OWN = {"train.lr": 0.02, "model.widths.0": 32, "model.pose_norm": True}


@pytest.mark.parametrize(
    ("start", "changes"),
    [
        (
            "[{train.lr: 0.05}, {model: {widths.0: 16}}]",
            [{"train.lr": 0.05}, {"model.widths.0": 16}],
        ),
        ("{train: {lr: '5e-2'}}", [{"train.lr": 0.05}]),
        ("{model.widths: [16, 8, 8, 8], train.epochs: 30}", [{"model.widths.0": 16}]),
        ("[{model.pose_norm: no}]", [{"model.pose_norm": False, "train.mixup": 0.1}]),
        ("[{}, {train.lr: 0.02}]", [{}]),
        ("[]", []),
    ],
)
def test_a_start_is_completed_from_the_studys_own_config(study_file, start, changes):
    study = load_study(study_file(f"{STUDY}search.start: {start}"))
    assert list(study.variants[0].starts) == [OWN | change for change in changes]
    assert ("start" in study.variants[0].to_tree()["search"]) == bool(changes)
    assert not study.in_vain


@pytest.mark.parametrize(
    ("overrides", "changes"),
    [
        (["search.start=none"], []),
        (["search.start=[{train.lr: 0.1}]"], [{"train.lr": 0.1}]),
        (
            ["search.start.train.lr=0.1", "search.start.model.widths=16,8,8,8"],
            [{"train.lr": 0.1, "model.widths.0": 16}],
        ),
    ],
)
def test_arguments_replace_the_files_starts(study_file, overrides, changes):
    path = study_file(STUDY + "search.start: [{train.lr: 0.05}, {train.lr: 0.06}]")
    (variant,) = load_study(path, overrides).variants
    assert list(variant.starts) == [OWN | change for change in changes]


def test_a_row_takes_the_settings_that_it_searches(study_file):
    path = study_file(
        "train.recipe: none\n"
        "search.space: {train.lr: [0.01, 0.1], model.concentration: [1, 5]}\n"
        "search.start: [{train.lr: 0.1, model.concentration: 5}, {model.concentration: 5}]\n"
        "variants:\n"
        "  cnn: {model: cnn}\n"
        "  slow: {train.lr: 0.001}\n"
        "  own: {search.start: {train.lr: 0.1}}\n"
        "  fixed: {search: none}\n"
    )
    study = load_study(path)
    assert [variant.starts for variant in study.variants] == [
        ({"train.lr": 0.1},),
        ({"model.concentration": 5},),
        ({"train.lr": 0.1, "model.concentration": 1},),
        (),
    ]
    assert not study.in_vain
    assert not load_study(path, ["model.concentration=2"]).in_vain


def test_a_start_has_the_defaults_of_its_model(study_file):
    text = "search: {start: {model: cnn}, space: {model.name: [em, cnn], train.lr: [1e-3, 1e-2]}}"
    (variant,) = load_study(study_file(text)).variants
    assert variant.starts == ({"model.name": "cnn", "train.lr": 1e-3},)


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("0.01", "search.start is 0.01, but should be like {train.lr: 0.01}"),
        ("[{}, {train.lr: 1}]", "config 2 of search.start has train.lr 1, but study searches from"),
        ("{train.lr: fast}", "has train.lr 'fast', but study searches from 0.001 to 0.1"),
        ("{model.widths: [8, 8, 8, 8]}", "has model.widths.0 8, but study searches only 16, 32"),
        ("[{lr: 0.01}]", "Did you mean train.lr?"),
        ("{train.mixup: 0.2}", "train.mixup, which is searched only with model.pose_norm: false"),
    ],
)
def test_a_bad_start_is_named_with_its_line(study_file, start, said):
    path = study_file(f"{STUDY}search.start: {start}")
    with pytest.raises(InputError, match=f"^{re.escape(f'{path}:8: ')}.*{re.escape(said)}"):
        load_study(path)


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("[{train.beta: 3}]", "has train.beta, which is not searched"),
        (
            "{model.widths: [16, 4, 8, 8]}",
            "changes only model.widths.0; the nearest is [16, 8, 8, 8]",
        ),
    ],
)
def test_a_setting_that_no_row_searches_is_in_vain(study_file, start, said):
    (problem,) = load_study(study_file(f"{STUDY}search.start: {start}")).in_vain.values()
    assert said in problem
