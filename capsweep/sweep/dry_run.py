"""`--dry-run`: how many runs a study needs, and about how long they will take."""

import math
import random
import statistics
from collections import Counter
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
from capsweep.formatting import TextTable, count, duration, say
from capsweep.records.manifest import Manifest
from capsweep.study.schema import Config, Resources
from capsweep.study.study import Variant
from capsweep.sweep.data_checks import initial_digests
from capsweep.sweep.driver import load_data
from capsweep.sweep.machine import local_slots, settle_here
from capsweep.sweep.request import Request
from capsweep.sweep.worker import explain
from capsweep.training.run import CALIBRATION_IMAGES, FINAL_CALIBRATION_IMAGES

_WARM_UP, _REPEATS = 2, 5
_GPU_STEPS = 10  # between waits for the device, as in an epoch

_START_UP_SECONDS = 20  # Ray, MLflow, and the workers' imports
_TRAINER_START_UP_SECONDS = 30  # on top of that, for runs with several workers
_SECONDS_A_RUN = 0.2  # see `capsweep bench`
_CONFIGS_A_SEARCH = 6

_Timer = Callable[[Config, Extent], tuple[float, float]]


@dataclass(frozen=True)
class _Estimate:
    variant: str
    runs: int
    run_seconds: float
    alone_seconds: float  # if the variant had every slot to itself, stage after stage


def dry_run_text(request: Request) -> str:
    """Writes no results. Runs that the folder already has are left out."""
    study, folder = request.study, request.folder
    ended: Counter[tuple[str, str]] = Counter()
    if not request.fresh and folder.exists():
        if not folder.has_lost_its_manifest():
            folder.check_fits(Manifest.of(study, load_data(study, say, folder), initial_digests))
        ended.update((r.variant, r.stage) for r in folder.records() if r.status != "running")
    estimates, seconds, gpu_seconds, at_once = [], 0.0, 0.0, []
    for asked in dict.fromkeys(variant.resources for variant in study.variants):
        with _machines(request, asked) as (resources, slots, timer):
            cache: dict[str, tuple[float, float]] = {}
            group = [
                _estimate(variant, ended, slots, _run_seconds(variant, timer, cache))
                for variant in study.variants
                if variant.resources == asked
            ]
        if work := sum(estimate.runs * estimate.run_seconds for estimate in group):
            runs = sum(estimate.runs for estimate in group)
            shared = math.ceil(runs / slots) * work / runs
            seconds += max(shared, *(estimate.alone_seconds for estimate in group))
            seconds += _START_UP_SECONDS + _TRAINER_START_UP_SECONDS * (resources.workers > 1)
        gpu_seconds += work * resources.workers * (resources.gpus_per_worker or 0)
        at_once.append(f"{slots} at a time on {'GPUs' if resources.gpus_per_worker else 'CPUs'}")
        estimates += group

    rows = [[e.variant, str(e.runs), duration(e.run_seconds)] for e in estimates]
    lines = [
        TextTable(["variant", "runs", "a run"], rows).text(),
        f"Runs: {sum(e.runs for e in estimates)}, {' and '.join(dict.fromkeys(at_once))}",
        f"Time: about {duration(seconds)}",
        f"GPU-hours: {gpu_seconds / 3600:.3g}",
    ]
    if ended:
        lines.append(f"That leaves out the {count(ended.total(), 'run')} in {folder.path}.")
    if any(v.search and (v.search.pruner != "none" or v.search.max_hours) for v in study.variants):
        lines.append("Trials are counted at full length; pruning will shorten them.")
    if any(variant.resources.workers > 1 for variant in study.variants):
        lines.append("The time that the workers of a run spend talking is not counted.")
    return "\n".join(lines) + "\n"


