"""About how long one run takes and how large it is, from a few of its steps."""

import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from capsweep.data.sampling import as_count
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.devices import fast_paths
from capsweep.devices.memory import Footprint, footprint
from capsweep.devices.timing import Extent, stand_in, stepper, timed
from capsweep.errors import InputError
from capsweep.evaluation.scoring import Scorer
from capsweep.executors.worker import explain
from capsweep.models.timm_library import without_pretrained_weights
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.study.study import Variant
from capsweep.training.run import CALIBRATION_IMAGES, FINAL_CALIBRATION_IMAGES, count_params

_WARM_UP = {"cuda": 2, "cpu": 1}
_REPEATS = {"cuda": 5, "cpu": 3}  # a CPU's times leave out other programs, and so vary little
_SLOW_STEP_SECONDS = 0.15  # on a CPU, a slower step is timed on a part of its batch, and once
_SMALL_BATCH = 4
_GPU_STEPS = 10  # between waits for the device, as in an epoch
_SECONDS_A_RUN = 0.2  # see `capsweep bench`
_CONFIGS_A_SEARCH = 6
_MOST_DRAWS = 60

Pace = tuple[float, float]  # seconds an image, in training and in evaluation
# Calls a function of a config, an extent and a run's resources, where the run would train.
Measure = Callable[[Callable[..., Any], Config, Extent], Any]


def run_costs(
    variant: Variant, measure: Measure, cache: dict[str, Pace], budget: float
) -> tuple[float, Footprint]:
    """Of a few configs drawn from the space: the mean seconds, and the largest one's footprint."""
    extent = _extent(variant.first_config().data)
    try:
        configs = _drawn_by_size(variant, extent)
        seconds = _mean_seconds(configs, extent, measure, cache, budget)
        return seconds, measure(footprint, _largest(configs), extent)
    except (Exception, SystemExit) as error:  # a user's model may raise anything
        raise InputError(f"{variant.name} cannot train: {explain(error).cause}") from None


def _largest(by_size: list[Config]) -> Config:
    """The one with the most pixels in a batch and, of those, the most parameters."""
    return max(reversed(by_size), key=lambda one: one.train.batch_size * math.prod(one.data.shape))


