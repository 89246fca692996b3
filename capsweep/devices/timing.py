"""A config's training step on random pixels: its fast paths, time and memory."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsweep.data.images import Images
from capsweep.data.splits import Splits
from capsweep.data_parallel import WorkerGroup
from capsweep.devices.paths import with_paths
from capsweep.study.configs import own_code_digest
from capsweep.study.own_functions import own_functions
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.training.run import Run
from capsweep.training.schedules import Schedule

_VALIDATION_BATCHES = 4


@dataclass(frozen=True)
class Extent:
    """The sizes of a data set, which are all that the time of training on it depends on."""

    channels: int
    classes: int
    train: int
    val: int

    @classmethod
    def of(cls, data: Splits) -> "Extent":
        return cls(data.channels, len(data.classes), len(data.train), len(data.val))


def timed(action: Callable[[], object], device: torch.device) -> float:
    """Seconds, including whatever `action` leaves queued on a GPU."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda device: None
    wait(device)
    started = time.perf_counter()
    action()
    wait(device)
    return time.perf_counter() - started


def stand_in(
    config: Config,
    extent: Extent,
    resources: Resources,
    device: torch.device,
    group: WorkerGroup | None = None,
) -> Run:
    """A run on random pixels, whose epoch is one batch; without a group, one worker's share."""
    group = group or WorkerGroup(device)
    batch = min(config.train.batch_size, config.data.train_size or extent.train)
    share = max(2, batch * group.size // max(resources.workers, group.size))
    rng = np.random.default_rng(0)
    image = (extent.channels, *config.data.resized_shape)
    pixels = rng.integers(256, size=(_VALIDATION_BATCHES * share, *image))
    images = Images(pixels.astype(np.uint8), np.arange(len(pixels)) % extent.classes)
    data = config.data.model_copy(update={"train_size": None, "refit": False, "pairs": 1})
    splits = Splits([str(n) for n in range(extent.classes)], images[:share], images)
    return Run(config.model_copy(update={"data": data}), 0, splits, group, True, resources)


def step_inputs(run: Run, seed: int = 0, learning_rate: float = 0) -> list[torch.Tensor]:
    """What `Run.take_steps` needs for one step."""
    row = run.schedule(epoch=1)[0].clone()
    Schedule(*row).lr.fill_(learning_rate)
    return [*next(run.training.shuffled(run.batch_size, seed=seed)), row]


def stepper(run: Run, steps: int = 1) -> Callable[[], object]:
    """Takes whole steps at a learning rate of zero, so that each costs what the first does."""
    inputs = step_inputs(run)
    return lambda: run.take_steps(iter([inputs] * steps))


def peak_bytes(
    action: Callable[[], object], device: torch.device, reserved: bool = False
) -> int | None:
    """The most memory that `action` adds. On a CPU it is resident memory, which only Linux tells.

    On a GPU it is that of live tensors or, if `reserved`, all that torch takes from the card.
    """
    gc.collect()
    if device.type == "cuda" and reserved:
        torch.cuda.init()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        action()
        return torch.cuda.max_memory_reserved(device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        action()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident("VmRSS")
    except (OSError, AttributeError, TypeError):
        return None
    action()
    return _resident("VmHWM") - before


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def use(resources: Resources) -> None:
    """Set the flags of this process. torch's default leaves TF32 on for cuDNN's convolutions."""
    torch.backends.cuda.matmul.allow_tf32 = bool(resources.tf32)
    torch.backends.cudnn.allow_tf32 = bool(resources.tf32)


@dataclass(frozen=True)
class Case:
    """A config's training step, on random pixels."""

    config: Config
    extent: Extent
    resources: Resources

    def run(self, paths: Collection[str], group: WorkerGroup) -> Run:
        resources = with_paths(self.resources, paths)
        return stand_in(self.config, self.extent, resources, group.device, group)

    def family(self) -> list[Any]:
        """Equal for steps of one model on one kind of image, whatever its widths and batch."""
        model = self.config.model
        choices = {key: value for key, value in model.items() if isinstance(value, str)}
        images = [self.config.data.size, self.extent.channels, self.extent.classes]
        code = [own.sources.digest for own in own_functions(self.config).values()]
        return [choices, own_code_digest(self.config), images, self.resources.workers, *code]

    def shape(self) -> list[Any]:
        """Equal for steps that differ in real numbers alone, such as a rate of dropout."""
        config = self.config
        batch = min(config.train.batch_size, config.data.train_size or self.extent.train)
        rounded = {
            "data": config.data.model_copy(update=_zero_or_one(dict(config.data))),
            "model": config.model | _zero_or_one(config.model),
            "train": config.train.model_copy(update=_zero_or_one(dict(config.train))),
            "arguments": config.arguments | _zero_or_one(config.arguments),
        }
        return [*self.family(), config.model_copy(update=rounded).step_shape(), batch]


def _zero_or_one(settings: dict[str, Any]) -> dict[str, float]:
    return {key: float(bool(value)) for key, value in settings.items() if isinstance(value, float)}
