"""Which device a study's runs get, and how many the cluster can hold at once."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import ray

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.executors import machine
from capsweep.executors.ray.allocation.given import has_other_nodes
from capsweep.executors.ray.autoscaling import WHY_UNMET, Demand, largest_cluster, on_kubernetes
from capsweep.executors.ray.nodes import GpuNodes, avoiding
from capsweep.executors.ray.workplace import Workplace
from capsweep.executors.sharing.share import Share
from capsweep.executors.watchdog import watched
from capsweep.formatting import count, one_line
from capsweep.messages import say_once
from capsweep.study.resources import Resources
from capsweep.study.schema import Config

_REFRESH_SECONDS = 2.0
_WORKER_BYTES = 2**30  # roughly what a process holds once it has imported torch
_DIRECTING_BYTES = 2**31  # and all the processes that direct one run of several workers
_AUTOSCALER_WAIT_SECONDS = 1200
_FIXED_CLUSTER_WAIT_SECONDS = 20

_Result = TypeVar("_Result")


def bundle(resources: Resources) -> dict[str, float]:
    """One worker's resources, as Ray names them."""
    needs: dict[str, float] = {"CPU": resources.cpus_per_worker}
    if resources.gpus_per_worker:
        needs["GPU"] = resources.gpus_per_worker
    return needs