def _mean_seconds(
    configs: list[Config], extent: Extent, measure: Measure, cache: dict[str, Pace], budget: float
) -> float:
    """Configs of one shape are timed once.

    The middle size is timed first, and then the largest and the smallest. Once `budget` seconds
    have passed, the others take the pace of the nearest in size.
    """
    deadline = time.monotonic() + budget
    paces: dict[int, Pace] = {}
    for rank in dict.fromkeys([len(configs) // 2, len(configs) - 1, *range(len(configs))]):
        config = configs[rank]
        batch = min(config.train.batch_size, config.data.train_size or extent.train)
        shape = repr((config.step_shape(), config.train.eval_samples, batch, extent))
        if shape not in cache and (not paces or time.monotonic() < deadline):
            cache[shape] = measure(image_seconds, config, extent)
        if shape in cache:
            paces[rank] = cache[shape]

    seconds = []
    for rank, config in enumerate(configs):
        distances = {known: abs(known - rank) for known in paces}
        nearest = min(distances, key=distances.__getitem__)
        seconds.append(run_seconds(config, extent, *paces[nearest]))
    return _SECONDS_A_RUN + statistics.fmean(seconds)


@without_pretrained_weights()
def _drawn_by_size(variant: Variant, extent: Extent) -> list[Config]:
    """As in the search, those above `search.max_params` are passed over."""
    if variant.search is None:
        return [variant.first_config()]
    rng = random.Random(0)
    most = variant.search.max_params or math.inf
    sizes: dict[str, int] = {}
    drawn = []
    for _ in range(_MOST_DRAWS):
        config = variant.config({key: domain.draw(rng) for key, domain in variant.space.items()})
        shape = config.step_shape()
        if shape not in sizes:
            sizes[shape] = count_params(config, extent.channels, extent.classes)
        if sizes[shape] <= most:
            drawn.append(config)
        if len(drawn) == _CONFIGS_A_SEARCH:
            break
    return sorted(drawn, key=lambda config: sizes[config.step_shape()]) or [variant.first_config()]


def _extent(settings: DataSettings) -> Extent:
    """A named set is not loaded, so that nothing is downloaded, unless it is split by attribute."""
    named = settings.named
    if named is None or settings.train_where:
        return Extent.of(load_splits(settings))
    val = as_count(settings.val_size, named.training_images)
    return Extent(named.channels, len(named.classes), named.training_images - val, val)


@without_pretrained_weights()
def image_seconds(config: Config, extent: Extent, resources: Resources) -> tuple[float, float]:
    """Seconds an image, in training and in evaluation, if workers cost nothing to coordinate."""
    torch.set_num_threads(resources.cpus_per_worker)
    device = torch.device("cuda" if resources.gpus_per_worker else "cpu")
    steps = 1
    if device.type == "cuda":
        resources = fast_paths.settle(config, extent, resources, WorkerGroup(device)).resources
        fast_paths.use(resources)
        steps = _GPU_STEPS
    else:
        config = _with_a_quick_step(config, extent, resources)
    run = stand_in(config, extent, resources, device)

    def median(action: Callable[[], object], images: int) -> float:
        times = [_unhindered(action, device)]
        is_slow = device.type == "cpu" and times[0] > _SLOW_STEP_SECONDS / 2
        warm_up = _WARM_UP[device.type]
        more = 1 if is_slow else warm_up + _REPEATS[device.type] - 1
        times += [_unhindered(action, device) for _ in range(more)]
        return statistics.median(times[warm_up:]) / (images * resources.workers)

    training = median(stepper(run, steps), steps * run.batch_size)
    return training, median(
        Scorer(run.net, run.config, run.data, run.group).validation, len(run.data.val)
    )


def _unhindered(action: Callable[[], object], device: torch.device) -> float:
    """Seconds. On a CPU they leave out the turns of other programs, which vary from step to step.

    The calling thread takes its share of every parallel operation, so its time stands for all.
    """
    if device.type != "cpu":
        return timed(action, device)
    started = time.thread_time()
    action()
    return time.thread_time() - started


def _with_a_quick_step(config: Config, extent: Extent, resources: Resources) -> Config:
    """With as much of its batch as a CPU takes in a short time, to judge by two small steps."""

    def with_batch(size: int) -> Config:
        size = min(size * resources.workers, config.train.batch_size)
        train = config.train.model_copy(update={"batch_size": size})
        return config.model_copy(update={"train": train})

    cpu = torch.device("cpu")
    seconds = []
    for size in (_SMALL_BATCH, 4 * _SMALL_BATCH):
        step = stepper(stand_in(with_batch(size), extent, resources, cpu))
        seconds.append(min(_unhindered(step, cpu) for _ in range(2)))
        if seconds[-1] > _SLOW_STEP_SECONDS / 2:
            return with_batch(size)
        whole_batch = config.train.batch_size / resources.workers
        if seconds[-1] * whole_batch / size < _SLOW_STEP_SECONDS:  # it takes no longer than this
            return config
    an_image = max(seconds[1] - seconds[0], 1e-6) / (3 * _SMALL_BATCH)
    return with_batch(size + int((_SLOW_STEP_SECONDS - seconds[1]) / an_image))


def run_seconds(config: Config, extent: Extent, training: float, evaluation: float) -> float:
    """A whole run without its tests, from the two results of `image_seconds`."""
    epochs = config.train.epochs
    images = config.data.train_size or extent.train
    trained = images - images % min(config.train.batch_size, images)
    calibrated = (epochs - 1) * min(CALIBRATION_IMAGES, trained)
    calibrated += min(FINAL_CALIBRATION_IMAGES, trained)
    return epochs * trained * training + (calibrated + epochs * extent.val) * evaluation
