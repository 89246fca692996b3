"""`em_authors` and `heinsen` have defaults of their own, which stored studies did not."""

import pytest
import torch

from capsweep.records import as_stored, migrate
from capsweep.study.configs import build_net, make_config
from capsweep.study.loading import load_study
from capsweep.sweep.specs import manifest_of, spec_without_data

OLD = {"train": {"batch_size": 128, "epochs": 30}}  # as a stored row has them, given or not
HEINSEN = {"model": "heinsen"}
SEARCHED = {"search": {"trials": 2, "space": {"model.name": ["heinsen", "cnn"]}}}


def study_of(variants):
    return load_study({"name": "s", "data": {"name": "digits"}, "variants": variants})


def stored_as(variants):
    study = study_of(variants)
    return manifest_of(study, {one.name: spec_without_data(one) for one in study.variants})


@pytest.mark.parametrize(
    ("stored", "now", "wanted"),
    [
        ({"a": HEINSEN | OLD}, {"a": HEINSEN}, (128, 30)),
        ({"a": HEINSEN | OLD}, {"renamed": HEINSEN}, (128, 30)),
        ({"a": SEARCHED | OLD}, {"a": SEARCHED}, (128, 30)),
        ({"a": HEINSEN | OLD}, {"a": HEINSEN | {"train": {"batch_size": 32}}}, (32, 30)),
        ({"a": SEARCHED}, {"a": SEARCHED}, (32, 50)),
        ({"a": {"model": "cnn"}}, {"a": HEINSEN}, (32, 50)),
        ({"a": HEINSEN, "b": HEINSEN | OLD}, {"a": HEINSEN}, (32, 50)),
    ],
)
def test_a_stored_study_keeps_the_batch_and_length_that_it_ran_with(stored, now, wanted):
    (variant,) = as_stored.as_it_ran(study_of(now), stored_as(stored)).variants
    train = variant.first_config().train
    assert (train.batch_size, train.epochs) == wanted


def test_a_study_from_before_the_margin_was_a_setting_keeps_the_keys_of_its_runs():
    rows = {"a": {"model": "em_authors"}}
    stored = stored_as(rows)
    (variant,) = as_stored.as_it_ran(study_of(rows), stored).variants
    assert variant.first_config().model["margin_rise"] == 0

    stored = stored_as({"a": rows["a"] | OLD})
    del stored.variants["a"].settings["model"]["margin_rise"]
    identity = stored.variants["a"].config.identity()
    opened = migrate.manifest_from(stored.model_dump(mode="json"))
    (variant,) = as_stored.as_it_ran(study_of(rows), opened).variants
    assert variant.first_config().identity() == identity


@pytest.mark.parametrize(("began_in", "margin_rise"), [(2, 1), (4, 0)])
def test_a_released_search_over_models_keeps_its_margin(began_in, margin_rise):
    rows = {"a": {"search": {"trials": 2, "space": {"model.name": ["cnn", "em_authors"]}}}}
    stored = stored_as(rows).model_copy(update={"began_in": began_in})
    (variant,) = as_stored.as_it_ran(study_of(rows), stored).variants
    assert variant.config({"model.name": "em_authors"}).model["margin_rise"] == margin_rise


@pytest.mark.parametrize(("given", "margin"), [({}, 0.2), ({"model.margin_rise": 0.5}, 0.55)])
def test_the_margin_at_the_end_of_a_run(given, margin):
    settings = {"data.name": "digits", "model.name": "em_authors", "model.widths": [2, 2, 2, 2]}
    net = build_net(make_config(settings | given), channels=1, classes=2)
    loss = net.loss(torch.zeros(1, 2), torch.tensor([[1.0, 0.0]]), progress=1.0)
    assert loss.item() == pytest.approx(margin**2)
