"""One suite that every model and prior passes. `training/test_data_parallel.py` has two workers."""

import copy

import pytest
import torch
from cases import CASES, config_of

from capsweep.data.splits import load_splits
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.inference import predictor
from capsweep.models import build
from capsweep.models.baselines import Convolution
from capsweep.models.catalog import MODELS
from capsweep.records.checkpoint import Checkpoint
from capsweep.training.run import train

every_case = pytest.mark.parametrize("case", CASES)
AUTHORS = [name for name, model in MODELS.items() if model.form == "authors"]


def net_of(case):
    torch.manual_seed(0)
    return build(channels=2, size=18, classes=4, **CASES[case])


@pytest.fixture(scope="module")
def digits():
    return load_splits(config_of("cnn").data)


@pytest.mark.parametrize(("stride", "padding"), [(2, 0), (3, 1)])
def test_a_strided_1x1_convolution_of_few_channels_equals_torchs(stride, padding):
    torch.manual_seed(0)
    layer, maps = Convolution(4, 8, 1, stride, padding), torch.rand(9, 4, 18, 18)
    ours = layer(maps.contiguous(memory_format=torch.channels_last))
    plain = torch.nn.Conv2d.forward(layer, maps)
    found = [[y, *torch.autograd.grad(y.sin().mean(), layer.weight)] for y in (ours, plain)]
    torch.testing.assert_close(*found)


def test_the_cases_cover_the_catalogue():
    supervised = {name for name, model in MODELS.items() if model.supervised}
    assert {case["name"] for case in CASES.values()} >= supervised


@pytest.mark.slow
@every_case
def test_any_batch_size_and_awkward_images_give_finite_gradients(case):
    net = net_of(case)
    noise = torch.rand(9, 2, 18, 18)
    for images in (noise, noise[:1], noise[:2], 0 * noise, 0 * noise + 0.5, 1e6 * noise):
        net.zero_grad()
        logits = net(images)
        (net.kl() - logits.log_softmax(1)[:, 0].mean()).backward()
        assert logits.shape == (len(images), 4) and logits.isfinite().all()
        used = (one for name, one in net.named_parameters() if not name.startswith("decoder"))
        assert all(parameter.grad.isfinite().all() for parameter in used)


@pytest.mark.slow
@every_case
@pytest.mark.parametrize("samples", [0, 3])
def test_evaluation_does_not_depend_on_the_batch(case, samples):
    net, images = net_of(case), torch.rand(11, 2, 18, 18)
    net(images)
    predict = predictor(net, samples)
    parts = torch.cat([predict(images[:1]), predict(images[1:])])
    torch.testing.assert_close(parts, predict(images), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@every_case
def test_folding_changes_nothing(case):
    net, images = net_of(case).double(), torch.rand(7, 2, 18, 18, dtype=torch.float64)
    for parameter in net.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    net(images)
    before = copy.deepcopy(net.state_dict())
    torch.testing.assert_close(predictor(net, 0)(images), net.eval()(images).log_softmax(1))
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case not in AUTHORS])
def test_it_learns_a_small_set_and_is_the_same_when_loaded(case, digits):
    settings = {"data.train_size": 960, "train.epochs": 3, "train.beta": 0.01}
    run = train(config_of(case, **settings), 0, digits)
    assert run.history[-1]["val_error"] < 55  # chance is 90
    assert_the_same_when_loaded(run)


@pytest.mark.slow
@pytest.mark.parametrize("case", AUTHORS)
def test_an_authors_form_lowers_its_loss_and_is_the_same_when_loaded(case):
    """Cut down this far, they learn too slowly for the test above."""
    settings = {"data.train_size": 32, "data.val_size": 10, "train.epochs": 4}
    if MODELS[case].settings().loss == "spread":  # whose margin rises
        settings["model.loss"] = "cross_entropy"
    config = config_of(case, **settings)
    run = train(config, 0, load_splits(config.data))
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    assert_the_same_when_loaded(run)


def assert_the_same_when_loaded(run):
    loaded = Classifier(Checkpoint.from_bytes(run.checkpoint().to_bytes()))
    images = torch.rand(5, 1, 17, 17)
    torch.testing.assert_close(loaded(images), run.net.eval()(images), rtol=0, atol=0)


@pytest.mark.long
@every_case
def test_three_thousand_steps_give_no_nan(case, digits):
    settings = {"data.train_size": 1200, "train.batch_size": 4, "train.epochs": 10}
    run = train(config_of(case, **settings), 0, digits)
    assert run.history[-1]["steps"] == 3000
    assert all(parameter.isfinite().all() for parameter in run.net.parameters())
