"""One row of a study, as the plan needs it: its settings, and digests of all that they name."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from capsweep.data.settings import AUTO
from capsweep.fields import as_list
from capsweep.metrics import MI_AUROC, MUTUAL_INFORMATION, OPTIONAL
from capsweep.models.catalog import MODELS
from capsweep.planning.runs import Score, StoredRun
from capsweep.study.data_facts import DataFacts
from capsweep.study.keys import CONFIG_SECTIONS
from capsweep.study.resources import FAST_PATHS
from capsweep.study.schema import Config
from capsweep.study.search_settings import SearchSettings

CLASS_NAMES = "class names"  # in `read`. Only a final run has it, since only that keeps a model


def names_digest(classes: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(classes)).encode()).hexdigest()[:12]


class RowSpec(BaseModel):
    """It is stored in the manifest, so a table needs neither the images nor the user's code."""

    settings: dict[str, Any]  # as a study file would give them
    data: str = ""  # the digest of the splits
    sources: dict[str, str] = {}  # and of the user's own models, by import path
    starting_points: dict[str, str] = {}  # and of what `train.init_from` names
    outliers: str = ""  # and of the images of `data.ood` and `data.novel_val`
    metrics: dict[str, str] = {}  # and of `metrics`, by name. Ours have an empty one
    read: dict[str, str] = {}  # and of the user's files that runs have read, as they are now
    tests: dict[str, str] = {}  # and of each test set
    attributes: dict[str, str] = {}  # and of its other columns
    scores_tests: bool = True  # false under --no-test
    version: str = ""  # it changes with the space, or with any config in it
    key: str = ""  # of its config, if it has no search
    lineage: str = ""  # equal for a row and its renamed or copied self
    trials: int | None = 0  # the most that are asked for. `settings` has more, if more were made
    budget: float | None = None  # the same, in whole runs
    own_point: dict[str, Any] = {}  # its config without the search, moved into the space
    own_outside: list[str] = []  # the settings that had to be moved
    fewest_epochs: int = 1  # that a trial can have
    notes: list[str] = []  # on its data
    majority_baselines: dict[str, float] = {}  # by set: the error of guessing its commonest class
    images: DataFacts | None = None  # a study that was stored without them gains them when it runs

    @cached_property
    def search(self) -> SearchSettings | None:
        if "search" not in self.settings:
            return None
        return SearchSettings.stored(self.settings)

    @property
    def most_trials(self) -> float:
        return math.inf if self.trials is None else self.trials

    @property
    def by_curves(self) -> bool:
        return self.search is not None and self.search.by_curves

    def is_within(self, trials: int | None, budget: float | None) -> bool:
        """Whether its search has no more room than one with these limits."""
        if trials is not None and self.most_trials > trials:
            return False
        return (self.budget or math.inf) <= (budget or math.inf)

    @cached_property
    def config(self) -> Config:
        """Of a row without a search."""
        tree = {section: self.settings[section] for section in CONFIG_SECTIONS}
        return Config.model_validate(tree | {"metrics": self.settings.get("metrics", [])})

    @cached_property
    def rules(self) -> str:
        """All that chooses a winner from some trials."""
        search = self.search
        assert search is not None
        directions = [search.direction(name) for name in search.objective]
        counts = [len(search.trial_seeds), search.finalists, search.finalist_seeds]
        return json.dumps([search.objective, directions, counts])

    def inputs(self, config: Config) -> str:
        """What a run's key holds besides its config and its splits."""
        digests = self.sources | self.starting_points
        used = []
        if digests:
            values = []
            for value in config.flat().values():
                values += as_list(value)
            used = [digests[name] for name in sorted(digests) if name in values]
        return "".join([*used, self.outliers, self.arithmetic(config)])

    def fast_paths(self) -> dict[str, bool]:
        """Those that are set to true or false, and not left to the self-test."""
        resources = self.settings.get("resources", {})
        return {name: resources[name] for name in FAST_PATHS if resources.get(name, AUTO) != AUTO}

    def arithmetic(self, config: Config) -> str:
        """The resources that change what a run computes."""
        decided: dict[str, Any] = self.fast_paths()
        workers = self.settings.get("resources", {}).get("workers", 1)
        shipped = MODELS.get(config.model["name"])
        if workers > 1 and shipped and not shipped.supervised:  # a penalty sees a worker's share
            decided["workers"] = workers
        return "".join(f"/{name}={value}" for name, value in decided.items())

    def metrics_on(self, test_set: str) -> dict[str, str]:
        """Our optional metrics are measured on the main test set only."""
        if test_set == "test":
            return self.metrics
        return {name: digest for name, digest in self.metrics.items() if name not in OPTIONAL}

    def asks_for(self, score: Score) -> bool:
        """Whether it is of just the row's images and metrics. So a column never mixes two."""
        if score.images != self.tests.get(score.test_set):
            return False
        return score.metric_digests == self.metrics_on(score.test_set)

    def has_read_alike(self, read: Mapping[str, str]) -> bool:
        """Whether these files are still as they were."""
        return all(self.read.get(name, digest) == digest for name, digest in read.items())

    def accepts(self, run: StoredRun) -> bool:
        """Whether a run of the right key is still what this row would get by training."""
        if run.lacks_a_correction or not self.has_read_alike(run.read):
            return False
        if run.place.final or self.search is None:
            return True
        return all(self.has_measured(run, objective) for objective in self.search.objective)

    def has_measured(self, run: StoredRun, objective: str) -> bool:
        name = MUTUAL_INFORMATION if objective == MI_AUROC else objective.removeprefix("val_")
        if name in self.metrics and run.metric_digests.get(name) != self.metrics[name]:
            return False
        return not run.history or objective in run.metrics
