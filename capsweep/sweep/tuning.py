"""Carrying out a plan with Ray Tune: each task is a Tune trial."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import ray
from ray import tune
from ray.tune.error import TuneError

from capsweep.data.splits import Splits
from capsweep.models.sources import Sources
from capsweep.sweep.bulk import for_shipping, start_courier
from capsweep.sweep.capacity import Capacity, bundle
from capsweep.sweep.gpu_nodes import GpuNodes
from capsweep.sweep.plan import Plan
from capsweep.sweep.scheduler import PlanSearcher, Scheduler
from capsweep.sweep.trainable import RunTrainable, Supplies


def run_with_tune(
    plan: Plan, data: Mapping[str, Splits], sources: list[Sources], joined: bool
) -> None:
    """Returns when the plan is finished."""
    module_roots = sorted({str(own.root) for own in sources})
    shipped = {key: for_shipping(splits) for key, splits in data.items()}
    stored = {key: ray.put(splits) for key, splits in shipped.items()}
    here = ray.get_runtime_context().get_node_id()
    supplies = Supplies(stored, module_roots, start_courier(shipped), str(Path.cwd()), here)
    gpu_nodes = GpuNodes()
    while not plan.finished:  # again whenever a new node changes where runs belong
        capacity = Capacity(plan.resources, joined, plan.say_once, gpu_nodes)
        if not capacity.wait_for_slots(plan.waiting):
            continue
        if capacity.resources.gpus_per_worker:
            capacity.pack(plan.candidates(), plan.waiting())
        _tune(plan, capacity, replace(supplies, selector=capacity.selector))


def _tune(plan: Plan, capacity: Capacity, supplies: Supplies) -> None:
    if plan.resources.workers == 1:
        selectors = [capacity.selector] if capacity.selector else None
        needs = tune.PlacementGroupFactory(
            [bundle(capacity.resources)], bundle_label_selector=selectors
        )
    else:  # such a trial only directs its workers, and must not take what they need
        needs = tune.PlacementGroupFactory([{"memory": 2.0**20}])
    trainable = tune.with_parameters(RunTrainable, supplies=supplies)
    scheduler = Scheduler(plan, capacity)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        tuner = tune.Tuner(
            tune.with_resources(trainable, needs),
            tune_config=tune.TuneConfig(
                search_alg=PlanSearcher(scheduler),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=Path(storage).name,
                storage_path=storage,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except TuneError as error:
            raise _unwrapped(error) from None
        finally:
            capacity.withdraw()


def _unwrapped(error: BaseException) -> BaseException:
    """Tune wraps what the plan raises, such as a full disk's error, which callers must see."""
    while isinstance(error, TuneError) and error.__context__ is not None:
        error = error.__context__
    return error
