"""How a study differs from the one in its folder, in words. The plan does not use them."""

from collections.abc import Iterator
from typing import Any

from capsweep import reads
from capsweep.data.settings import AUTO, DataSettings
from capsweep.errors import InputError
from capsweep.fields import Mark, as_list
from capsweep.formatting import format_value, listed
from capsweep.metrics import own_directions
from capsweep.planning.spec import CLASS_NAMES, RowSpec
from capsweep.records.manifest import Manifest
from capsweep.study.configs import make_config
from capsweep.study.dotted import flatten
from capsweep.study.keys import LOCATIONS, OWN_FUNCTIONS
from capsweep.study.resources import FAST_PATHS, Resources
from capsweep.study.search_settings import SearchSettings

_CHANGE_NO_RUN = (
    "seeds",
    "metrics",
    *(f"resources.{name}" for name in Resources.model_fields if name not in FAST_PATHS),
    "search.budget",
    "search.trials",
    "search.start",
    "search.max_hours",
    *LOCATIONS,
    *DataSettings.marked(Mark.OWN_FILES, "data."),  # the data's digest tells of other images
)


def changes_between(earlier: Manifest, now: Manifest) -> list[str]:
    """As clauses. One that several rows share is given once."""
    rows_by_change: dict[str, list[str]] = {}
    for name, row in earlier.variants.items():
        changes = ["the row is dropped"]
        if name in now.variants:
            changes = list(_changes_to_a_row(row, now.variants[name]))
        for change in changes:
            rows_by_change.setdefault(change, []).append(name)

    clauses = []
    if now.name != earlier.name:
        clauses.append(f"the name was {earlier.name}")
    for change, names in rows_by_change.items():
        touches_every_row = list(earlier.variants) == list(now.variants) == names
        clauses.append(change if touches_every_row else f"{change} ({listed(names)})")
    return clauses


def _changes_to_a_row(earlier: RowSpec, now: RowSpec) -> Iterator[str]:
    """Those that can make a run or a winner differ. A digest that is missing tells of none."""
    settings = list(_changed_settings(earlier, now))
    yield from settings
    images = _differ(earlier.data, now.data) or _differ(earlier.outliers, now.outliers)
    if images and not settings:
        yield "the images, their labels or their splits have changed"

    edited = _changed_digests(earlier.sources, now.sources)
    for name in edited:
        kind = "function" if name in _own_functions(now) else "model"
        yield f"the source of the {kind} {name} has changed"
    for name in _changed_digests(earlier.read, now.read):
        if name == CLASS_NAMES and not images:
            yield "the names of the classes have changed"
        elif name != CLASS_NAMES and reads.owner_of(name) not in edited:
            yield f"{reads.file_in(name)}, which {reads.owner_of(name)} reads, has changed"
    for path in _changed_digests(earlier.starting_points, now.starting_points):
        yield f"the model at {path}, which train.init_from names, has changed"

    objectives = now.search.objective if now.search else []
    directions = own_directions(now.settings.get("metrics", []))
    for name, was in own_directions(earlier.settings.get("metrics", [])).items():
        if f"val_{name}" in objectives and directions.get(name, was) != was:
            yield f"the direction of {name}, which the search optimises, has changed"
    for name in _changed_digests(earlier.metrics, now.metrics):
        if f"val_{name}" in objectives and name not in directions:
            yield f"the positive class of val_{name}, which the search optimises, has changed"
        elif f"val_{name}" in objectives:
            yield f"the source of the metric {name}, which the search optimises, has changed"


def _own_functions(row: RowSpec) -> list[str]:
    """The import paths of its losses and augmentations, set or searched."""
    paths = []
    for key, value in flatten(row.settings).items():
        if key.removeprefix("search.space.").removesuffix(".values") in OWN_FUNCTIONS:
            paths += as_list(value)
    return paths


def _changed_settings(earlier: RowSpec, now: RowSpec) -> Iterator[str]:
    old = flatten(earlier.settings)
    new = flatten(now.settings)
    if new.keys() - old.keys():
        old = {key: value for key, value in _defaults(old).items() if key in new} | old
    for settings in (old, new):
        if settings.get("data.group_by") == AUTO:  # the digest tells whether it found any
            settings["data.group_by"] = []

    changed = []
    for key in old | new:
        if not key.startswith(_CHANGE_NO_RUN) and old.get(key, "unset") != new.get(key, "unset"):
            changed.append(key)
    # A change between unset and none says least, so it comes last.
    changed.sort(key=lambda key: old.get(key) is None and new.get(key) is None)
    for key in changed:
        before = format_value(old.get(key, "")) or "unset"
        after = format_value(new.get(key, "")) or "unset"
        yield f"{key} was {before} and is now {after}"


def _defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """What a setting was in a study that was stored before the setting existed."""
    defaults = {}
    if "search.trials" in stored:
        defaults = flatten({"search": SearchSettings().model_dump(mode="json")})
    try:
        config = make_config({key: value for key, value in stored.items() if value != {}})
    except InputError:
        return defaults
    return flatten(config.model_dump(mode="json")) | defaults


def _changed_digests(earlier: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name, digest in earlier.items() if _differ(digest, now.get(name, ""))]


def _differ(earlier: str, now: str) -> bool:
    return bool(earlier and now and earlier != now)
