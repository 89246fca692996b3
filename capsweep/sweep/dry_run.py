"""`--dry-run`: which runs a study keeps and trains, and their time, size and memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from capsweep.executors.machine import local_slots, settle_here, slow_here
from capsweep.formatting import TextTable, duration, listed
from capsweep.messages import say
from capsweep.planning.plan import Remaining
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.study.study import Study, Variant
from capsweep.sweep.forecast import Forecast, forecast
from capsweep.sweep.request import Request

if TYPE_CHECKING:
    from capsweep.devices.memory import Footprint
    from capsweep.devices.timing import Extent
    from capsweep.sweep.run_time import Measure, Pace

_TIMING_SECONDS = 20  # for all rows; after its share, a row's other configs go by a similar one
_START_UP_SECONDS = 20  # Ray, MLflow, and the workers' imports
_TRAINER_START_UP_SECONDS = 30  # on top of that, for runs with several workers


@dataclass(frozen=True)
class _Estimate:
    variant: str
    runs: int
    run_seconds: float
    alone_seconds: float  # if the variant had every slot to itself, stage after stage
    footprint: "Footprint"


@dataclass(frozen=True)
class DryRun:
    """What `--dry-run` prints for one study, and its totals."""

    text: str
    runs: int
    seconds: float
    gpu_seconds: float


def dry_run(request: Request) -> DryRun:
    """Writes nothing. Runs that are kept or reused cost no time."""
    study = request.study
    forecasts, news = forecast(request)
    training = [variant for variant in study.variants if forecasts[variant.name].trains]
    if training:  # only timing a step needs torch
        from capsweep.sweep.run_time import run_costs
    timing_seconds = _TIMING_SECONDS / max(1, len(training))

    estimates = []
    at_once = []
    seconds = gpu_seconds = 0.0
    for asked in dict.fromkeys(variant.resources for variant in study.variants):
        group = []
        paces: dict[str, Pace] = {}
        with _machines(request, asked) as (resources, slots, measure):
            for variant in training:
                if variant.resources == asked:
                    costs = run_costs(variant, measure, paces, timing_seconds)
                    remaining = forecasts[variant.name].remaining
                    group.append(_estimate(variant, remaining, slots, *costs))
        work = sum(estimate.runs * estimate.run_seconds for estimate in group)
        seconds += _wall_seconds(group, work, slots, resources)
        gpu_seconds += work * resources.workers * (resources.gpus_per_worker or 0)
        at_once.append(f"{slots} at a time on {'GPUs' if resources.gpus_per_worker else 'CPUs'}")
        estimates += group

    warning = slow_here(training) if request.address is None else None
    if warning:
        say(warning)
    runs = sum(estimate.runs for estimate in estimates)
    lines = [
        *(f"{line}." for line in news),
        _table(estimates, forecasts).text(),
        *_lines_on_budgets(study),
        f"Runs: {runs}, {' and '.join(dict.fromkeys(at_once))}",
        f"Time: about {duration(seconds)}",
        f"GPU-hours: {gpu_seconds / 3600:.3g}",
        *_caveats(study, forecasts),
    ]
    return DryRun("\n".join(lines) + "\n", runs, seconds, gpu_seconds)


def _estimate(
    variant: Variant, remaining: Remaining, slots: int, each: float, footprint: "Footprint"
) -> _Estimate:
    seeds = len(variant.search.trial_seeds) if variant.search else 1
    trials = remaining.trials + math.ceil(round(remaining.budget / seeds, 6))
    if variant.search and variant.search.max_hours:
        trials = min(trials, slots * math.ceil(3600 * variant.search.max_hours / (seeds * each)))
    waves = seeds * math.ceil(trials / slots)
    waves += math.ceil(remaining.finalist_runs / slots)
    waves += math.ceil(remaining.final_runs / slots)
    runs = trials * seeds + remaining.finalist_runs + remaining.final_runs
    return _Estimate(variant.name, runs, each, waves * each, footprint)


def _lines_on_budgets(study: Study) -> Iterator[str]:
    rows_by_budget: dict[float, list[str]] = {}
    for variant in study.variants:
        if variant.search and variant.search.whole_runs:
            rows_by_budget.setdefault(variant.search.whole_runs, []).append(variant.name)
    for budget, names in rows_by_budget.items():
        rows = listed(names) if len(names) == 1 else f"each of {listed(names)}"
        yield f"Search budget: {budget:g} whole runs' worth of training for {rows}"


def _wall_seconds(group: list[_Estimate], work: float, slots: int, resources: Resources) -> float:
    if not work:
        return 0
    runs = sum(estimate.runs for estimate in group)
    shared = math.ceil(runs / slots) * work / runs
    seconds = _START_UP_SECONDS + max(shared, *(estimate.alone_seconds for estimate in group))
    if resources.workers > 1:
        seconds += _TRAINER_START_UP_SECONDS
    return seconds


def _caveats(study: Study, forecasts: dict[str, Forecast]) -> Iterator[str]:
    searches = [variant.search for variant in study.variants if variant.search]
    searching = [one for one in forecasts.values() if one.remaining.trials or one.remaining.budget]
    if any(one.trains for one in forecasts.values()):
        yield "Memory counts a worker's tensors in a step. Allow half as much again, and the data."
    if searching:
        yield "A search's parameters and memory are those of the largest of a few configs."
    if any(one.has_stored_runs for one in searching):
        yield "Fewer are trained if a winner stays, or a trial meets a stored run."
    pruning = [search for search in searches if search.pruner != "none" or search.max_hours]
    if any(search.whole_runs is None for search in pruning):
        yield "Trials are counted at full length; pruning will shorten them."
    if any(search.whole_runs for search in pruning):
        yield "A budget is counted in whole runs; the search spreads it over more, shorter ones."
    if any(variant.resources.workers > 1 for variant in study.variants):
        yield "The time that the workers of a run spend talking is not counted."


def _table(estimates: list[_Estimate], forecasts: dict[str, Forecast]) -> TextTable:
    """Rows that the study has dropped come last."""
    has_stored_runs = any(one.has_stored_runs for one in forecasts.values())
    work = {}
    for estimate in estimates:
        params, memory = estimate.footprint
        times = [str(estimate.runs), duration(estimate.run_seconds)]
        work[estimate.variant] = [*times, f"{params:,}", _in_bytes(memory)]
    rows = []
    for name, one in forecasts.items():
        stored = [str(one.kept), str(one.reused), str(one.superseded)] if has_stored_runs else []
        rows.append([name, *stored, *work.get(name, ["0", "-", "-", "-"])])
    runs = ["kept", "reused", "superseded", "to train"] if has_stored_runs else ["runs"]
    return TextTable(["variant", *runs, "a run", "parameters", "memory"], rows)


def _in_bytes(memory: int) -> str:
    return f"{math.ceil(memory / 1e6)} MB" if memory < 1e9 else f"{memory / 1e9:.1f} GB"


def _call_here(
    function: Callable[..., Any], config: Config, extent: "Extent", resources: Resources
) -> Any:
    return function(config, extent, resources)


@contextmanager
def _machines(request: Request, asked: Resources) -> Iterator[tuple[Resources, int, "Measure"]]:
    """A run's resources, how many runs fit at once, and a way to measure where they would train."""
    if request.address is None:
        if request.debug:
            asked = asked.model_copy(update={"workers": 1, "parallel_runs": 1})
        resources = settle_here(asked)
        yield resources, local_slots(resources), partial(_call_here, resources=resources)
        return
    from capsweep.executors.ray.capacity import Capacity
    from capsweep.executors.ray.nodes import GpuNodes
    from capsweep.executors.ray.session import ray_session
    from capsweep.executors.ray.workplace import Workplace

    with ray_session(request.address, request.study.own_sources()):
        workplace = Workplace.of_the_driver(request.study.own_sources())
        gpu_nodes = GpuNodes()
        slots = 0
        while not slots:
            capacity = Capacity(asked, joined=True, gpu_nodes=gpu_nodes)
            slots = capacity.wait_for_slots()
        yield (
            capacity.resources,
            slots,
            partial(capacity.call, workplace, resources=capacity.resources),
        )
