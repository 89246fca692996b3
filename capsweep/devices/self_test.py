"""Comparing fast paths with the plain one, in a process of their own and under a time limit."""

import math
import os
import socket
import statistics
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from capsweep.data_parallel import WorkerGroup
from capsweep.devices import cache
from capsweep.devices.processes import START_SECONDS, Child, ChildError, LostWorker, OutOfMemory
from capsweep.devices.timing import Case, step_inputs, stepper, timed, use
from capsweep.evaluation.inference import seed_torch
from capsweep.models.priors.dirichlet import log_gamma
from capsweep.training import cuda_graph
from capsweep.training.run import Run

LIMIT_SECONDS = 120.0  # for the fast paths, compiling included
_LIMIT_FACTOR = 10  # and as many times what the plain path took, for a large model
_STEPS = 4
_LEARNING_RATE = 1e-4  # at a usual rate, rounding alone soon sets two runs apart
_ROUNDS = 3
_ROUND_SECONDS = 0.2
_MOST_TIMED_STEPS = 30

Paths = tuple[str, ...]


@dataclass(frozen=True)
class PathVerdict:
    """A test's result. `problem` follows "it", as in "crashed". The times are of one step."""

    problem: str | None = None
    seconds: float | None = None
    plain_seconds: float | None = None
    holds_for: float = cache.YEAR
    follows: bool = False  # from another worker's failure

    @property
    def speedup(self) -> float:
        return self.plain_seconds / self.seconds if self.seconds and self.plain_seconds else 1.0


UNTESTED = PathVerdict("has not been tested", holds_for=0)


def self_test(case: Case, paths: Sequence[str], group: WorkerGroup) -> PathVerdict:
    """One test, in a process of its own."""
    with Tester(case, group) as tester:
        return tester.test(paths)


class Tester(AbstractContextManager["Tester"]):
    """Tests share a process until one fails, since its start costs more than a comparison.

    The workers' processes form a group of their own, so that a graph is tried with its all-reduces.
    """

    def __init__(self, case: Case, group: WorkerGroup) -> None:
        self.case = case
        self.group = group
        self._child: Child | None = None
        self._held = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._end()

    def test(self, paths: Sequence[str], seconds: float = math.inf) -> PathVerdict:
        """Every worker calls this, and gets the same verdict: `UNTESTED` after `seconds`."""
        deadline = time.monotonic() + seconds
        child = self._child or self._start()
        child.send(paths)
        verdict = _verdict(child, deadline)
        if verdict.problem:
            child.end()  # which tells the others' processes, if they wait for this one
        verdicts = self.group.gather(verdict)
        failures = [verdict for verdict in verdicts if verdict.problem]
        if not failures:
            return verdicts[0]
        self._end()
        return min(failures, key=lambda one: (one.follows, one.holds_for))

    def _start(self) -> Child:
        group = self.group
        cuda_graph.release()
        if group.device.type == "cuda":
            torch.cuda.empty_cache()
        scratch = self._held.enter_context(tempfile.TemporaryDirectory())
        meeting = _meeting(group, Path(scratch)) if group.size > 1 else None
        self._child = self._held.enter_context(Child(_compare))
        self._child.send((self.case, group.device, meeting))
        return self._child

    def _end(self) -> None:
        self._held.close()
        self._child = None


def _verdict(child: Child, deadline: float) -> PathVerdict:
    """A failure that a busy machine may have caused is tried again sooner."""

    def answer(limit: float) -> Any:
        return child.answer(max(min(limit, deadline - time.monotonic()), 0))

    plain_seconds = None
    try:
        plain_seconds = answer(START_SECONDS)
        return answer(LIMIT_SECONDS + _LIMIT_FACTOR * plain_seconds)
    except ChildError as error:
        if time.monotonic() >= deadline:
            return UNTESTED
        problem = str(error)
        holds_for = cache.HOUR if isinstance(error, OutOfMemory) else cache.DAY
        if plain_seconds is None:
            problem = f"could not be tested, as the plain path {error}"
            holds_for = cache.HOUR
        return PathVerdict(problem, holds_for=holds_for, follows=isinstance(error, LostWorker))


def _meeting(group: WorkerGroup, scratch: Path) -> dict[str, Any]:
    """How the test's processes find each other, as `join` takes it."""
    places = group.gather((socket.gethostname(), str(scratch / uuid.uuid4().hex)))
    return {
        "backend": str(dist.get_backend()),
        "rank": group.rank,
        "size": group.size,
        "name": places[0][1],
        "one_node": len({host for host, _ in places}) == 1,
    }