@contextmanager
def _machines(request: Request, asked: Resources) -> Iterator[tuple[Resources, int, _Timer]]:
    """A run's resources, how many runs fit at once, and a timer that works where they would."""
    if request.address is None:
        if request.debug:
            asked = asked.model_copy(update={"workers": 1, "parallel_runs": 1})
        resources = settle_here(asked, say)
        yield resources, local_slots(resources), partial(image_seconds, resources=resources)
        return
    from capsweep.sweep.ray.capacity import Capacity
    from capsweep.sweep.ray.nodes import GpuNodes
    from capsweep.sweep.ray.session import ray_session

    with ray_session(request.address, request.study.own_sources()):
        gpu_nodes, slots = GpuNodes(), 0
        while not slots:
            capacity = Capacity(asked, joined=True, say=say, gpu_nodes=gpu_nodes)
            slots = capacity.wait_for_slots()
        yield (
            capacity.resources,
            slots,
            partial(capacity.call, image_seconds, resources=capacity.resources),
        )


def _run_seconds(variant: Variant, timer: _Timer, cache: dict[str, tuple[float, float]]) -> float:
    """The mean over a few configs drawn from the space. Configs of one shape are timed once."""
    rng, seconds, extent = random.Random(0), [], _extent(variant.first_config().data)
    for _ in range(_CONFIGS_A_SEARCH if variant.space else 1):
        config = variant.config({key: domain.draw(rng) for key, domain in variant.space.items()})
        batch = min(config.train.batch_size, config.data.train_size or extent.train)
        shape = repr((config.step_shape(), config.train.eval_samples, batch, extent))
        if shape not in cache:
            try:
                cache[shape] = timer(config, extent)
            except (Exception, SystemExit) as error:  # a user's model may raise anything
                raise InputError(f"{variant.name} cannot train: {explain(error).cause}") from None
        seconds.append(run_seconds(config, extent, *cache[shape]) + _SECONDS_A_RUN)
    return fmean(seconds)


def _extent(settings: DataSettings) -> Extent:
    """A named set is not loaded, so that nothing is downloaded, unless it is split by attribute."""
    if (named := settings.named) is None or settings.train_where:
        return Extent.of(load_splits(settings))
    val = as_count(settings.val_size, named.training_images)
    return Extent(named.channels, len(named.classes), named.training_images - val, val)


def _estimate(
    variant: Variant, ended: Counter[tuple[str, str]], slots: int, each: float
) -> _Estimate:
    seeds = len(variant.search.trial_seeds) if variant.search else 1
    searching = max(0, variant.most_runs - len(variant.seeds) - ended[variant.name, "search"])
    finalists = min(searching, variant.most_runs - len(variant.seeds) - variant.trials * seeds)
    trials = math.ceil((searching - finalists) / seeds)
    if variant.search and variant.search.max_hours:
        trials = min(trials, slots * math.ceil(3600 * variant.search.max_hours / (seeds * each)))
    finals = len(variant.seeds) - (0 if searching else ended[variant.name, "final"])
    finals = max(finals, 0)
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
    run = stand_in(config, extent, resources, device)

    def median(action: Callable[[], object], images: int) -> float:
        times = [timed(action, device) for _ in range(_WARM_UP + _REPEATS)]
        return statistics.median(times[_WARM_UP:]) / (images * resources.workers)

    training = median(stepper(run, steps), steps * run.batch_size)
    return training, median(
        Scorer(run.net, run.config, run.data, run.group).validation, len(run.data.val)
    )


def run_seconds(config: Config, extent: Extent, training: float, evaluation: float) -> float:
    """A whole run without its tests, from the two results of `image_seconds`."""
    epochs, images = config.train.epochs, config.data.train_size or extent.train
    trained = images - images % min(config.train.batch_size, images)
    calibrated = (epochs - 1) * min(CALIBRATION_IMAGES, trained) + min(
        FINAL_CALIBRATION_IMAGES, trained
    )
    return epochs * trained * training + (calibrated + epochs * extent.val) * evaluation
