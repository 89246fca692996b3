"""Finding a verdict on some fast paths: the study's, this machine's, or else a new test's."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from capsweep import heartbeat
from capsweep.devices import cache
from capsweep.devices.allowance import Allowance, Findings, Verdicts
from capsweep.devices.self_test import UNTESTED, Paths, PathVerdict
from capsweep.devices.timing import Case
from capsweep.study.configs import own_code_digest
from capsweep.study.own_functions import own_functions

_WIDTHS = ("widths", "filters", "base_filters", "hidden")


def coverage(case: Case) -> list[Any]:
    """Equal for the steps that one verdict holds for.

    Our own models launch the same kernels at every width and batch size. A user's code may do
    anything at another size, such as what a CUDA graph cannot replay.
    """
    config = case.config
    if own_code_digest(config) or own_functions(config):
        return case.shape()
    model = dict(config.model)
    for name in model.keys() & _WIDTHS:
        model[name] = len(model[name]) if isinstance(model[name], list) else None
    train = config.train.model_copy(update={"batch_size": 1})
    any_size = config.model_copy(update={"model": model, "train": train})
    return Case(any_size, case.extent, case.resources).shape()


class VerdictFinder:
    """For one job on some `cards`. `test` takes the paths, and the seconds that it may use."""

    def __init__(
        self,
        case: Case,
        cards: object,
        allowance: Allowance,
        test: Callable[[Paths, float], PathVerdict],
    ) -> None:
        self._general = [cards, coverage(case)]
        self._exact = [cards, case.shape()]
        self._allowance = allowance
        self._test = test
        self._found: Verdicts = {}
        self._lacking: set[str] = set()
        self._test_seconds: list[float] = []
        self._known_speedup = 1.0  # which the study's pace, and so its allowance, already shows
        self._best_speedup = 1.0

    def findings(self) -> Findings:
        lacking = frozenset(self._lacking)
        return Findings(self._found, lacking, sum(self._test_seconds))

    def known(self, paths: Paths) -> PathVerdict:
        """Without a test."""
        keys = ([*self._general, paths], [*self._exact, paths])
        names = [cache.name_of(key) for key in keys]
        for key, name in zip(keys, names, strict=True):
            fields = self._allowance.verdicts.get(name) or cache.stored(key)
            if fields:
                self._found[name] = fields
                verdict = PathVerdict(**fields)
                self._known_speedup = max(self._known_speedup, verdict.speedup)
                return verdict
        self._lacking.update(names)
        return UNTESTED

    def known_or_tested(self, paths: Paths) -> PathVerdict:
        """A test begins only if there is as much time left as the last one took."""
        verdict = self.known(paths)
        last_test = self._test_seconds[-1] if self._test_seconds else 0
        if verdict != UNTESTED or self._seconds_left() <= last_test:
            return verdict
        heartbeat.beat()
        started = time.monotonic()
        deadline = started + self._seconds_left()
        general = [*self._general, paths]
        exact = [*self._exact, paths]

        def measure() -> tuple[Any, float]:
            verdict = self._test(paths, deadline - time.monotonic())
            return asdict(verdict), verdict.holds_for if _is_general(verdict) else 0

        verdict = PathVerdict(**cache.measured_once(general, measure, self._seconds_left()))
        self._test_seconds.append(time.monotonic() - started)
        if verdict != UNTESTED:
            self._found[cache.name_of(general if _is_general(verdict) else exact)] = asdict(verdict)
            self._lacking -= {cache.name_of(general), cache.name_of(exact)}
            self._best_speedup = max(self._best_speedup, verdict.speedup)
        return verdict

    def _seconds_left(self) -> float:
        """A faster path shortens the study, and with it the share that tests may take."""
        allowance = self._allowance
        if allowance.seconds in (0, math.inf):
            return allowance.seconds
        gain = max(self._best_speedup / self._known_speedup, 1)
        whole = (allowance.spent + allowance.seconds) / gain
        return whole - allowance.spent - sum(self._test_seconds)


def _is_general(verdict: PathVerdict) -> bool:
    """A test that lacked memory, or could not begin, says nothing of other sizes or other days."""
    return verdict.holds_for > cache.HOUR
