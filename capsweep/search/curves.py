"""The jobs that a search gives out, and the learning curves that come back."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Point = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """Train `config` with `seed`, from the end of epoch `start` to the end of epoch `stop`."""

    config: Point
    seed: int
    start: int
    stop: int

    @property
    def epochs(self) -> int:
        return self.stop - self.start


@dataclass
class Curve:
    """One config with one seed. `trial` counts the configs."""

    trial: int
    seed: int
    errors: list[float] = field(default_factory=list)
    ended: bool = False
    asked_up_to: int | None = None  # by a job that is out

    @property
    def has_failed(self) -> bool:
        return self.ended and not (self.errors and math.isfinite(self.errors[-1]))

    @property
    def epochs(self) -> int:
        """With those that are being trained."""
        return self.asked_up_to or len(self.errors)

    def extend(self, errors: Iterable[float]) -> None:
        """The first value that is not finite ends it."""
        for error in errors:
            self.errors.append(error)
            if not math.isfinite(error):
                self.ended = True
                return


class History:
    """All that a search knows. Trials and runs are numbered in the order of their first jobs."""

    def __init__(self) -> None:
        self.configs: list[Point] = []  # by trial
        self.curves: list[Curve] = []  # by run
        self._trials: dict[str, int] = {}  # by a config's text
        self._runs: dict[tuple[int, int], Curve] = {}  # by trial and seed

    def __contains__(self, config: Point) -> bool:
        return as_text(config) in self._trials

    @property
    def epochs(self) -> int:
        """Those spent, and those that are being trained. No run is free."""
        return sum(max(curve.epochs, 1) for curve in self.curves)

    def working(self) -> list[Curve]:
        """The runs that have a result, and have not failed."""
        return [curve for curve in self.curves if curve.errors and not curve.has_failed]

    def first_curve(self, config: Point) -> Curve:
        trial = self._trials[as_text(config)]
        return next(curve for curve in self.curves if curve.trial == trial)

    def curve(self, config: Point, seed: int) -> Curve:
        """It is made if there is none."""
        trial = self._trials.setdefault(as_text(config), len(self.configs))
        if trial == len(self.configs):
            self.configs.append(config)
        if (trial, seed) not in self._runs:
            self._runs[trial, seed] = Curve(trial, seed)
            self.curves.append(self._runs[trial, seed])
        return self._runs[trial, seed]


def as_text(config: Mapping[str, Any]) -> str:
    return json.dumps(config, sort_keys=True, default=repr)
