"""The study that a folder holds: what its results are made from, and how that has changed."""

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, model_validator

from capsweep.data.settings import AUTO, DataSettings
from capsweep.errors import InputError
from capsweep.fields import Mark, as_list
from capsweep.formatting import format_value, listed
from capsweep.metrics import own_directions
from capsweep.models.catalog import MODELS
from capsweep.records import migrate
from capsweep.records.record import RunRecord
from capsweep.study.configs import make_config
from capsweep.study.own_metrics import own_digests
from capsweep.study.schema import LOCATIONS, Config, Resources, SearchSettings, flatten
from capsweep.study.study import Study, Variant

if TYPE_CHECKING:
    from capsweep.data.splits import Splits

FORMAT = 3
_Digests = Callable[[Variant], dict[str, str]]
_FAST_PATHS = ("cuda_graph", "triton", "tf32")
_FREE_TO_CHANGE = (
    "seeds",
    "metrics",
    *(f"resources.{name}" for name in Resources.model_fields if name not in _FAST_PATHS),
    "search.trials",
    "search.max_hours",
    *LOCATIONS,
    *DataSettings.marked(Mark.OWN_FILES, "data."),  # the data's digest tells of other images
)


class VariantEntry(BaseModel):
    """`settings` is the variant as a study file would give it."""

    settings: dict[str, Any]
    data: str
    sources: dict[str, str]  # digests of the user's own models
    starting_points: dict[str, str] = {}  # and of what `train.init_from` names
    outliers: str = ""  # and of the images of `data.ood` and `data.novel_val`
    metrics: dict[str, str] = {}  # and of the user's own metrics, by name
    most_runs: int
    edition: str = ""  # it is new after each change that can bring another winner
    search_key: str = ""  # equal for searches that differ at most in their trials, data and code
    asked_trials: int = 0  # `settings` has more, if more have been made
    file_digests: dict[str, str] = Field(default={}, exclude=True)  # `sources`, as in format 1

    def inputs(self, config: Config) -> str:
        """What a run depends on besides its config, its seed and its splits."""
        digests, used = self.sources | self.starting_points, []
        if digests:
            values = [one for value in config.flat().values() for one in as_list(value)]
            used = [digests[name] for name in sorted(digests) if name in values]
        return "".join([*used, self.outliers, self.arithmetic(config)])

    def fast_paths(self) -> dict[str, bool]:
        """Those that are set to true or false, and not left to the self-test."""
        resources = self.settings.get("resources", {})
        return {name: resources[name] for name in _FAST_PATHS if resources.get(name, AUTO) != AUTO}

    def arithmetic(self, config: Config) -> str:
        """The resources that change what a run computes."""
        decided: dict[str, Any] = self.fast_paths()
        workers = self.settings.get("resources", {}).get("workers", 1)
        shipped = MODELS.get(config.model["name"])
        if workers > 1 and shipped and not shipped.supervised:  # a penalty sees a worker's share
            decided["workers"] = workers
        return "".join(f"/{name}={value}" for name, value in decided.items())

    def in_format_1(self) -> "VariantEntry":
        return self.model_copy(update={"sources": self.file_digests, "outliers": ""})

    def changes(self, now: "VariantEntry") -> Iterator[str]:
        """Those that can make a run or a winner differ. A digest that is missing tells of none."""
        old, new = flatten(self.settings), flatten(now.settings)
        old = {key: value for key, value in _defaults(old).items() if key in new} | old
        for settings in (old, new):
            if settings.get("data.group_by") == AUTO:  # the digest tells whether it found any
                settings["data.group_by"] = []
        changed = [
            key
            for key in old | new
            if not key.startswith(_FREE_TO_CHANGE)
            and old.get(key, "unset") != new.get(key, "unset")
        ]
        # A change between unset and none says least, so it comes last.
        changed.sort(key=lambda key: old.get(key) is None and new.get(key) is None)
        for key in changed:
            before, after = (format_value(one.get(key, "")) or "unset" for one in (old, new))
            yield f"{key} was {before} and is now {after}"
        images = ((self.data, now.data), (self.outliers, now.outliers))
        if not changed and any(before and after not in ("", before) for before, after in images):
            yield "the images, their labels or their splits have changed"
        for name, digest in self.sources.items():
            if now.sources.get(name, digest) != digest:
                yield f"the source of the model {name} has changed"
        was, is_now = (own_directions(one.get("metrics", [])) for one in (old, new))
        for name in was.keys() & is_now.keys():
            if f"val_{name}" in new.get("search.objective", ()) and was[name] != is_now[name]:
                yield f"the direction of {name}, which the search optimises, has changed"
        for name, digest in self.metrics.items():
            is_objective = f"val_{name}" in new.get("search.objective", ())
            if is_objective and now.metrics.get(name, digest) != digest:
                yield f"the source of the metric {name}, which the search optimises, has changed"
        for path, digest in self.starting_points.items():
            if now.starting_points.get(path, digest) != digest:
                yield f"the model at {path}, which train.init_from names, has changed"


