"""Timing whole training steps: forward, KL, backward and Adam."""

import copy
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

from capsweep.models import build
from capsweep.models.literal import use_literal_form
from capsweep.training.timing import timed

_CLASSES, _TRAINING_IMAGES = 10, 50_000


@dataclass(frozen=True)
class Workload:
    """The model and batch that every form is timed on."""

    widths: Sequence[int] = (64, 8, 16, 16)
    batch: int = 128
    size: int = 32
    channels: int = 3


@dataclass(frozen=True)
class Timing:
    """Seconds a step."""

    median: float
    fastest: float
    slowest: float


def time_forms(workload: Workload, device: torch.device, rounds: int) -> dict[str, Timing]:
    """The forms take turns, after a warm-up, so that a busy moment hits them alike."""
    shape = {"channels": workload.channels, "size": workload.size, "classes": _CLASSES}
    net = build("uncertain", **shape, widths=list(workload.widths)).to(device)
    forms = {"vote-free": net, "literal": use_literal_form(copy.deepcopy(net))}
    steps = {name: _step_of(form, workload, device) for name, form in forms.items()}
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + rounds):
        for name, step in steps.items():
            seconds[name].append(timed(step, device))
    return {
        name: Timing(statistics.median(times), min(times), max(times))
        for name, (_, *times) in seconds.items()
    }


def _step_of(net: nn.Module, workload: Workload, device: torch.device) -> Callable[[], None]:
    images = torch.rand(workload.batch, workload.channels, workload.size, workload.size).to(device)
    labels = torch.randint(_CLASSES, (workload.batch,)).to(device)
    optimiser = torch.optim.Adam(net.parameters(), fused=True)

    def step() -> None:
        optimiser.zero_grad()
        kl = net.kl()  # type: ignore[operator]
        (F.cross_entropy(net(images), labels) + kl / _TRAINING_IMAGES).backward()
        optimiser.step()

    return step
