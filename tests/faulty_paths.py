"""A model whose fast paths are made to fail, and a worker of a group that tests them."""

import os
import signal
import time
from dataclasses import replace

import torch
from faulty_models import is_last_worker
from torch import nn

from capsweep.devices import fast_paths
from capsweep.devices.timing import Case, Extent
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.training.cuda_graph import StepGraph
from capsweep.training.schedules import Schedule

SETTLE, STEP = fast_paths.settle, StepGraph._step


class Net(nn.Sequential):
    """`fault` strikes while TF32 is on, which is a flag that a CPU has too."""

    def __init__(self, channels: int, size: int, classes: int, fault: str = "", hidden: int = 16):
        layers = [nn.Flatten(), nn.Linear(channels * size**2, hidden), nn.BatchNorm1d(hidden)]
        super().__init__(*layers, nn.Tanh(), nn.Dropout(), nn.Linear(hidden, classes))
        self.fault, self.steps = fault, 0

    def forward(self, images):
        logits = super().forward(images)
        self.steps += self.fault == "counts its steps"
        if not torch.backends.cuda.matmul.allow_tf32:
            return logits
        if self.fault == "crash":
            print("an illegal memory access", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "error" or (
            self.fault == "second worker" and torch.distributed.get_rank()
        ):
            raise RuntimeError("CUDA error: no kernel image\nCompile with other flags")
        wrong = {"loss": 2 * logits, "nan": torch.nan * logits}
        wrong["gradient"] = 2 * logits - logits.detach()
        return wrong.get(self.fault, logits)


class Card:
    """Stands in for a GPU on which `auto` chooses cuda_graph, which a CPU can act out."""

    def __init__(self):
        self.steps = 0
        self.faulty = []  # the numbers of the graph's steps that turn the weights to NaN
        self.faulty_above = 1.0  # and the learning rate above which all do
        self.recorded_as = "cuda_graph"

    def settle(self, config, extent, resources, group, allowance):
        settled = SETTLE(config, extent, resources, group, allowance)
        if resources.cuda_graph is False:
            return settled
        return replace(
            settled,
            resources=settled.resources.model_copy(update={"cuda_graph": True}),
            environment=settled.environment | {"fast_paths": self.recorded_as},
        )

    def step(self, graph, *inputs):
        self.steps += 1
        if self.steps in self.faulty or Schedule(*inputs[-1]).lr > self.faulty_above:
            next(graph.learner.net.parameters()).detach().fill_(torch.nan)
        return STEP(graph, *inputs)


def with_a_card(channels, size, classes, note=""):
    """From its next run on, this process has a card. The last worker's fails in epoch 2."""
    if fast_paths.settle is SETTLE:
        card = Card()
        card.faulty = [6] if is_last_worker() else []
        fast_paths.settle = card.settle
        StepGraph._step = lambda *given: card.step(*given)
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size**2, classes))


def case(fault="", hidden=16, **resources):
    model = {"model.name": "faulty_paths:Net", "model.fault": fault, "model.hidden": hidden}
    config = make_config(model | {"data.size": 8, "train.batch_size": 8})
    return Case(config, Extent(1, 10, 100, 100), Resources(**resources))


def worker(group, folder):
    asked = case("second worker", workers=2, cuda_graph=False)
    choices = [fast_paths.choose_for(asked, group) for _ in range(2)]
    (folder / str(group.rank)).write_text(repr(choices))
