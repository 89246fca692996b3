"""Settings that exist only under another's value, and a study's own config as a point."""

import itertools
import math
import random
import re

import pytest
import yaml

from capsweep import InputError
from capsweep.study.loading import load_study
from capsweep.study.space import (
    Choices,
    Range,
    active,
    check_conditions,
    corners,
    count_points,
    every_point,
    first_point,
    parse_domain,
)
from capsweep.study.yaml_files import to_yaml

OPTIMIZERS = """\
train: {weight_decay: 0.25}
search:
  sampler: grid
  space:
    train.weight_decay: {values: [0.1, 0.2, 0.3], when: {train.optimizer: [sgd, adamw]}}
    train.optimizer: [adam, sgd, adamw]
"""
MODELS = """\
search:
  space:
    model.name: [uncertain, scae, cnn]
    train.lr: {low: 1e-4, high: 0.1, log: true}
    model.widths: {values: [[8, 8], [8, 16]], when: {model: scae}}
    model.dropout: {low: 0, high: 0.4, when: {model: {name: cnn}}}
    model.prior: {values: [uniform, dirichlet], when: {model.name: uncertain}}
    model.concentration: {values: [2, 20], when: {model.prior: dirichlet}}
"""


@pytest.fixture
def row(study_file):
    def load(text, *overrides):
        (variant,) = load_study(study_file(text), overrides).variants
        return variant

    return load


def random_space(rng):
    """Each setting may name those made before it, and they come in any order."""
    domains = []
    for number in range(rng.randint(1, 5)):
        when = {}
        for other in rng.sample(range(number), min(number, rng.randint(0, 2))):
            when[f"s{other}"] = tuple(rng.sample(range(3), 2))
        domains.append((f"s{number}", Choices([0, 1, 2], when)))
    rng.shuffle(domains)
    return dict(domains)


@pytest.mark.parametrize("seed", range(20))
def test_a_setting_is_active_if_those_that_it_names_are_and_have_its_values(seed):
    space = random_space(random.Random(seed))
    distinct = set()
    for values in itertools.product(range(3), repeat=len(space)):
        point = dict(zip(space, values, strict=True))
        expected = {}
        for key in sorted(space):
            if all(expected.get(other) in allowed for other, allowed in space[key].when.items()):
                expected[key] = point[key]
        assert active(space, point) == active(space, expected) == expected
        distinct.add(frozenset(expected.items()))
    axes = dict.fromkeys(space, range(3))
    points = [frozenset(point.items()) for point in every_point(space, axes)]
    assert set(points) == distinct
    assert len(points) == len(distinct) == count_points(space, axes)
    for domain in space.values():
        assert parse_domain(domain.to_tree(), lambda value: value) == domain


@pytest.mark.parametrize(
    ("space", "said"),
    [
        ({"a": Choices([1], {"b": (1,)})}, "a has a when on b, which is not searched"),
        ({"a": Choices([1], {"a": (1,)})}, "circular when: a needs a"),
        ({"a": Choices([1], {"b": (3,)}), "b": Choices([1, 2])}, "which is never 3"),
        ({"a": Choices([1], {"b": (1,)}), "b": Range(0.0, 2.0)}, "needs values or a step"),
        (
            {
                "a": Choices([1], {"b": (1,), "c": (1,)}),
                "b": Choices([1], {"c": (2,)}),
                "c": Choices([1, 2]),
            },
            "no value of c can meet",
        ),
    ],
)
def test_a_when_that_cannot_be_met_is_refused(space, said):
    with pytest.raises(ValueError, match=said):
        check_conditions(space)


@pytest.mark.parametrize(
    ("domain", "value", "nearest"),
    [
        (Range(0.1, 1.0), 5, 1.0),
        (Range(0.1, 1.0), 0.3, 0.3),
        (Range(0.1, 1.0), None, 0.1),
        (Range(8, 32, step=8), 21, 24),
        (Range(0.0, 0.5, step=0.1), 0.31, 0.3),
        (Choices([1e-4, 1e-3, 1e-2]), 5e-3, 1e-2),
        (Choices([0, 1, 10]), 5, 1),
        (Choices(["sgd", "muon"]), "adam", "sgd"),
        (Choices([100, None]), None, None),
        (Choices([[8, 8], [32, 16]]), [64, 16], [32, 16]),
    ],
)
def test_the_nearest_value_is_inside(domain, value, nearest):
    assert domain.nearest(value) == nearest


def test_corners_meet_and_miss_a_when_on_a_value_between_the_ends():
    inner = {"a": Range(0, 3, step=1), "b": Choices([5], {"a": (2,)})}
    assert list(corners(inner)) == [{"a": 0}, {"a": 3}, {"a": 2, "b": 5}]
    outer = {"a": Range(0, 2, step=1), "b": Choices([5], {"a": (0, 2)})}
    assert {"a": 1} in list(corners(outer))
    vast = inner | {f"c{number}": Choices([0, 1]) for number in range(10)}
    assert any("b" in corner for corner in corners(vast))


