"""Timing whole training steps, and how long their multiply-adds alone would take."""

import math
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import torch

from capsweep.devices.timing import Extent, peak_bytes, stand_in, stepper, timed, use
from capsweep.formatting import one_line
from capsweep.messages import say
from capsweep.models.geometry import ImageShape
from capsweep.models.settings import UncertainSettings
from capsweep.models.votes import Form
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.training.run import Run

OURS = "vote-free"
LITERAL = "literal"
COMPILED = "literal, compiled"
_CLASSES = 10
_GPU_STEPS = 10  # between waits for the device, as in an epoch
_EVERY_AUGMENTATION = {
    "data.brightness": 0.2,
    "data.contrast": 0.2,
    "data.scale": 0.2,
    "data.shear": 0.2,
    "data.flip": True,
    "data.train_rotation": 15,
    "data.standardise": "after_crop",
    "train.mixup": 0.2,
}


@dataclass(frozen=True)
class Workload:
    """The model and batch that every form is timed on."""

    widths: Sequence[int] = (64, 8, 16, 16)
    batch: int = 128
    size: int = 32
    channels: int = 3

    def config(
        self, model: str = "uncertain", shared: bool = False, augmented: bool = False
    ) -> Config:
        settings: dict[str, Any] = {
            "data.size": self.size,
            "data.shift": 2,
            "train.batch_size": self.batch,
            "model.name": model,
            "model.widths": list(self.widths),
            "model.share_connections": shared,
        }
        if augmented:
            settings |= _EVERY_AUGMENTATION
        return make_config(settings)

    @property
    def extent(self) -> Extent:
        return Extent(self.channels, _CLASSES, self.batch, self.batch)


@dataclass(frozen=True)
class Contender:
    """One way of taking a step."""

    model: str = "uncertain"
    form: Form = "auto"
    compiled: bool = False
    graphed: bool = False
    tf32: bool = False
    workload: Workload | None = None  # in place of the common one
    shared: bool = False  # `model.share_connections`
    kernels: bool = True  # those in C
    augmented: bool = False  # in every way, and not only by shifts

    def run(self, workload: Workload, device: torch.device) -> Run:
        work = self.workload or workload
        resources = Resources(cuda_graph=self.graphed, triton=False, tf32=self.tf32)
        config = work.config(self.model, self.shared, self.augmented)
        run = stand_in(config, work.extent, resources, device)
        net: Any = run.net
        net.use_form(self.form)
        if self.compiled:
            run.learner.net = torch.compile(net, dynamic=False)  # type: ignore[assignment]
        return run


@dataclass(frozen=True)
class Timing:
    """Seconds a step, and the most memory that a step adds, where that can be measured."""

    median: float
    fastest: float
    slowest: float
    peak_bytes: int | None = None


def forms(device: torch.device, compiled: bool) -> dict[str, Contender]:
    """`vote-free` is the plain path, which on a CPU has the C kernel."""
    on_gpu = device.type == "cuda"
    found = {OURS: Contender()}
    if on_gpu:
        found[f"{OURS}, cuda_graph"] = Contender(graphed=True)
        found[f"{OURS}, cuda_graph, tf32"] = Contender(graphed=True, tf32=True)
        found[f"{OURS}, cuda_graph, triton"] = Contender(form="triton", graphed=True)
        found[f"{OURS}, all three"] = Contender(form="triton", graphed=True, tf32=True)
    else:
        found[f"{OURS}, no kernel"] = Contender(kernels=False)
    found[LITERAL] = Contender(form="literal")
    if compiled:
        found[COMPILED] = Contender(form="literal", compiled=True, graphed=on_gpu)
    return found


def time_steps(
    contenders: Mapping[str, Contender], workload: Workload, device: torch.device, rounds: int
) -> dict[str, Timing]:
    """Time each contender. They take turns, after a warm-up, so a busy moment hits them alike.

    One that cannot run here, for want of a compiler or of memory, is named and left out.
    """
    count = _GPU_STEPS if device.type == "cuda" else 1
    steps: dict[str, Callable[[], object]] = {}
    peaks = {}
    for name, contender in contenders.items():
        try:
            step = _stepper(contender, workload, device, count)
            step()
            eager = step
            if contender.graphed:  # a graph's memory is set aside when it is captured
                eager = _stepper(replace(contender, graphed=False), workload, device, 1)
            peaks[name] = peak_bytes(eager, device)
            steps[name] = step
        except Exception as error:  # compilers and drivers fail in ways of their own
            if name in (OURS, LITERAL):
                raise
            say(f"Left out {name}: {one_line(error, 200)}")
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            seconds[name].append(timed(step, device) / count)
    timings = {}
    for name, times in seconds.items():
        timings[name] = Timing(statistics.median(times), min(times), max(times), peaks[name])
    return timings


def _stepper(
    contender: Contender, workload: Workload, device: torch.device, count: int
) -> Callable[[], object]:
    """TF32 and the kernels are flags of the process, so each contender sets them for its turn."""
    run = contender.run(workload, device)
    take = stepper(run, count)
    variables = {} if contender.kernels else {"CAPSWEEP_KERNEL": "off"}

    def turn() -> object:
        use(run.resources)
        try:
            with patch.dict(os.environ, variables):
                return take()
        finally:
            use(Resources(tf32=False))

    return turn


# For a vote's 16 entries, forwards and backwards: 4 each to make it, twice, 3 to sum it, 4 to
# score it and 8 for its gradients. As matrix products the same sums take 3 × 224.
_FOR_A_VOTE = 16 * 23


def votes(workload: Workload) -> int:
    """The number of votes in a batch."""
    shape = ImageShape(channels=workload.channels, size=workload.size, classes=_CLASSES)
    layers = UncertainSettings(widths=list(workload.widths)).layer_shapes(shape)
    per_image = 0
    for layer in layers:
        per_image += layer.positions * layer.window.area * layer.parts * layer.parents
    return workload.batch * per_image


def step_flops(workload: Workload) -> int:
    settings = UncertainSettings(widths=list(workload.widths))
    features, types = workload.widths[:2]
    stem, _ = settings.windows()[0]
    convolution = 2 * features * workload.channels * stem.kernel**2  # images need no gradient
    primary = 3 * features * types * (1 + settings.pose_size**2)
    positions = workload.batch * math.prod(stem.positions((workload.size, workload.size)))
    return 2 * (positions * (convolution + primary) + _FOR_A_VOTE * votes(workload))


def flops_a_second(device: torch.device) -> float:
    """The best of several float32 products of square matrices."""
    side = 8192 if device.type == "cuda" else 1536
    left, right, out = torch.rand(3, side, side, device=device)
    fastest = min(timed(lambda: torch.mm(left, right, out=out), device) for _ in range(8))
    return 2 * side**3 / fastest
