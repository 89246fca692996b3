"""Measuring how long a config takes to train, from a few steps on random pixels."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from capsweep.data.images import Images
from capsweep.data.splits import Splits
from capsweep.study.schema import Config, Resources
from capsweep.training.run import CALIBRATION_IMAGES, FINAL_CALIBRATION_IMAGES, Run
from capsweep.training.scoring import Scorer
from capsweep.training.team import Team

_WARM_UP, _REPEATS = 2, 5
_VALIDATION_BATCHES = 4


@dataclass(frozen=True)
class Extent:
    """Of a data set, all that its timing depends on."""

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


def stand_in(config: Config, extent: Extent, resources: Resources, device: torch.device) -> Run:
    """A run on random pixels, whose epoch is one worker's share of one batch."""
    share = max(
        2, min(config.train.batch_size, config.data.train_size or extent.train) // resources.workers
    )
    rng, side = np.random.default_rng(0), config.data.resize or config.data.size
    pixels = rng.integers(256, size=(_VALIDATION_BATCHES * share, extent.channels, side, side))
    images = Images(pixels.astype(np.uint8), np.arange(len(pixels)) % extent.classes)
    data = config.data.model_copy(update={"train_size": None, "refit": False, "pairs": 1})
    splits = Splits([str(n) for n in range(extent.classes)], images[:share], images)
    return Run(config.model_copy(update={"data": data}), 0, splits, Team(device), True, resources)


def stepper(run: Run, steps: int = 1) -> Callable[[], object]:
    """Takes whole steps at a learning rate of zero, so that each costs what the first does."""
    pace = run.paces(epoch=1)[0] * torch.tensor([0, 1, 1, 1], device=run.team.device)
    inputs = [*next(run.training.shuffled(run.batch_size, seed=0)), pace]
    return lambda: run.take_steps(iter([inputs] * steps))


def image_seconds(config: Config, extent: Extent, resources: Resources) -> tuple[float, float]:
    """Seconds an image, in training and in evaluation, if workers cost nothing to coordinate."""
    torch.set_num_threads(resources.cpus_per_worker)
    device = torch.device("cuda" if resources.gpus_per_worker else "cpu")
    run = stand_in(config, extent, resources, device)

    def median(action: Callable[[], object], images: int) -> float:
        times = [timed(action, device) for _ in range(_WARM_UP + _REPEATS)]
        return statistics.median(times[_WARM_UP:]) / (images * resources.workers)

    training = median(stepper(run), run.batch_size)
    return training, median(
        Scorer(run.net, run.config, run.data, run.team).validation, len(run.data.val)
    )


def run_seconds(config: Config, extent: Extent, training: float, evaluation: float) -> float:
    """A whole run without its tests, from the two results of `image_seconds`."""
    epochs, images = config.train.epochs, config.data.train_size or extent.train
    trained = images - images % min(config.train.batch_size, images)
    calibrated = (epochs - 1) * min(CALIBRATION_IMAGES, trained) + min(
        FINAL_CALIBRATION_IMAGES, trained
    )
    return epochs * trained * training + (calibrated + epochs * extent.val) * evaluation
