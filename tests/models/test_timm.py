"""`model.name: timm:NAME`. Only `resnet18.a1_in1k` is downloaded."""

import sys

import pytest
import torch
from helpers import command

from capsweep.data.splits import load_splits
from capsweep.errors import InputError
from capsweep.evaluation.classifier import Classifier
from capsweep.models import build
from capsweep.models.timm_library import without_pretrained_weights
from capsweep.models.timm_settings import warnings_on_tuning
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.configs import RECIPES, make_config
from capsweep.study.train_settings import TrainSettings
from capsweep.training.optimiser import Optimiser
from capsweep.training.run import train

RESNET = "timm:resnet18.a1_in1k"
TINY = {"data.name": "digits", "data.size": [24, 16], "data.train_size": 10, "data.val_size": 10}


@pytest.fixture
def timm():
    return pytest.importorskip("timm")


def config_of(**settings):
    return make_config(TINY | {"model.name": RESNET, "train.epochs": 1} | settings)


def forbid_downloads(timm, monkeypatch):
    def refuse(*arguments, **named):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", refuse)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("settings", "lr"),
    [({}, 3e-4), ({"model.frozen": True}, 3e-3), ({"model.pretrained": False}, 1e-3)],
)
def test_no_recipe_replaces_its_learning_rate(recipe, settings, lr):
    config = config_of(**settings, **{"train.recipe": recipe})
    assert (config.train.lr, config.train.optimizer) == (lr, "adamw")
    assert not list(warnings_on_tuning(config.flat())) and not config.uses("train.beta")


def test_a_studys_own_rate_wins_with_a_warning():
    (warning,) = warnings_on_tuning(config_of(**{"train.lr": 0.01}).flat())
    assert "train.lr of 0.01 may erase" in warning


def test_pretrained_weights_get_unstandardised_images():
    assert not make_config({"data.name": "smallnorb", "model.name": RESNET}).data.standardise
    with pytest.raises(InputError, match=r"set data\.standardise: false"):
        config_of(**{"data.standardise": True})


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False])
def test_it_starts_as_published_and_reloads_without_a_download(timm, monkeypatch, frozen):
    published = timm.create_model(RESNET.removeprefix("timm:"), pretrained=True).eval()
    config = config_of(**{"model.frozen": frozen})
    run = train(config, 0, load_splits(config.data))
    ours = run.net.eval().network.state_dict()
    kept = [torch.equal(ours[key], value) for key, value in published.state_dict().items()]
    assert all(kept[:-2]) if frozen else not any(kept)
    assert torch.allclose(ours["conv1.weight"], published.conv1.weight, atol=1e-3)
    assert run.net.network.fc.weight.grad.any()

    images = torch.rand(2, 1, 24, 16)
    normalise = timm.data.create_transform(**timm.data.resolve_model_data_config(published))
    expected = normalise.transforms[-1](images.expand(-1, 3, -1, -1))
    torch.testing.assert_close(run.net.normalised(images), expected)
    forbid_downloads(timm, monkeypatch)
    loaded = Classifier(Checkpoint.from_bytes(run.checkpoint().to_bytes()))
    torch.testing.assert_close(loaded(images), run.net(images))


@pytest.mark.slow
@pytest.mark.parametrize(("pretrained", "factor"), [(True, 10), (False, 1)])
def test_only_a_tuned_networks_last_layer_learns_faster(timm, pretrained, factor):
    with without_pretrained_weights():
        net = build("timm:test_resnet", channels=3, size=16, classes=2, pretrained=pretrained)
    for weights in net.parameters():
        weights.data.zero_()
        weights.grad = torch.ones_like(weights)
    Optimiser(net, TrainSettings()).step(torch.tensor(0.01))
    moved = [-weights.flatten()[0].item() for weights in net.parameters()]
    assert moved == pytest.approx([0.01] * (len(moved) - 2) + [0.01 * factor] * 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pretrained", "channels"), [(RESNET, True, 2), ("timm:test_vit", False, 5)]
)
def test_it_takes_any_channels_and_a_rectangle(timm, name, pretrained, channels):
    net = build(name, channels=channels, size=(48, 32), classes=3, pretrained=pretrained)
    assert net(torch.rand(2, channels, 48, 32)).shape == (2, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("timm:resnett18", {}, r"has no such model\. Did you mean resnet18"),
        ("timm:hf-hub:someone/something", {}, "has no such model"),
        ("timm:resnetv2_152", {}, r"no pretrained weights for it\. Set model\.pretrained: false"),
        ("timm:test_vit", {"pretrained": False}, r"cannot take images of size 8 .*size of 160"),
        ("timm:test_resnet", {}, r"cannot download the weights .*no route to the hub"),
    ],
)
def test_what_cannot_be_built_is_explained(timm, monkeypatch, name, settings, message):
    forbid_downloads(timm, monkeypatch)
    with pytest.raises(InputError, match=message):
        build(name, channels=3, size=8, classes=2, **settings)


def test_without_timm_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="pip install timm"):
        build(RESNET, channels=3, size=32, classes=2)


@pytest.mark.slow
def test_a_dry_run_downloads_nothing(timm, monkeypatch, study_file, out, capsys):
    forbid_downloads(timm, monkeypatch)
    path = study_file(
        "data: {name: digits, size: 16}\nmodel: timm:test_resnet\ntrain.batch_size: 4"
    )
    assert " MB\n" in command(capsys, "run", path, "--dry-run", "--out", out)