def _compare(orders: Iterator[Any]) -> Iterator[Any]:
    case, device, meeting = next(orders)
    group = join(device, meeting)
    torch.set_num_threads(case.resources.cpus_per_worker)
    for paths in orders:  # until it is ended, since the other workers' last exchange may need it
        started = time.perf_counter()
        comparison = Comparison(case, paths, group)
        yield time.perf_counter() - started
        problems = [problem for problem in group.gather(comparison.disagreement()) if problem]
        if problems:
            yield PathVerdict(problems[0])
        else:
            yield PathVerdict(None, *comparison.step_seconds())
        del comparison
        cuda_graph.release()


def join(device: torch.device, group: dict[str, Any] | None) -> WorkerGroup:
    """Join a torch process group. `group` has a backend, a rank, a size and a name.

    With `one_node` the name is a file's. Otherwise it is a prefix in the store at
    `$MASTER_ADDR` and `$MASTER_PORT`, through which the workers themselves met.
    """
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if group is None:
        return WorkerGroup(device)
    store: dist.Store
    if group["one_node"]:
        store = dist.FileStore(group["name"], group["size"])
    else:
        address = os.environ["MASTER_ADDR"]
        port = int(os.environ["MASTER_PORT"])
        server = dist.TCPStore(address, port, timeout=timedelta(seconds=START_SECONDS))
        store = dist.PrefixStore(group["name"], server)
    dist.init_process_group(
        group["backend"], store=store, rank=group["rank"], world_size=group["size"]
    )
    return WorkerGroup(device, group["rank"], group["size"])


@dataclass(frozen=True)
class Tolerance:
    """Relative errors. Adam turns a gradient near zero into a whole step, so updates get more."""

    loss: float
    gradient: float
    update: float


# Rounding switches a few ReLUs, so gradients differ far more than losses. With rounding simulated
# on a CPU, ResNet-20's differed most: by 0.8% in float32, and by 15% in TF32, which keeps 10 bits.
FLOAT32 = Tolerance(loss=1e-3, gradient=0.03, update=0.25)
TF32 = Tolerance(loss=3e-3, gradient=0.3, update=0.5)


@dataclass(frozen=True)
class Trace:
    """What a few steps gave, from the same weights, batches and seeds on every path."""

    loss: float
    gradients: dict[str, Tensor]
    repeats: list[float]  # the losses of one batch, again and again, without learning
    later_loss: float  # summed over the optimiser's steps
    updates: Tensor
    state: list[Tensor]  # the buffers and the optimiser's state afterwards
    python_state: list[str]  # the numbers outside tensors that those steps changed


class Comparison:
    """Making one runs the plain path alone, so an error there is no fast path's fault."""

    def __init__(self, case: Case, paths: Collection[str], group: WorkerGroup) -> None:
        self.case = case
        self.paths = paths
        self.group = group
        self.plain = case.run((), group)
        self.expected = _trace(self.plain)

    def disagreement(self) -> str | None:
        """How the fast paths differ from the plain one, as words to follow "it"."""
        self.fast = self.case.run(self.paths, self.group)
        found = _trace(self.fast)
        expected = self.expected
        problems = []
        if "cuda_graph" in self.paths and expected.python_state:
            name = expected.python_state[0]
            problems.append(f"would freeze {name}, which the model changes in Python at each step")
        samplers = []  # the modules that could draw with the Triton kernel
        for name, module in self.plain.net.named_modules():
            if getattr(module, "fused", None) is False:
                samplers.append(name)
        if self.fast.resources.triton and samplers:
            problems += _faults_of_gamma_draws(self.group.device)
            # The kernel has its own stream of random numbers, so both sides must draw from it.
            reference = self.case.run((), self.group)
            for name in samplers:
                reference.net.get_submodule(name).fused = True  # type: ignore[assignment]
            expected = _trace(reference)
        problems += _differences(found, expected, TF32 if "tf32" in self.paths else FLOAT32)
        return problems[0] if problems else None

    def step_seconds(self) -> tuple[float, float]:
        """The time of a step on the fast paths and on the plain one, which take turns."""

        def seconds(run: Run, steps: int) -> float:
            use(run.resources)
            return timed(stepper(run, steps), self.group.device) / steps

        slowest = max(self.group.gather(seconds(self.plain, 1)))
        steps = max(2, min(_MOST_TIMED_STEPS, int(_ROUND_SECONDS / slowest)))
        fast = []
        plain = []
        for _ in range(_ROUNDS):
            fast.append(seconds(self.fast, steps))
            plain.append(seconds(self.plain, steps))
        return statistics.median(fast), statistics.median(plain)


