"""Stand-ins for training: each gives a config's learning curve at once."""

import functools
import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime

from benchmarks.search import real_curves
from capsweep.study.space import parse_domain

Config = Mapping[str, Any]
_RANDOM_CONFIGS = 20_000


class Problem(Protocol):
    space: dict[str, dict[str, Any]]
    epochs: int
    seeds: int  # that a config has

    def curve(self, config: Config, seed: int) -> list[float]: ...

    def regret(self, config: Config) -> float: ...


def _regret(error: float, others: np.ndarray) -> float:
    """In percent of the gap from the others' best to their median."""
    return float(100 * (error - others.min()) / (np.median(others) - others.min()))


def _random_configs(space: dict[str, dict[str, Any]]) -> np.ndarray:
    rng = np.random.default_rng(0)
    columns = []
    for given in space.values():
        domain = parse_domain(given, lambda value: value)
        if domain.log:
            column = np.exp(rng.uniform(*np.log(domain.extremes()), _RANDOM_CONFIGS))
            columns.append(column.round() if domain.whole else column)
        elif domain.whole:
            columns.append(rng.choice(domain.values, _RANDOM_CONFIGS))
        else:
            columns.append(rng.uniform(*domain.extremes(), _RANDOM_CONFIGS))
    return np.stack(columns, axis=1)


class LCBench:
    """YAHPO Gym's surrogate (Pfisterer et al. 2022) of the curves of Zimmer et al. (2021)."""

    space = {
        "batch_size": {"low": 16, "high": 512, "log": True},
        "learning_rate": {"low": 1e-4, "high": 0.1, "log": True},
        "momentum": {"low": 0.1, "high": 0.99},
        "weight_decay": {"low": 1e-5, "high": 0.1},
        "layers": {"low": 1, "high": 5, "step": 1},
        "units": {"low": 64, "high": 1024, "log": True},
        "dropout": {"low": 0.0, "high": 1.0},
    }
    epochs = 52
    seeds = 3  # all alike, which a searcher has to find out

    def __init__(self, model: Path, task: int) -> None:
        self._session = _session(model)
        self._task = task
        self._finals = _lcbench_finals(model, task)

    def curve(self, config: Config, seed: int) -> list[float]:
        settings = [config[key] for key in self.space]
        rows = [[epoch, *settings] for epoch in range(1, self.epochs + 1)]
        return _lcbench_errors(self._session, self._task, np.array(rows)).tolist()

    def regret(self, config: Config) -> float:
        return _regret(self.curve(config, 0)[-1], self._finals)


@functools.cache
def _session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


@functools.cache
def _lcbench_finals(model: Path, task: int) -> np.ndarray:
    rows = np.insert(_random_configs(LCBench.space), 0, LCBench.epochs, axis=1)
    return _lcbench_errors(_session(model), task, rows)


def _lcbench_errors(
    session: onnxruntime.InferenceSession, task: int, rows: np.ndarray
) -> np.ndarray:
    tasks = np.full((len(rows), 1), task, np.int32)
    outputs = session.run(None, {"x_cat": tasks, "x_cont": rows.astype(np.float32)})
    return 100 - outputs[0][:, 1].astype(float)


class Recorded:
    """The table of `record_curves.py`. A config's true error is the mean of its two seeds.

    A setting is searched by its position in the grid, so that every searcher knows the order.
    `swapped` makes the second seed the first.
    """

    epochs = real_curves.EPOCHS
    seeds = len(real_curves.SEEDS)

    def __init__(self, swapped: bool) -> None:
        self.space = {}
        for key, values in real_curves.GRID.items():
            self.space[key] = {"low": 0, "high": len(values) - 1, "step": 1}
        self._curves = real_curves.read()
        self._swapped = swapped
        errors = [self._error(values) for values in real_curves.points()]
        self._finals = np.array(errors)

    def curve(self, config: Config, seed: int) -> list[float]:
        seed = (seed + self._swapped) % self.seeds
        return self._curves[real_curves.as_cells((*self._values(config), seed))]

    def regret(self, config: Config) -> float:
        return _regret(self._error(self._values(config)), self._finals)

    def _values(self, config: Config) -> tuple[Any, ...]:
        return tuple(values[config[key]] for key, values in real_curves.GRID.items())

    def _error(self, values: tuple[Any, ...]) -> float:
        """A run that has diverged is as good as guessing."""
        runs = [self._curves[real_curves.as_cells((*values, seed))] for seed in real_curves.SEEDS]
        return float(np.mean(np.nan_to_num([run[-1] for run in runs], nan=90)))


class Reversed:
    """Made-up curves: the better a config ends, the worse it starts.

    The final error is a bowl at a random place. The task also decides the number of settings and
    epochs, where the curves cross (from 30% to 90% of the run), and whether seeds differ.
    """

    seeds = 3

    def __init__(self, task: int) -> None:
        rng = np.random.default_rng(task)
        settings = 3 + task % 4
        self.space = {f"x{index}": {"low": 0.0, "high": 1.0} for index in range(settings)}
        self.epochs = (12, 30, 52)[task % 3]
        self._centre = rng.uniform(0.1, 0.9, settings)
        self._weights = rng.uniform(0.2, 1, settings)
        self._power = math.log(0.5) / math.log(rng.uniform(0.3, 0.9))
        self._fall = rng.uniform(20, 60)
        self._noise = 0.3 * (task % 2)
        self._finals = self._final(_random_configs(self.space))

    def curve(self, config: Config, seed: int) -> list[float]:
        places = np.array([config[key] for key in self.space])
        progress = np.arange(1, self.epochs + 1) / self.epochs
        weight = 2 * progress**self._power - 1
        errors = 20 + self._fall * (1 - progress) ** 2 + weight * (self._final(places) - 20)
        rng = np.random.default_rng([zlib.crc32(places.tobytes()), seed])
        return (errors + self._noise * (rng.normal() + rng.normal(size=self.epochs))).tolist()

    def regret(self, config: Config) -> float:
        return _regret(self._final(np.array([config[key] for key in self.space])), self._finals)

    def _final(self, places: np.ndarray) -> np.ndarray:
        return 10 + 20 * np.tanh(2 * ((places - self._centre) ** 2 @ self._weights))
