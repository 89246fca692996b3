"""`train.precision: bfloat16`."""

import pytest
import torch
from cases import CASES, config_of
from torch import nn

from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.models.routing.base import CapsuleLayer
from capsweep.training.run import Run

CPU = WorkerGroup(torch.device("cpu"))
SMALL = {"data.train_size": 16, "data.val_size": 10, "train.batch_size": 16}


@pytest.fixture(scope="module")
def digits():
    return load_splits(config_of("cnn", **SMALL).data)


def run_of(case, data, precision, **more):
    return Run(config_of(case, **SMALL, **more, **{"train.precision": precision}), 0, data, CPU)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_classifier_has_nearly_its_float32_loss_and_keeps_float32_weights(case, digits):
    plain, rounded = (run_of(case, digits, precision) for precision in ("float32", "bfloat16"))
    for run in (plain, rounded):
        run.train_epoch()
    assert rounded.history[0]["loss"] == pytest.approx(plain.history[0]["loss"], rel=0.05)
    assert not all(map(torch.equal, plain.learner.tensors(), rounded.learner.tensors()))
    assert [one.dtype for one in rounded.learner.tensors()] == [
        one.dtype for one in plain.learner.tensors()
    ]


def test_only_training_is_rounded_and_never_the_routing(digits):
    run, seen = run_of("dirichlet", digits, "bfloat16", **{"model.stem": "deep"}), set()

    def note(module, _, output):
        kind = "routing" if isinstance(module, CapsuleLayer) else "convolution"
        seen.add((kind, module.training, output[0].dtype))

    for module in run.net.modules():
        if isinstance(module, nn.Conv2d | CapsuleLayer):
            module.register_forward_hook(note)
    run.train_epoch()
    assert seen == {
        ("convolution", True, torch.bfloat16),
        ("convolution", False, torch.float32),
        ("routing", True, torch.float32),
        ("routing", False, torch.float32),
    }
