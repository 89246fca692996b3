"""A model whose fast paths are made to fail, and a worker of a group that tests them."""

import os
import signal
import time

import torch
from torch import nn

from capsweep.devices import fast_paths
from capsweep.devices.timing import Case, Extent
from capsweep.study.configs import make_config
from capsweep.study.schema import Resources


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


def case(fault="", hidden=16, **resources):
    model = {"model.name": "faulty_paths:Net", "model.fault": fault, "model.hidden": hidden}
    config = make_config(model | {"data.size": 8, "train.batch_size": 8})
    return Case(config, Extent(1, 10, 100, 100), Resources(**resources))


def worker(group, folder):
    asked = case("second worker", workers=2, cuda_graph=False)
    choices = [fast_paths.choose_for(asked, group) for _ in range(2)]
    (folder / str(group.rank)).write_text(repr(choices))
