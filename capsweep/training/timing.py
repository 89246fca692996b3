"""Measuring how long a config takes to train, from a few steps on random pixels."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from capsweep.data.images import Images
from capsweep.data.splits import Splits
from capsweep.study.schema import Config, Resources
from capsweep.training.evaluation import evaluate
from capsweep.training.run import Run, calibration_images
from capsweep.training.team import Team

_WARM_UP, _REPEATS = 2, 5


def timed(action: Callable[[], object], device: torch.device) -> float:
    """Seconds, including whatever `action` leaves queued on a GPU."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda device: None
    wait(device)
    started = time.perf_counter()
    action()
    wait(device)
    return time.perf_counter() - started


def image_seconds(config: Config, resources: Resources) -> tuple[float, float]:
    """Seconds an image, in training and in evaluation, if workers cost nothing to coordinate."""
    torch.set_num_threads(resources.cpus_per_worker)
    device = torch.device("cuda" if resources.gpus_per_worker else "cpu")
    source, share = config.data.source, max(2, config.batch_size // resources.workers)
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(share, source.channels, config.data.size, config.data.size))
    images = Images(pixels.astype(np.uint8), rng.integers(len(source.classes), size=share))
    run = Run(config, 0, Splits(images, images, None, ""), Team(device))

    def step() -> None:
        for batch, labels in run.training.augmented(share, config.data.shift, seed=0):
            run.step(batch, labels, lr=0.0)

    def median(action: Callable[[], object]) -> float:
        times = [timed(action, device) for _ in range(_WARM_UP + _REPEATS)]
        return statistics.median(times[_WARM_UP:]) / config.batch_size

    return median(step), median(lambda: evaluate(run.net, run.validation, share))


def run_seconds(config: Config, training: float, evaluation: float) -> float:
    """A whole run, from the two results of `image_seconds`."""
    epochs = config.train.epochs
    trained = epochs * config.steps_per_epoch * config.batch_size
    calibrated = (epochs - 1) * calibration_images(config, False) + calibration_images(config, True)
    return trained * training + (calibrated + epochs * config.data.val_size) * evaluation
