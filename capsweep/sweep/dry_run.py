"""`--dry-run`: which runs a study keeps and trains, and about how long they will take."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch

from capsweep.data.sampling import as_count
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.devices import fast_paths
from capsweep.devices.timing import Extent, stand_in, stepper, timed
from capsweep.errors import InputError
from capsweep.evaluation.scoring import Scorer
from capsweep.executors.machine import local_slots, settle_here, slow_here
from capsweep.executors.worker import explain
from capsweep.formatting import TextTable, duration
from capsweep.messages import say
from capsweep.study.schema import Config, Resources
from capsweep.study.study import Variant
from capsweep.sweep.forecast import Forecast, forecast
from capsweep.sweep.request import Request
from capsweep.training.run import CALIBRATION_IMAGES, FINAL_CALIBRATION_IMAGES, count_params

_WARM_UP, _REPEATS = 2, 5
_SLOW_STEP_SECONDS = 0.15  # on a CPU, a slower step is timed on a part of its batch, and once
_SMALL_BATCH = 4
_TIMING_SECONDS = 20  # for all rows; after its share, a row's other configs go by a similar one
_GPU_STEPS = 10  # between waits for the device, as in an epoch

_START_UP_SECONDS = 20  # Ray, MLflow, and the workers' imports
_TRAINER_START_UP_SECONDS = 30  # on top of that, for runs with several workers
_SECONDS_A_RUN = 0.2  # see `capsweep bench`
_CONFIGS_A_SEARCH, _MOST_DRAWS = 6, 60

_Timer = Callable[[Config, Extent], tuple[float, float]]


@dataclass(frozen=True)
class _Estimate:
    variant: str
    runs: int
    run_seconds: float
    alone_seconds: float  # if the variant had every slot to itself, stage after stage


def dry_run_text(request: Request) -> str:
    """Writes nothing. Runs that are kept or reused cost no time."""
    study, (forecasts, changes) = request.study, forecast(request)
    estimates, seconds, gpu_seconds, at_once = [], 0.0, 0.0, []
    share = _TIMING_SECONDS / max(1, sum(one.trains for one in forecasts.values()))
    for asked in dict.fromkeys(variant.resources for variant in study.variants):
        with _machines(request, asked) as (resources, slots, timer):
            cache: dict[str, tuple[float, float]] = {}
            group = []
            for variant in (variant for variant in study.variants if variant.resources == asked):
                left = forecasts[variant.name]
                each = _run_seconds(variant, timer, cache, share) if left.trains else 0
                group.append(_estimate(variant, left, slots, each))
        if work := sum(estimate.runs * estimate.run_seconds for estimate in group):
            runs = sum(estimate.runs for estimate in group)
            shared = math.ceil(runs / slots) * work / runs
            seconds += max(shared, *(estimate.alone_seconds for estimate in group))
            seconds += _START_UP_SECONDS + _TRAINER_START_UP_SECONDS * (resources.workers > 1)
        gpu_seconds += work * resources.workers * (resources.gpus_per_worker or 0)
        at_once.append(f"{slots} at a time on {'GPUs' if resources.gpus_per_worker else 'CPUs'}")
        estimates += group

    training = [variant for variant in study.variants if forecasts[variant.name].trains]
    if request.address is None and (line := slow_here(training)):
        say(line)
    lines = [
        *(f"{line}." for line in changes),
        _table(estimates, forecasts).text(),
        f"Runs: {sum(e.runs for e in estimates)}, {' and '.join(dict.fromkeys(at_once))}",
        f"Time: about {duration(seconds)}",
        f"GPU-hours: {gpu_seconds / 3600:.3g}",
    ]
    if any(one.trials and one.has_stored_runs for one in forecasts.values()):
        lines.append("Fewer are trained if a winner stays, or a trial meets a stored run.")
    if any(v.search and (v.search.pruner != "none" or v.search.max_hours) for v in study.variants):
        lines.append("Trials are counted at full length; pruning will shorten them.")
    if any(variant.resources.workers > 1 for variant in study.variants):
        lines.append("The time that the workers of a run spend talking is not counted.")
    return "\n".join(lines) + "\n"


def _table(estimates: list[_Estimate], forecasts: dict[str, Forecast]) -> TextTable:
    """Rows that the study has dropped come last."""
    kinds = ["kept", "reused", "superseded"] * any(f.has_stored_runs for f in forecasts.values())
    work = {e.variant: [str(e.runs), duration(e.run_seconds)] for e in estimates if e.runs}
    rows = [
        [name, *(str(getattr(one, kind)) for kind in kinds), *work.get(name, ["0", "-"])]
        for name, one in forecasts.items()
    ]
    return TextTable(["variant", *kinds, "to train" if kinds else "runs", "a run"], rows)


@contextmanager
def _machines(request: Request, asked: Resources) -> Iterator[tuple[Resources, int, _Timer]]:
    """A run's resources, how many runs fit at once, and a timer that works where they would."""
    if request.address is None:
        if request.debug:
            asked = asked.model_copy(update={"workers": 1, "parallel_runs": 1})
        resources = settle_here(asked)
        yield resources, local_slots(resources), partial(image_seconds, resources=resources)
        return
    from capsweep.executors.ray.capacity import Capacity
    from capsweep.executors.ray.nodes import GpuNodes
    from capsweep.executors.ray.session import ray_session
    from capsweep.executors.ray.workplace import Workplace

    with ray_session(request.address, request.study.own_sources()):
        workplace = Workplace.of_the_driver(request.study.own_sources())
        gpu_nodes, slots = GpuNodes(), 0
        while not slots:
            capacity = Capacity(asked, joined=True, gpu_nodes=gpu_nodes)
            slots = capacity.wait_for_slots()
        yield (
            capacity.resources,
            slots,
            partial(capacity.call, workplace, image_seconds, resources=capacity.resources),
        )


