"""What `auto` means for `cuda_graph`, `triton` and `tf32`: the fastest that agree on this card."""

import importlib.util
import itertools
import math
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from capsweep.data_parallel import WorkerGroup
from capsweep.devices import cache
from capsweep.devices.allowance import Allowance, Findings
from capsweep.devices.paths import auto_paths, forced_paths, with_paths
from capsweep.devices.self_test import UNTESTED, Paths, PathVerdict, Tester
from capsweep.devices.timing import Case, Extent, use
from capsweep.devices.usable import device_name, driver, slow_bfloat16
from capsweep.devices.verdicts import VerdictFinder
from capsweep.models import catalog
from capsweep.models.settings import CapsuleSettings
from capsweep.study.resources import FAST_PATHS, Resources
from capsweep.study.schema import Config

__all__ = ["Paths", "Settled", "settle", "use"]

_WORTH_IT = 1.03  # a smaller gain is within the noise of timing, and not worth other rounding
_FIRST_WITH_TF32 = 8  # compute capability: Ampere
_UNLIMITED = Allowance(seconds=math.inf)


@dataclass(frozen=True)
class Settled:
    """Resources in which no fast path is `auto` any more.

    `lines` tell the user what will be slow, and why. `environment` is for the run's record.
    """

    resources: Resources
    lines: list[str]
    environment: dict[str, str]
    findings: Findings


@dataclass(frozen=True)
class Choice:
    """The paths to use, and why each other is left out, as in "is no faster"."""

    paths: list[str]
    left_out: dict[str, str]
    findings: Findings = field(default_factory=Findings)


def settle(
    config: Config,
    extent: Extent,
    resources: Resources,
    group: WorkerGroup,
    allowance: Allowance = _UNLIMITED,
) -> Settled:
    """Decide the paths on `auto`. Every worker of the group calls this, and gets the same paths.

    A path that is set to true is used without a test. One on `auto` is left out if it has no
    verdict, and the allowance has no time for one.
    """
    on_gpu = group.device.type == "cuda"
    choice = Choice(forced_paths(resources), {})
    if on_gpu and auto_paths(resources):
        choice = choose_for(Case(config, extent, resources), group, allowance)
    environment = {"device": device_name(group.device), "fast_paths": "none"}
    if on_gpu:
        environment["fast_paths"] = ",".join(choice.paths) or "none"
        environment["version.driver"] = driver() or "unknown"
        environment["version.cuda"] = str(torch.version.cuda or torch.version.hip)
    lines = _lines_on(choice, environment["device"])
    if config.train.precision == "bfloat16":
        warning = slow_bfloat16(group.device)
        if warning:
            lines.append(warning)
    return Settled(with_paths(resources, choice.paths), lines, environment, choice.findings)


def _lines_on(choice: Choice, device: str) -> list[str]:
    lines = []
    untested = []
    for path, why in choice.left_out.items():
        if why.startswith(str(UNTESTED.problem)):
            untested.append(path)
        else:
            lines.append(f"{path} is left out on {device}: it {why}")
    if choice.findings.seconds and choice.paths:
        lines.append(f"After a self-test, runs on {device} use {' + '.join(choice.paths)}")
    if untested:
        lines.append(
            f"Left out on {device} until a self-test fits into a twentieth of the study: "
            f"{', '.join(untested)}. resources.{untested[0]}=true skips the test"
        )
    return lines


def choose_for(case: Case, group: WorkerGroup, allowance: Allowance = _UNLIMITED) -> Choice:
    """The first worker decides and keeps the verdicts. It calls on the others for each test."""
    setups = sorted(group.gather(cache.setup(group.device)), key=repr)
    spans_hosts = len(set(group.gather(socket.gethostname()))) > 1  # NCCL then uses the network
    with Tester(case, group) as tester:
        if group.rank:
            return _follow_the_first_worker(tester, group)

        def test(paths: Paths, seconds: float) -> PathVerdict:
            group.gather((paths, seconds))
            return tester.test(paths, seconds)

        finder = VerdictFinder(case, [setups, spans_hosts], allowance, test)
        ruled_out = unsuited(case.config, group.device)
        choice = choose(case.resources, ruled_out, finder.known)
        if finder.findings().lacking:
            choice = choose(case.resources, ruled_out, finder.known_or_tested)
        return group.gather(replace(choice, findings=finder.findings()))[0]


def _follow_the_first_worker(tester: Tester, group: WorkerGroup) -> Choice:
    """Test each set of paths that the first worker sends, until it sends its choice."""
    while True:
        order: Any = group.gather(None)[0]
        if isinstance(order, Choice):
            return order
        tester.test(*order)


def choose(
    resources: Resources, unsuited: dict[str, str], verdict_on: Callable[[Paths], PathVerdict]
) -> Choice:
    """Try each path on `auto` by itself, then every combination of those that agree."""
    forced = forced_paths(resources)
    auto = auto_paths(resources)
    left_out = {path: unsuited[path] for path in auto if path in unsuited}
    verdicts: dict[Paths, PathVerdict] = {}
    if not forced:
        verdicts[()] = PathVerdict()  # the plain path needs no test

    def ordered(more: Iterable[str]) -> Paths:
        return tuple(sorted({*forced, *more}, key=FAST_PATHS.index))

    def attempt(more: Iterable[str]) -> PathVerdict:
        paths = ordered(more)
        if paths not in verdicts:
            verdicts[paths] = verdict_on(paths)
        return verdicts[paths]

    for path in auto:
        if path in left_out:
            continue
        problem = attempt([path]).problem
        if problem:
            left_out[path] = problem
    passed = [path for path in auto if path not in left_out]
    best = ordered(())
    for size in range(1, len(passed) + 1):
        tried = [ordered(more) for more in itertools.combinations(passed, size)]
        agreeing = [paths for paths in tried if not attempt(paths).problem]
        if agreeing:
            fastest = max(agreeing, key=lambda paths: attempt(paths).speedup)
            if attempt(fastest).speedup > _WORTH_IT * attempt(best).speedup:
                best = fastest
    for path in passed:
        if path not in best:
            left_out[path] = attempt([*best, path]).problem or "is no faster"
            if best:
                left_out[path] += f" together with {' and '.join(best)}"
    return Choice(list(best), left_out)


def unsuited(config: Config, device: torch.device) -> dict[str, str]:
    """The paths that need no test to be left out."""
    name = config.model["name"]
    found = {}
    if not issubclass(catalog.find(name).settings, CapsuleSettings):
        found["triton"] = f"has no kernels for {name}"
    elif importlib.util.find_spec("triton") is None:
        found["triton"] = "is not installed"
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < _FIRST_WITH_TF32:
        found["tf32"] = "needs an Ampere card or a later one"
    return found