def _most_directed() -> int:
    """How many runs of several workers this node's memory holds the controllers of."""
    nodes = {node["NodeID"]: node for node in ray.nodes()}
    here = nodes[ray.get_runtime_context().get_node_id()]
    return max(1, int(here["Resources"].get("memory", 0) // _DIRECTING_BYTES))


def _total(nodes: Iterable[Mapping[str, float]], kind: str) -> float:
    return sum(node.get(kind, 0) for node in nodes)


def _call_as_a_worker(
    workplace: Workplace, function: Callable[..., _Result], *arguments: Any, **named: Any
) -> _Result:
    workplace.enter()
    with watched():
        return function(*arguments, **named)


class Capacity:
    """How many runs fit at once. Tune does not count the workers that Train starts, so this does.

    When a new node or a lack of memory changes where runs belong, this is `outdated`, and has no
    room. Without `gpu_nodes`, every GPU that Ray counts is taken to work.
    """

    def __init__(
        self, resources: Resources, joined: bool, gpu_nodes: GpuNodes | None = None
    ) -> None:
        self._asked = resources
        self._joined = joined
        self._where = "the cluster" if joined else "this machine"
        self._largest = largest_cluster() if joined else None
        self._gpu_nodes = gpu_nodes if resources.gpus_per_worker != 0 else None
        self._look_at_nodes(wait=True)
        self.resources = machine.settle_gpus(resources, self._gpus())
        self._avoided = sorted(self._unusable) if self.resources.gpus_per_worker else []
        self.selector = avoiding(self._avoided)
        self._most_directed = _most_directed() if joined and resources.workers > 1 else math.inf
        self._limit = min(resources.parallel_runs or math.inf, self._most_directed)
        self.slots = 0
        self.outdated = False
        self._counted = -math.inf  # when `slots` was last counted
        self.packed = 1  # the runs on a GPU, if that was measured
        self.ceiling = math.inf  # for the next capacity's `packed`
        self._empty_since: float | None = None
        self._demand = self._new_demand()
        self._explain_device()

    def has_room(self, active: int) -> bool:
        """Whether one more run fits. Raises `InputError` if none does and waiting will not help."""
        if time.monotonic() - self._counted > _REFRESH_SECONDS and not self.outdated:
            known = set(self._unusable)
            self._look_at_nodes()
            self.slots = self._count(self._nodes)
            self._counted = time.monotonic()
            self.outdated = self._is_outdated()
            if self.outdated and not self.resources.gpus_per_worker:
                say_once("GPUs have joined the cluster. Runs move to them after this epoch")
            if not self.outdated:
                if self._unusable.keys() - known:
                    self._explain_device()
                self._give_up_if_hopeless()
            if active >= self._most_directed:
                runs = count(int(self._most_directed), "run")
                say_once(f"The head's memory is enough to direct only {runs} at once")
        return active < min(self.slots, self._limit) and not self.outdated

    def ask_for_share(self, share: Share, wanted: int, held: int) -> None:
        """Tell the other studies how many runs this one could have, and has workers for."""
        total = {kind: _total(self._nodes, kind) for kind in ("CPU", "GPU")}
        workers = self.resources.workers
        needs = {kind: workers * amount for kind, amount in bundle(self.resources).items()}
        share.update(total, needs, int(min(max(wanted, held), self.slots, self._limit)), held)

    def ask_for_more(
        self, active: int, work_waits: Callable[[], int], allowed: float = math.inf
    ) -> None:
        """Ask an autoscaler to hold every run that waits; `work_waits` counts them.

        Other studies leave this one the `allowed` runs.
        """
        if not self._joined:
            return
        may_grow = len(self._largest) > len(self._nodes) if self._largest else on_kubernetes()
        slots = int(min(self.slots, allowed)) if may_grow else self.slots
        runs = 0
        if slots < self._limit and not self._no_gpu_works and not self.outdated:
            wanted = min(active + work_waits(), self._limit)
            if self._largest and all(self._largest):
                wanted = min(wanted, self._count(self._largest))
            runs = max(int(wanted) - slots, 0)
        self._demand.ask_for(runs)
        if may_grow:
            self._demand.explain(runs, len(self._nodes))

    def withdraw(self) -> None:
        self._demand.withdraw()

    def wait_for_slots(self, work_waits: Callable[[], int] = lambda: 1) -> int:
        """How many runs fit at once, as soon as one does; 0 if this becomes `outdated` first."""
        try:
            while not self.has_room(0) and not self.outdated:
                self.ask_for_more(0, work_waits)
                time.sleep(1)
        finally:
            self.withdraw()
        return 0 if self.outdated else int(min(self.slots, self._limit))

    def pack(
        self,
        workplace: Workplace,
        candidates: Sequence[tuple[Config, Splits]],
        runs: int,
        ceiling: float = math.inf,
    ) -> None:
        """Share each GPU between some of the `runs` that wait, if that is asked for or `auto`."""
        most = int(min(self._most_to_pack(runs), ceiling))
        if most < 2:
            return
        from capsweep.devices.packing import runs_to_pack
        from capsweep.devices.timing import Extent

        by_extent: dict[Extent, list[Config]] = {}
        for config, data in candidates:
            by_extent.setdefault(Extent.of(data), []).append(config)
        say_once(f"Measuring how many runs a GPU should take, up to {most}")
        try:
            packed = min(
                self.call(workplace, runs_to_pack, configs, extent, self.resources, most)
                for extent, configs in by_extent.items()
            )
        except ray.exceptions.RayError as error:
            cause = one_line(getattr(error, "cause", "its process died"), 300)
            say_once(f"GPUs are not shared, because the measurement failed: {cause}")
            return
        say_once(f"Each GPU takes {count(packed, 'run')} at once")
        self.packed = packed
        self.resources = self.resources.model_copy(update={"gpus_per_worker": 1 / packed})
        self._counted = -math.inf
        self._demand = self._new_demand()

    def share_less(self) -> None:
        """Halve the runs on a GPU after one has lacked memory: only some configs were measured."""
        self.ceiling = self.packed // 2
        self.outdated = True
        say_once(f"{self.packed} runs on a GPU ran out of memory, so fewer will share it")

    def call(
        self, workplace: Workplace, function: Callable[..., _Result], *arguments: Any, **named: Any
    ) -> _Result:
        """Call a function as a worker would: with its resources, surroundings and watchdog."""
        remote: Any = ray.remote(
            num_cpus=self.resources.cpus_per_worker,
            num_gpus=self.resources.gpus_per_worker or 0,
            label_selector=self.selector,
            max_retries=0,
        )(_call_as_a_worker)
        return ray.get(remote.remote(workplace, function, *arguments, **named))

    def _most_to_pack(self, runs: int) -> int:
        asked = self._asked
        nodes = [node for node in self._nodes if node.get("GPU")]
        if not self.resources.gpus_per_worker or asked.pack_gpus is False or asked.workers > 1:
            return 1
        by_cpus = min(node.get("CPU", 0) / node["GPU"] for node in nodes) // asked.cpus_per_worker
        if asked.pack_gpus:
            return int(min(by_cpus, self._limit))
        if asked.gpus_per_worker is not None:
            return 1
        return int(min(by_cpus, math.ceil(min(runs, self._limit) / self._gpus())))

    def _new_demand(self) -> Demand:
        return Demand([bundle(self.resources)] * self.resources.workers, self.selector)

    def _look_at_nodes(self, wait: bool = False) -> None:
        """`_nodes` gets the resources of each live node, less the GPUs that may not work."""
        checked = self._gpu_nodes
        if checked:
            checked.refresh(wait)
        self._nodes: list[dict[str, float]] = []
        self._unusable: dict[str, tuple[str, str]] = {}  # by node id: its name, and the problem
        for node in ray.nodes():
            if not node["Alive"]:
                continue
            key = node["NodeID"]
            resources = dict(node["Resources"])
            if checked and key not in checked.working:
                resources["GPU"] = 0
            self._nodes.append(resources)
            if checked and key in checked.problems:
                where = node["NodeManagerAddress"] if self._joined else self._where
                self._unusable[key] = (where, checked.problems[key])
        self._no_gpu_works = bool(checked and self._unusable and not checked.working)

    def _gpus(self) -> float:
        """The GPUs that work, or that the autoscaler can bring while none has proved useless."""
        present = _total(self._nodes, "GPU")
        if self._no_gpu_works or not self._largest:
            return present
        return max(present, _total(self._largest, "GPU"))

    def _is_outdated(self) -> bool:
        """Losing GPUs never moves a study to CPUs: it waits for them, or stops."""
        if self.resources.gpus_per_worker:
            return not self._unusable.keys() <= set(self._avoided)
        return bool(machine.settle_gpus(self._asked, self._gpus()).gpus_per_worker)

    def _explain_device(self) -> None:
        if self._asked.gpus_per_worker == 0:
            return
        if self._no_gpu_works:
            where, problem = next(iter(self._unusable.values()))
            if not self.resources.gpus_per_worker:
                say_once(machine.on_cpus(f"torch cannot use the GPU of {where}: {problem}"))
            return
        for where, problem in self._unusable.values():
            say_once(f"The GPUs of {where} are left out, as torch cannot use them: {problem}")
        if self.resources.gpus_per_worker:
            return
        gpus = self._gpus()
        if gpus:
            say_once(machine.on_cpus(machine.too_few_gpus(self.resources, gpus, self._where)))
        elif self._joined and not has_other_nodes():  # none will join a Slurm job
            say_once(
                machine.on_cpus("the cluster has no GPU now. Runs move to GPUs if some join. ")
                + "To ask for GPUs and wait for them, set resources.gpus_per_worker=1"
            )

    def _count(self, nodes: Iterable[Mapping[str, float]]) -> int:
        workers = 0
        for node in nodes:
            by_memory = max(node.get("memory", 2**60) // _WORKER_BYTES, self.resources.workers)
            fit = machine.workers_that_fit(self.resources, node.get("CPU", 0), node.get("GPU", 0))
            workers += int(min(fit, by_memory))
        return workers // self.resources.workers

    def _give_up_if_hopeless(self) -> None:
        if self.slots:
            self._empty_since = None
            return
        cpus = _total(self._nodes, "CPU")
        gpus = _total(self._nodes, "GPU")
        problem = machine.shortage(self.resources, cpus, gpus, self._where)
        if self._no_gpu_works and self.resources.gpus_per_worker:
            problem = machine.cannot_use_gpus(*next(iter(self._unusable.values())))
        patience = self._patience()
        if self._empty_since is None:
            self._empty_since = time.monotonic()
            if patience:
                say_once(f"Waiting up to {patience:g} s for nodes to join: {problem}")
        if time.monotonic() - self._empty_since >= patience:
            raise InputError(f"{problem}. {WHY_UNMET}" if self._may_grow_enough() else problem)

    def _patience(self) -> float:
        if not self._joined:
            return 0
        given = os.environ.get("CAPSWEEP_WAIT_SECONDS")
        if given:
            try:
                return float(given)
            except ValueError:
                raise InputError(f"CAPSWEEP_WAIT_SECONDS is {given!r}, not a number") from None
        return _AUTOSCALER_WAIT_SECONDS if self._may_grow_enough() else _FIXED_CLUSTER_WAIT_SECONDS

    def _may_grow_enough(self) -> bool:
        if self._largest and not all(self._largest):
            # A lab's machines do not say what they have until they join.
            return len(self._largest) > len(self._nodes)
        if not self._joined or (self._no_gpu_works and self.resources.gpus_per_worker):
            return False  # a cloud's next node would have the same fault
        return self._count(self._largest) > 0 if self._largest else on_kubernetes()