def test_where_its_when_is_not_met_a_setting_has_the_studys_value(row):
    variant = row(OPTIMIZERS)
    assert first_point(variant.space) == {"train.optimizer": "adam"}
    assert variant.search.trials == variant.space_size == len(list(corners(variant.space))) == 7
    for optimizer, decay in [("adam", 0.25), ("sgd", 0.1)]:
        config = variant.config({"train.optimizer": optimizer, "train.weight_decay": 0.1})
        assert config.train.weight_decay == decay


def test_where_a_list_is_not_searched_it_has_the_items_that_the_study_sets(row):
    variant = row(
        "model.widths.0: 32\nsearch.space.model.pose_norm: [true, false]",
        "search.space.model.widths={values: [[8, 4, 4, 4]], when: {model.pose_norm: false}}",
    )
    widths = [variant.config(point).model["widths"] for point in corners(variant.space)]
    assert widths == [[32, 8, 16, 16], [8, 4, 4, 4]]


def test_each_model_has_its_own_settings(row):
    variant = row(MODELS)
    assert len(list(corners(variant.space))) == 2 * (3 + 2 + 2)
    assert variant.space["model.dropout"] == Range(0.0, 0.4, when={"model.name": ("cnn",)})
    point = {"model.widths": [8, 8], "model.prior": "dirichlet", "model.concentration": 2}
    assert variant.config(point | {"model.name": "scae"}).model["widths"] == [8, 8]
    assert variant.config(point | {"model.name": "uncertain"}).model["widths"] == [64, 8, 16, 16]
    assert variant.space_size == math.inf
    assert row(MODELS, "train.lr=0.1", "search.space.model.dropout=none").space_size == 3 + 2 + 1


def test_a_fixed_setting_meets_a_when_or_does_not(study_file):
    path = study_file(
        OPTIMIZERS + "variants:\n"
        "  sgd: {train.optimizer: sgd}\n"
        "  adam: {train.optimizer: adam}\n"
        "  fewer: {search.space.train.optimizer: [adam, sgd]}\n"
        "  neither: {search.space.train.optimizer: [adam, muon]}\n"
    )
    study = load_study(path)
    sgd, adam, fewer, neither = study.variants
    assert sgd.space == {"train.weight_decay": Choices([0.1, 0.2, 0.3])}
    assert (adam.search, adam.first_config().train.weight_decay) == (None, 0.25)
    assert fewer.space["train.weight_decay"].when == {"train.optimizer": ("sgd",)}
    assert list(neither.space) == ["train.optimizer"]
    assert not study.in_vain
    assert not load_study(study_file(OPTIMIZERS), ["train.optimizer=adam"]).in_vain
    rows = load_study(study_file(MODELS), ["matrix.model=uncertain,cnn"]).variants
    assert list(rows[0].space) == ["train.lr", "model.prior", "model.concentration"]
    assert list(rows[1].space) == ["train.lr", "model.dropout"]


def test_a_setting_need_not_suit_the_rows_in_which_it_does_not_exist(study_file):
    text = "search.space.train.label_smoothing: {values: [0.1], when: {model.loss: cross_entropy}}"
    rows = load_study(study_file(text), ["matrix.model=em,vb"]).variants
    assert [list(variant.space) for variant in rows] == [[], ["train.label_smoothing"]]
    (both,) = load_study(
        study_file(text), ["search.space.model.loss=spread,cross_entropy"]
    ).variants
    assert both.space_size == 2


def test_values_are_typed_as_the_other_setting_is(row):
    text = "search.space.train.lr: {values: [1, 2], when: {model.input_norm: no, train.beta: '1'}}"
    assert row(text).space == {"train.lr": Choices([1.0, 2.0])}
    variant = row(text, "search.space.model.input_norm=yes,no", "search.space.train.beta=1,2")
    assert repr(variant.space["train.lr"].when) == repr(
        {"model.input_norm": (False,), "train.beta": (1.0,)}
    )


@pytest.mark.parametrize(
    ("override", "values", "optimizers"),
    [
        ("when.train.optimizer=adam,sgd", [0.1, 0.2, 0.3], ("adam", "sgd")),
        ("when={train: {optimizer: sgd}}", [0.1, 0.2, 0.3], ("sgd",)),
        ("when=none", [0.1, 0.2, 0.3], None),
        ("values=1,2", [1, 2], ("sgd", "adamw")),
    ],
)
def test_an_argument_changes_the_values_or_the_when(row, override, values, optimizers):
    domain = row(OPTIMIZERS, f"search.space.train.weight_decay.{override}").space[
        "train.weight_decay"
    ]
    assert (domain.values, domain.when.get("train.optimizer")) == (values, optimizers)


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("sgd", "should be like {train.optimizer: sgd}"),
        ("{train.optimiser: sgd}", "Did you mean train.optimizer?"),
        ("{train.optimizer: [sgd, adma]}", "in the when of train.mixup, train.optimizer is 'adma'"),
        ("{train.schedule: cosin}", "train.schedule is 'cosin'"),
        ("{train.optimizer: []}", "no values of train.optimizer"),
        ("{train.mixup: 1}", "circular when"),
        ("{train.lr: 0.01}", "train.lr, which needs values or a step"),
        ("{resources.workers: 1}", "not under data, model or train"),
        ("{model.loss: spread}", "changes with another searched setting"),
    ],
)
def test_a_bad_when_is_named_with_its_line(study_file, when, said):
    path = study_file(
        "search.space: {train.optimizer: [adam, sgd], train.lr: {low: 0.01, high: 1}}\n"
        f"search.space.train.mixup: {{values: [0, 1], when: {when}}}\n"
        "search.space.model.name: [em, vb]"
    )
    with pytest.raises(InputError, match=f"^{re.escape(f'{path}:2: ')}.*{re.escape(said)}"):
        load_study(path)


