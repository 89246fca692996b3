"""What a study asks: the metrics that answer it, and the settings that it varies."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from capsweep.fields import as_list
from capsweep.metrics import MAIN, as_error, is_averaged, is_metric, own_paths, usual_errors
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.study.dotted import flatten, look_up
from capsweep.study.folds import FOLD
from capsweep.study.keys import CONFIG_SECTIONS, LOCATIONS

_DIGITS = 3  # a column cuts a longer number off, and its exponent with it


class Focus:
    """`varied` says of each searched or compared setting whether all its values are numbers."""

    def __init__(self, manifest: Manifest) -> None:
        self.objectives: list[str] = []
        self._own: set[str] = set()
        self._asked = {as_error(name) for name in as_list(manifest.table.get("metrics", []))}
        searched: dict[str, list[Any]] = defaultdict(list)
        fixed: dict[str, list[Any]] = defaultdict(list)
        for row in manifest.variants.values():
            self._own.update(f"_{name}" for name in own_paths(row.settings.get("metrics", [])))
            if row.search:
                self.objectives += row.search.objective
            for key, domain in row.settings.get("search", {}).get("space", {}).items():
                searched[key] += domain.get("values") or [domain["low"]]
            sections = {name: row.settings.get(name, {}) for name in CONFIG_SECTIONS}
            for key, value in flatten(sections).items():
                if value is not None and value not in fixed[key] and not key.startswith(LOCATIONS):
                    fixed[key].append(value)

        self.objective = self.objectives[0] if self.objectives else MAIN
        self.searched = list(searched)
        self.varied = {key: all(map(_is_number, values)) for key, values in searched.items()}
        for key, values in fixed.items():
            if len(values) > 1 and key != FOLD:
                self.varied.setdefault(key, all(map(_is_number, values)))
        self.has_a_positive_class = bool(fixed["data.positive"])

    def among(self, metrics: Collection[str]) -> list[str]:
        """Those that the study's table averages, with the objective first."""
        wanted = {*self.objectives, *self._asked, *usual_errors(metrics)}
        chosen = []
        for name in metrics:
            is_own = name.endswith(tuple(self._own)) or not is_metric(name)
            is_usual = is_averaged(name) and not name.endswith("_error")
            if is_own or is_usual or name in wanted:
                chosen.append(name)
        return sorted(chosen, key=lambda name: name != self.objective)

    def numbers(self, run: RunRecord) -> dict[str, float]:
        """The run's varied settings that are numbers. MLflow sorts a parameter as text."""
        settings = run.config.in_effect() | run.used()
        numbers = {}
        for key in self.varied:
            value = look_up(settings, key)
            if _is_number(value):
                numbers[key] = value if isinstance(value, int) else float(f"{value:.{_DIGITS}g}")
        return numbers


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