class Manifest(BaseModel):
    """`state/manifest.json`. Its `format` covers the run records too."""

    format: int = FORMAT
    began_in: int = FORMAT  # the format in which the study was first stored
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: float = Field(default_factory=time.time)
    name: str
    variants: dict[str, VariantEntry]
    model_folders: list[str] = []
    table: dict[str, Any] = {}
    dropped: dict[str, VariantEntry] = {}  # the rows that the study no longer has
    fresh: bool = False  # it began with --fresh, so no run from before `created` serves it

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, content: Any) -> Any:
        return migrate.manifest(content) if "format" in content else content

    @classmethod
    def of(
        cls,
        study: Study,
        data: Mapping[str, "Splits"] | None = None,
        starting_points: _Digests = lambda _: {},
    ) -> "Manifest":
        """Without `data` it serves only to find changes quickly, all but those in files.

        `starting_points` is left out where nothing trains, since those checkpoints may be gone.
        """
        outliers = {key: _outliers(splits) for key, splits in (data or {}).items()}
        variants = {
            variant.name: _entry(variant, data, starting_points(variant), outliers)
            for variant in study.variants
        }
        folders, table = study.model_folders(), study.table.to_tree()
        return cls(name=study.name, variants=variants, model_folders=folders, table=table)

    def code_digests(self) -> list[str]:
        """Of the user's own models and metrics."""
        entries = self.variants.values()
        return [digest for one in entries for digest in (one.sources | one.metrics).values()]

    def rescored(self, new: "Manifest") -> "Manifest":
        """With the test sets and the table section of `new`."""
        variants = {
            name: entry.model_copy(update={"settings": new.variants[name].settings})
            for name, entry in self.variants.items()
        }
        return self.model_copy(update={"variants": variants, "table": new.table})

    def in_format_1(self) -> "Manifest":
        """With the digests that format 1 had."""
        variants = {name: entry.in_format_1() for name, entry in self.variants.items()}
        return self.model_copy(update={"format": 1, "began_in": 1, "variants": variants})

    def inputs_of(self, run: RunRecord) -> str:
        """Format 1 left them to the manifest, and format 2 left the fast paths to it."""
        entry = self.variants.get(run.variant)
        if entry is None or self.format == FORMAT:
            return run.inputs
        if self.format == 1 and not run.inputs:
            return entry.inputs(run.config)
        used = run.environment.get("fast_paths", "").split(",")
        is_contradicted = any((name in used) != on for name, on in entry.fast_paths().items())
        on_a_gpu = "version.cuda" in run.environment
        if "/" in run.inputs or (on_a_gpu and is_contradicted):  # it was reused from another row
            return run.inputs
        return run.inputs + entry.arithmetic(run.config)

    def changes(self, new: "Manifest") -> dict[str, list[str]]:
        """By row, for each of this study's rows that `new` changes or drops."""
        entries = (new.in_format_1() if self.format == 1 else new).variants
        found = {
            name: list(entry.changes(entries[name])) if name in entries else ["the row is dropped"]
            for name, entry in self.variants.items()
        }
        return {name: changes for name, changes in found.items() if changes}

    def conflicts(self, new: "Manifest") -> Iterator[str]:
        """The changes as clauses. One that several rows share is given once."""
        rows: dict[str, list[str]] = {}
        if new.name != self.name:
            yield f"the name was {self.name}"
        for name, changes in self.changes(new).items():
            for change in changes:
                rows.setdefault(change, []).append(name)
        for change, names in rows.items():
            is_plain = list(self.variants) == list(new.variants) == names
            yield change if is_plain else f"{change} ({listed(names)})"


def _entry(
    variant: Variant,
    data: Mapping[str, "Splits"] | None,
    starts: dict[str, str],
    outliers: Mapping[str, str],
) -> VariantEntry:
    first, own, tree = variant.first_config(), variant.own_models(), variant.to_tree()
    search = tree.get("search", {}) | {"trials": 0}
    searched = json.dumps([first.identity(), search], sort_keys=True).encode()
    return VariantEntry(
        settings=tree,
        data=data[first.data.split_key].digest if data else "",
        sources={name: sources.digest for name, sources in own.items()},
        file_digests={name: sources.file_digest for name, sources in own.items()},
        starting_points=starts,
        outliers=outliers.get(first.data.split_key, ""),
        metrics=own_digests(first),
        most_runs=variant.most_runs,
        search_key=hashlib.sha256(searched).hexdigest()[:16] if variant.search else "",
        asked_trials=variant.trials,
    )


def _outliers(splits: "Splits") -> str:
    from capsweep.data.images import digest

    parts = [images for images in (splits.ood_val, splits.ood_test, splits.left_out) if images]
    return digest(*parts)[:12] if parts else ""


def _defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """What a setting was in a study that was stored before the setting existed."""
    search = flatten({"search": SearchSettings().model_dump(mode="json")})
    try:
        config = make_config({key: value for key, value in stored.items() if value != {}})
    except InputError:
        return search
    return flatten(config.model_dump(mode="json")) | (search if "search.trials" in stored else {})
