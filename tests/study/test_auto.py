import pytest

from capsweep import InputError
from capsweep.models.catalog import MODELS
from capsweep.study.loading import load_study
from capsweep.study.space import Choices, Range
from capsweep.study.yaml_files import to_yaml

WIDTHS = [f"model.widths.{index}" for index in range(4)]
USUAL = ["model.concentration", "train.beta", "train.lr", *WIDTHS]


@pytest.fixture
def space(study_file):
    def load(text, *overrides):
        (variant,) = load_study(study_file(text), overrides).variants
        return variant.space

    return load


def test_the_usual_space_holds_the_studys_config_and_no_larger_model(space):
    found = space("model: {widths: [32, 8, 10, 1], concentration: 500}\nsearch: auto")
    assert found == {
        "model.concentration": Range(0.1, 500.0, log=True),
        "train.beta": Range(1e-3, 10.0, log=True),
        "train.lr": Range(1e-3, 0.03, log=True),
        "model.widths.0": Range(16, 32, step=8),
        "model.widths.1": Range(4, 8, step=2),
        "model.widths.2": Range(6, 10, step=2),
    }


def test_under_max_params_the_widths_may_grow(study_file):
    path = study_file("search: {space: auto, max_params: 50000, trials: 5}")
    (variant,) = load_study(path).variants
    assert variant.space["model.widths.0"] == Range(16, 128, step=16)
    assert (variant.search.max_params, variant.search.trials) == (50_000, 5)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_shipped_model_has_a_usual_space(study_file, name):
    study = load_study(study_file(f"model: {name}\ndata.size: 32\ntrain.lr: 0.2"), ["search=auto"])
    (variant,) = study.variants
    assert len(variant.space) > 1 and not study.in_vain
    assert variant.own_point()["train.lr"] == 0.2
    assert not variant.own_config_is_outside


@pytest.mark.parametrize(
    ("text", "overrides", "keys"),
    [
        ("search: auto", ["train.lr=0.1", "model.widths=8,4,4,4"], USUAL[:2]),
        ("variants: {a: {model.widths.3: 4}}", ["search=auto"], USUAL[:-1]),
        ("matrix: {train.beta: [2]}\nsearch: auto", [], [USUAL[0], *USUAL[2:]]),
        ("search: auto\nsearch.space.model.widths: none", [], USUAL[:3]),
        (
            "search: auto\nsearch.space.model.widths: [[8, 4, 4, 4]]",
            [],
            [*USUAL[:3], "model.widths"],
        ),
        ("model: {prior: uniform, depth: 0}\nsearch: auto", [], ["train.lr", *WIDTHS[:2]]),
        ("train: {beta: 0, init_from: old}\nsearch: auto", [], [USUAL[0], "train.lr"]),
        ("search.space.train.mixup: [0, 1]", ["search=auto"], USUAL),
        ("seeds: 1", ["search.space.train.mixup=0,1", "search=auto"], [*USUAL, "train.mixup"]),
        ("search: auto", ["search=none"], []),
    ],
)
def test_what_is_fixed_dropped_or_idle_is_not_searched(study_file, text, overrides, keys):
    study = load_study(study_file(text), overrides)
    assert list(study.variants[0].space) == keys
    assert not study.in_vain


def test_a_usual_range_can_be_changed_or_replaced(space):
    text = "search: auto\nsearch.space: {train.beta: {low: 1, high: 2}, model.widths.0: [8]}"
    found = space(text, "search.space.train.lr.high=0.1")
    assert found["train.lr"] == Range(1e-3, 0.1, log=True)
    assert found["train.beta"] == Range(1.0, 2.0)
    assert found["model.widths.0"] == Choices([8])


def test_each_variant_gets_its_models_space_and_the_stored_study_spells_it_out(study_file):
    text = "variants: {caps: {}, net: {model: resnet20}}"
    study = load_study(study_file(text), ["search.trials=3", "search=auto"])
    caps, net = study.variants
    assert (list(caps.space), list(net.space)) == (USUAL, ["train.lr", "model.base_filters"])
    assert net.trials == 3
    again = load_study(study_file(to_yaml(study.to_tree())))
    assert [variant.space for variant in again.variants] == [caps.space, net.space]


def test_searched_models_each_have_their_own_settings(space):
    found = space("search: auto\nsearch.space.model.name: [cnn, resnet20]")
    assert found["train.lr"] == Range(1e-4, 0.03, log=True)
    assert found["model.dropout"].when == {"model.name": ("cnn",)}
    assert found["model.base_filters"].when == {"model.name": ("resnet20",)}


def test_a_matrix_may_compare_it_with_no_search(study_file):
    rows = load_study(study_file("model: resnet20\nmatrix: {search: [auto, none]}")).variants
    assert [bool(variant.search) for variant in rows] == [True, False]


@pytest.mark.slow
def test_an_own_model_has_no_usual_space(space):
    with pytest.raises(InputError, match=r":2: search: auto knows only the shipped models"):
        space("model: 'own_models:linear'\nsearch: auto")


def test_it_is_in_vain_if_everything_is_fixed(study_file):
    text = "model: resnet20\nvariants: {a: {train.lr: 0.1, model.base_filters: 8}}\nsearch: auto"
    (problem,) = load_study(study_file(text)).in_vain.values()
    assert "nothing to search" in problem