def test_a_model_must_have_the_setting_that_is_searched_under_it(row):
    with pytest.raises(InputError, match=r"but scae has no model\.dropout"):
        row(MODELS, "search.space.model.dropout.when.model.name=scae")


@pytest.mark.parametrize(
    ("space", "said"),
    [
        ("train.mixup: {values: [1], when: {train.optimizer: sgd}}", "train.optimizer: sgd"),
        (
            "train.beta_schedule: [constant, linear], "
            "train.beta_ramp: {values: [0.1], when: {train.beta_schedule: constant}}",
            "a train.beta_schedule that is not constant",
        ),
    ],
)
def test_a_setting_that_never_exists_with_an_effect_is_in_vain(study_file, space, said):
    (problem,) = load_study(study_file(f"search.space: {{{space}}}")).in_vain.values()
    assert problem.endswith(f"has no effect without {said}")


def test_the_own_config_is_moved_into_the_space(row):
    variant = row(
        "model: {widths: [48, 8, 8, 8]}\ntrain: {lr: 0.5}\n"
        "search.space: {train.lr: {low: 0.01, high: 0.1}, train.beta: [0.1, 1], "
        "model.widths.0: [16, 64]}"
    )
    assert variant.own_point() == {"train.lr": 0.1, "train.beta": 1.0, "model.widths.0": 64}
    assert variant.own_config_is_outside == ["train.lr", "model.widths.0"]


def test_the_own_config_has_the_defaults_of_the_model_that_it_is_moved_to(row):
    variant = row(MODELS, "search.space.model.name=cnn,scae")
    assert variant.own_point() == {"model.name": "cnn", "train.lr": 1e-3, "model.dropout": 0.4}
    assert variant.own_config_is_outside == ["model.name", "model.dropout"]


def test_a_study_need_not_be_valid_without_its_search(row):
    variant = row("data.size: 8\nsearch.space: {data.size: [24, 32], train.lr: [0.001, 0.01]}")
    assert variant.own_point() == {"data.size": 24, "train.lr": 0.01}


def test_any_config_has_a_point_near_it(row):
    config = row("model: {name: cnn, dropout: 0.1}\ntrain: {lr: 0.5}").first_config()
    near = {"model.name": "cnn", "train.lr": 0.1, "model.dropout": 0.1}
    assert row(MODELS).point_near(config) == near
    capsules = row("search.space: {model.concentration: [0.1, 1], train.lr: [0.1, 1]}")
    assert capsules.point_near(config) == {"model.concentration": 1, "train.lr": 1}


DOMAINS = {
    "train.optimizer": {"values": ["adam", "sgd"]},
    "train.recipe": {"values": ["paper", "ours"], "when": {"train.optimizer": "adam"}},
    "train.lr": {"low": 0.002, "high": 0.1, "when": {"train.optimizer": "sgd"}},
    "model.name": {"values": ["vb", "uncertain"]},
    "model.concentration": {"values": [3, 30], "when": {"model.name": "uncertain"}},
    "model.widths.1": {"low": 2, "high": 6, "step": 2, "when": {"train.optimizer": "sgd"}},
    "model.widths.0": {"values": [16, 32]},
}
FIXED = {
    "train.optimizer": "sgd",
    "train.lr": 0.5,
    "model.concentration": 20,
    "model.widths": [30, 4, 4, 4],
    "model.widths.1": 12,
}


@pytest.mark.parametrize("seed", range(12))
def test_a_stored_study_has_the_same_configs_and_first_points(study_file, seed):
    rng = random.Random(seed)
    tree = {key: value for key, value in FIXED.items() if rng.random() < 0.5}
    space = dict(rng.sample(list(DOMAINS.items()), rng.randint(2, 5)))
    tree["search"] = {"space": space | {"train.beta": [1, 2]}, "start": {"train.beta": 2}}
    tree["variants"] = {"one": {}}
    study = load_study(study_file(yaml.safe_dump(tree, sort_keys=False)))
    again = load_study(study_file(to_yaml(study.to_tree())))
    assert again.to_tree() == study.to_tree()
    assert not again.in_vain
    (ours,), (theirs,) = study.variants, again.variants
    assert (ours.space, ours.starts) == (theirs.space, theirs.starts)
    assert ours.own_point() == theirs.own_point()
    assert ours.own_config_is_outside == theirs.own_config_is_outside
    for point in corners(ours.space):
        assert ours.config(point) == theirs.config(point)