def _trace(run: Run) -> Trace:
    use(run.resources)
    device = run.group.device
    weights = dict(run.net.named_parameters())

    def loss(inputs: Sequence[list[Tensor]]) -> float:
        return float(run.take_steps(iter(inputs))[0])

    def flat() -> Tensor:
        return torch.cat([tensor.detach().flatten() for tensor in weights.values()])

    seed_torch(0, device)
    batch = step_inputs(run, seed=0)
    repeats = [loss([batch]) for _ in range(_STEPS)]
    seed_torch(1, device)  # a graph must follow the seed, and read its inputs anew
    first = loss([step_inputs(run, seed=1)])
    gradients = {name: w.grad.clone() for name, w in weights.items() if w.grad is not None}
    before = flat()
    numbers = _python_numbers(run.net)
    later = loss([step_inputs(run, 2 + n, _LEARNING_RATE / (1 + n)) for n in range(_STEPS)])
    others = {id(tensor) for tensor in weights.values()}
    state = [tensor.clone() for tensor in run.learner.tensors() if id(tensor) not in others]
    changed = [name for name, now in _python_numbers(run.net).items() if numbers.get(name) != now]
    return Trace(first, gradients, repeats, later, flat() - before, state, changed)


def _differences(found: Trace, expected: Trace, tolerance: Tolerance) -> Iterator[str]:
    """Every comparison is written so that a NaN fails it."""
    spread = max(found.repeats) - min(found.repeats)
    usual = max(expected.repeats) - min(expected.repeats)
    if usual > 1e-5 * abs(expected.loss) and spread < usual / 20:
        yield "repeats its random draws"
    for ours, theirs in ((found.loss, expected.loss), (found.later_loss, expected.later_loss)):
        if not abs(ours - theirs) <= tolerance.loss * max(abs(theirs), 0.1):
            yield f"gives a loss of {ours:.5g} where the plain path gives {theirs:.5g}"
    if found.gradients.keys() != expected.gradients.keys():
        yield "gives gradients to other weights than the plain path does"
        return
    # A gradient that is zero in theory, such as a bias's before a normalisation, is all rounding.
    floor = 1e-3 * math.hypot(*map(_norm, expected.gradients.values()))
    for name, gradient in expected.gradients.items():
        error = _error(found.gradients[name], gradient, floor)
        if not error <= tolerance.gradient:
            yield f"gives a gradient of {name} that is off by {error:.0%}"
    error = _error(found.updates, expected.updates)
    if not error <= tolerance.update:
        yield f"gives updates that are off by {error:.0%} after {_STEPS} steps of the optimiser"
    for tensor, reference in zip(found.state, expected.state, strict=True):
        if not _error(tensor, reference, max(floor, 1e-3)) <= tolerance.update:
            yield "leaves other running statistics or optimiser state than the plain path does"


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.double()))


def _error(found: Tensor, expected: Tensor, floor: float = 0) -> float:
    difference = torch.where(found == expected, 0, found.double() - expected.double())
    return _norm(difference) / max(_norm(expected), floor, 1e-30)


def _python_numbers(net: nn.Module) -> dict[str, float]:
    """The plain numbers that the model's modules hold, which a CUDA graph would freeze."""
    numbers = {}
    for name, module in net.named_modules():
        where = f" in {name}" if name else ""
        for key, value in vars(module).items():
            if isinstance(value, int | float) and not math.isnan(value):
                numbers[f"{type(module).__name__}.{key}{where}"] = value
    return numbers


def _faults_of_gamma_draws(device: torch.device, count: int = 2**16) -> Iterator[str]:
    """For x ~ Gamma(α), log x has the mean ψ(α) and the variance ψ'(α), which is dψ/dα too."""
    for alpha in torch.tensor([0.1, 1, 100], dtype=torch.float64):
        log_alpha = torch.full((count,), math.log(alpha), device=device, requires_grad=True)
        draws = log_gamma(log_alpha, fused=True)
        (slopes,) = torch.autograd.grad(draws.sum(), log_alpha)
        mean = float(alpha.digamma())
        variance = float(alpha.polygamma(1))
        for what, values, exact in (
            ("mean", draws, mean),
            ("variance", (draws - mean).square(), variance),
            ("gradient", slopes, float(alpha) * variance),
        ):
            deviation, average = map(float, torch.std_mean(values.detach().double()))
            if not abs(average - exact) <= 6 * deviation / math.sqrt(count) + 1e-4 * abs(exact):
                yield f"draws from Gamma({float(alpha):g}) with the wrong {what}"
