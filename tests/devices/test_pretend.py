"""Every model on a device that is not the CPU; see `pretend_device.py`."""

from dataclasses import replace

import pytest
import torch
from cases import CASES, config_of
from live_bytes import LiveBytes
from pretend_device import DeviceFault, pretend_device

from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.models import build
from capsweep.models.catalog import MODELS
from capsweep.models.settings import CapsuleSettings
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.training.run import Run

SMALL = {"data.size": 17, "data.train_size": 16, "data.val_size": 10}
SMALL |= {"data.shift": 1, "data.rotation": 10, "train.batch_size": 8, "train.epochs": 2}
OTHERS = [name for name in MODELS if name not in {case["name"] for case in CASES.values()}]
CANONICAL = {
    "canonical capsules": {"model.name": "generative", "model.canonicalise": True},
    "one object": {"model.name": "generative", "model.single_object": True},
    "centred vae": {"model.name": "vae", "model.centre": True},
}
RECIPES = {
    "every option": {
        **{f"data.{name}": 0.2 for name in ("brightness", "contrast", "scale", "shear")},
        **{"data.flip": True, "data.train_rotation": 15, "data.standardise": "after_crop"},
        **{"train.optimizer": "adamw", "train.weight_decay": 0.1, "train.label_smoothing": 0.1},
        **{"train.mixup": 0.4, "train.class_weights": [1, 2] * 5, "train.keep": "best"},
        **{"model.stem": "deep", "model.pose_norm": "by_type", "model.matrix_init": "identity"},
    },
    "sgd": {"train.optimizer": "sgd", "train.decoys": 0.25, "train.eval_samples": 2},
    "muon": {"train.optimizer": "muon", "train.weight_decay": 0.1},
}


@pytest.fixture(scope="module")
def digits():
    return load_splits(make_config(SMALL).data)


def config_for(case, **more):
    if case in CASES:
        return config_of(case, **SMALL | more)
    return make_config(SMALL | CANONICAL.get(case, {"model.name": case}) | more)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*CASES, *OTHERS, *CANONICAL])
def test_every_model_trains_and_a_step_stays_on_the_device(case, digits):
    """A user's routing method is checked once, which waits for the device."""
    with pretend_device(warm_up=case == "own routing") as device:
        run = Run(config_for(case), 0, digits, WorkerGroup(device))
        before = [weights.detach().cpu() for weights in run.net.parameters()]
        run.train_epoch()
        run.pictures()
        assert {tensor.device for tensor in run.learner.tensors()} == {device}
        after = [weights.detach().cpu() for weights in run.net.parameters()]
    assert run.history[0]["steps"] == 2 and not all(map(torch.equal, before, after))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_graphed_run_is_saved_resumed_and_tested_as_on_the_cpu(recipe, digits):
    config = config_for("shallow", **RECIPES[recipe])
    data = replace(digits, tests={"test": digits.tests["test"][:20]})

    def result(device, graphed):
        resources = Resources(cuda_graph=graphed)
        first, run = (
            Run(config, 0, data, WorkerGroup(device), resources=resources) for _ in range(2)
        )
        first.train_epoch()
        run.restore(Checkpoint.from_bytes(first.checkpoint().to_bytes()))
        run.train_epoch()
        return run.history[-1]["loss"], run.test().scores["test_loss"]

    expected = result(torch.device("cpu"), graphed=False)
    with pretend_device() as device:
        assert result(device, graphed=True) == pytest.approx(expected, rel=1e-2)


FAULTS = {
    "mixes devices": lambda logits: logits + torch.zeros(10),
    "waits for the device, in": lambda logits: logits / max(1.0, logits.abs().max().item()),
    "copies to the host": lambda logits: logits + logits.detach().cpu().numpy().mean(),
    "copies to the device": lambda logits: logits * logits.new_tensor([1.0] * 10),
    "to count a mask": lambda logits: logits - logits[logits > 0].sum(),
    "draws on the host": lambda logits: logits * torch.rand(()),
    "for indexing": lambda logits: logits[:, list(range(10))],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, digits):
    def train(device):
        run = Run(config_for("cnn"), 0, digits, WorkerGroup(device))
        run.net.register_forward_hook(lambda net, images, logits: FAULTS[fault](logits))
        run.train_epoch()

    train(torch.device("cpu"))
    with pretend_device() as device, pytest.raises(DeviceFault, match=fault):
        train(device)


def peak_gib(name):
    """Of a forward and a backward pass, on tensors that have sizes but no values."""
    net = build(name, channels=3, size=32, classes=10, widths=[64, 8, 16, 16]).to("meta")
    with LiveBytes() as memory:
        (net(torch.empty(128, 3, 32, 32, device="meta")).sum() + net.kl()).backward()
    return memory.peak / 2**30


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [n for n, m in MODELS.items() if issubclass(m.settings, CapsuleSettings) and n != "uncertain"],
)
def test_every_rival_fits_a_small_card(name):
    assert 0.01 < peak_gib(name) < 3.5  # which leaves half of a GiB to the allocator
