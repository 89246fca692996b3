"""`train.loss` and `data.augment` in a study file."""

import pytest

from capsweep.errors import InputError
from capsweep.study.configs import make_config
from capsweep.study.loading import load_study
from capsweep.study.schema import Config
from capsweep.study.yaml_files import to_yaml

FOCAL = "train: {loss: 'own_ideas:focal', gamma: 1}\n"


def arguments(study):
    return [variant.first_config().arguments for variant in study.variants]


def test_arguments_are_typed_settings_that_the_command_line_overrides(study_file):
    path = study_file(FOCAL + "data: {augment: 'own_ideas:noisy'}")
    defaults = {"data.augment_size": 2, "data.limits": [0, 0.2]}
    assert arguments(load_study(path)) == [defaults | {"train.gamma": 1}]
    study = load_study(path, ["train.gamma=0.5", "data.limits.1=0.3", "data.augment_size=1"])
    assert arguments(study) == [
        {"data.augment_size": 1, "data.limits": [0, 0.3], "train.gamma": 0.5}
    ]
    without = load_study(path, ["train.loss=none"])
    assert arguments(without) == [defaults] and not without.in_vain


def test_a_taken_name_gets_a_prefix():
    config = make_config({"train.loss": "own_ideas:dice", "train.beta": 3, "train.loss_beta": 2})
    assert config.train.beta == 3
    assert config.arguments == {"train.loss_beta": 2, "train.over": "all"}


def test_a_matrix_gives_an_argument_only_to_the_rows_that_have_it(study_file):
    text = "matrix: {train.loss: [none, 'own_ideas:focal'], train.gamma: [1, 3]}"
    study = load_study(study_file(text))
    assert arguments(study) == [{}, {"train.gamma": 1}, {"train.gamma": 3}]
    assert not study.in_vain


def test_functions_and_their_arguments_are_searched_together(study_file):
    text = """
    train: {over: present}
    search:
      space:
        train.loss: [none, 'own_ideas:focal', 'own_ideas:dice']
        train.gamma: [1, 3]
    """
    study = load_study(study_file(text))
    for loaded in (study, load_study(study_file(to_yaml(study.to_tree())))):
        (variant,) = loaded.variants
        assert variant.space_size == 4 and not loaded.in_vain
        focal = variant.config({"train.loss": "own_ideas:focal", "train.gamma": 3})
        dice = variant.config({"train.loss": "own_ideas:dice", "train.gamma": 3})
        assert focal.arguments == {"train.gamma": 3} and focal.uses("train.gamma")
        assert dice.arguments["train.over"] == "present" and not dice.uses("train.gamma")
        assert set(variant.own_code()) == {"own_ideas:focal", "own_ideas:dice"}


def test_a_stored_config_has_its_arguments_without_the_code():
    config = make_config({"train.loss": "own_ideas:focal", "data.augment": "own_ideas:noisy"})
    text = config.model_dump_json()
    assert Config.model_validate_json(text) == config
    assert Config.model_validate_json(text.replace("own_ideas", "gone")).flat()["train.gamma"] == 2


def test_an_argument_changes_the_key_and_only_the_losss_changes_the_graph():
    settings = {"train.loss": "own_ideas:focal", "data.augment": "own_ideas:noisy"}
    usual = make_config(settings)
    gamma = make_config(settings | {"train.gamma": 1})
    size = make_config(settings | {"data.augment_size": 1})
    assert len({usual.identity(), gamma.identity(), size.identity()}) == 3
    assert make_config(settings | {"train.gamma": 2}).identity() == usual.identity()
    assert gamma.step_shape() != usual.step_shape() == size.step_shape()


def test_it_takes_the_place_of_model_loss(study_file):
    assert not load_study(
        study_file(FOCAL), ["model=em_authors", "train.label_smoothing=0.1"]
    ).in_vain
    both = load_study(study_file(FOCAL + "model: {loss: margin}"))
    assert "model.loss has no effect without train.loss: none" in both.in_vain["model.loss"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.gamma=high", "train.gamma is 'high', but should be a valid number"),
        ("train.gama=1", "unknown setting train.gama. Did you mean train.gamma"),
        ("train.weight=1", "unknown setting train.weight"),
        ("train.loss.gamma=1", "and its arguments under train"),
        ("train.loss=margin", "set model.loss"),
        ("data.augment=true", "should be none, or an import path"),
        ("train.loss=own_ideas:absent", "cannot import the loss own_ideas:absent"),
        ("train.loss=own_ideas:Learned", "is a class"),
        ("train.loss=own_ideas:seen", r"should be a function of \(logits, labels\)"),
        ("train.loss=own_ideas:lonely", r"but takes \(logits\)"),
        ("train.loss=own_ideas:needs_a_scale", "train.scale has no default; set it"),
        ("model=vae", "train.loss needs labels"),
    ],
)
def test_mistakes_are_named(study_file, overrides, message):
    with pytest.raises(InputError, match=message):
        load_study(study_file(FOCAL), overrides.split())