def _run_seconds(
    variant: Variant, timer: _Timer, cache: dict[str, tuple[float, float]], budget: float
) -> float:
    """The mean over a few configs drawn from the space. Configs of one shape are timed once.

    The middle size is timed first, and then the largest and the smallest. Once `budget` seconds
    have passed, the others take the pace of the nearest in size.
    """
    extent, deadline = _extent(variant.first_config().data), time.monotonic() + budget
    paces: dict[int, tuple[float, float]] = {}
    try:
        configs = _drawn_by_size(variant, extent)
        for place in dict.fromkeys([len(configs) // 2, len(configs) - 1, *range(len(configs))]):
            config = configs[place]
            batch = min(config.train.batch_size, config.data.train_size or extent.train)
            shape = repr((config.step_shape(), config.train.eval_samples, batch, extent))
            if shape not in cache and (not paces or time.monotonic() < deadline):
                cache[shape] = timer(config, extent)
            if shape in cache:
                paces[place] = cache[shape]
    except (Exception, SystemExit) as error:  # a user's model may raise anything
        raise InputError(f"{variant.name} cannot train: {explain(error).cause}") from None
    nearest = (min(paces, key=lambda known: abs(known - place)) for place in range(len(configs)))
    pairs = zip(configs, nearest, strict=True)
    return _SECONDS_A_RUN + fmean(run_seconds(config, extent, *paces[n]) for config, n in pairs)


def _drawn_by_size(variant: Variant, extent: Extent) -> list[Config]:
    """As in the search, those above `search.max_params` are passed over."""
    if variant.search is None:
        return [variant.first_config()]
    rng, most = random.Random(0), variant.search.max_params or math.inf
    sizes: dict[str, int] = {}
    drawn = []
    for _ in range(_MOST_DRAWS):
        config = variant.config({key: domain.draw(rng) for key, domain in variant.space.items()})
        if (shape := config.step_shape()) not in sizes:
            sizes[shape] = count_params(config, extent.channels, extent.classes)
        if sizes[shape] <= most:
            drawn.append(config)
        if len(drawn) == _CONFIGS_A_SEARCH:
            break
    return sorted(drawn, key=lambda config: sizes[config.step_shape()]) or [variant.first_config()]


def _extent(settings: DataSettings) -> Extent:
    """A named set is not loaded, so that nothing is downloaded, unless it is split by attribute."""
    if (named := settings.named) is None or settings.train_where:
        return Extent.of(load_splits(settings))
    val = as_count(settings.val_size, named.training_images)
    return Extent(named.channels, len(named.classes), named.training_images - val, val)


def _estimate(variant: Variant, left: Forecast, slots: int, each: float) -> _Estimate:
    seeds = len(variant.search.trial_seeds) if variant.search else 1
    trials, finalists, finals = left.trials, left.finalist_runs, left.final_runs
    if trials and variant.search and variant.search.max_hours:
        trials = min(trials, slots * math.ceil(3600 * variant.search.max_hours / (seeds * each)))
    waves = seeds * math.ceil(trials / slots) + sum(
        math.ceil(n / slots) for n in (finalists, finals)
    )
    return _Estimate(variant.name, trials * seeds + finalists + finals, each, waves * each)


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
        more = 1 if is_slow else _WARM_UP + _REPEATS - 1
        times += [_unhindered(action, device) for _ in range(more)]
        return statistics.median(times[1 if is_slow else _WARM_UP :]) / (images * resources.workers)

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

    cpu, seconds = torch.device("cpu"), []
    for size in (_SMALL_BATCH, 4 * _SMALL_BATCH):
        step = stepper(stand_in(with_batch(size), extent, resources, cpu))
        seconds.append(min(_unhindered(step, cpu) for _ in range(2)))
        if seconds[-1] > _SLOW_STEP_SECONDS / 2:
            return with_batch(size)
    an_image = max(seconds[1] - seconds[0], 1e-6) / (3 * _SMALL_BATCH)
    return with_batch(size + int((_SLOW_STEP_SECONDS - seconds[1]) / an_image))


def run_seconds(config: Config, extent: Extent, training: float, evaluation: float) -> float:
    """A whole run without its tests, from the two results of `image_seconds`."""
    epochs, images = config.train.epochs, config.data.train_size or extent.train
    trained = images - images % min(config.train.batch_size, images)
    calibrated = (epochs - 1) * min(CALIBRATION_IMAGES, trained) + min(
        FINAL_CALIBRATION_IMAGES, trained
    )
    return epochs * trained * training + (calibrated + epochs * extent.val) * evaluation
