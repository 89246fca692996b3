"""What a folder's results were produced from, and whether a study may add to them."""

import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from capsweep.data.settings import DataSettings
from capsweep.errors import InputError
from capsweep.fields import Mark
from capsweep.formatting import format_value, listed
from capsweep.study.configs import make_config
from capsweep.study.schema import LOCATIONS, SearchSettings, flatten
from capsweep.study.study import Study, Variant

if TYPE_CHECKING:
    from capsweep.data.splits import Splits

FORMAT = 1
_Digests = Callable[[Variant], dict[str, str]]
_FREE_TO_CHANGE = (
    "seeds",
    "resources.",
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
    most_runs: int


class Manifest(BaseModel):
    """`state/manifest.json`. Its `format` covers the run records too."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: float = Field(default_factory=time.time)
    name: str
    variants: dict[str, VariantEntry]
    model_folders: list[str] = []
    table: dict[str, Any] = {}

    @classmethod
    def of(
        cls,
        study: Study,
        data: Mapping[str, "Splits"] | None = None,
        starting_points: _Digests = lambda _: {},
    ) -> "Manifest":
        """Without `data` it serves only to find conflicts quickly, all but those in files.

        `starting_points` is left out where nothing trains, since those checkpoints may be gone.
        """
        variants = {
            variant.name: _entry(variant, data, starting_points(variant))
            for variant in study.variants
        }
        folders, table = study.model_folders(), study.table.to_tree()
        return cls(name=study.name, variants=variants, model_folders=folders, table=table)

    def rescored(self, new: "Manifest") -> "Manifest":
        """With the test sets and the table section of `new`."""
        variants = {
            name: entry.model_copy(update={"settings": new.variants[name].settings})
            for name, entry in self.variants.items()
        }
        return self.model_copy(update={"variants": variants, "table": new.table})

    def conflicts(self, new: "Manifest") -> Iterator[str]:
        """The changes that would make this folder's runs incomparable with new ones."""
        if new.name != self.name:
            yield f"the name was {self.name}"
        if lost := [name for name in self.variants if name not in new.variants]:
            yield (
                f"it has the row{'s' * (len(lost) > 1)} {listed(lost)}, which this study would "
                f"drop; its rows are {listed(list(new.variants))}. Adding a matrix axis, or the "
                "first variant, renames rows"
            )
        for name, earlier in self.variants.items():
            if name not in new.variants:
                continue
            where = "" if list(self.variants) == [self.name] else f" in {name}"
            yield from (change + where for change in _changes(earlier, new.variants[name]))


def _entry(
    variant: Variant, data: Mapping[str, "Splits"] | None, starts: dict[str, str]
) -> VariantEntry:
    return VariantEntry(
        settings=variant.to_tree(),
        data=data[variant.first_config().data.split_key].digest if data else "",
        sources={name: sources.digest for name, sources in variant.own_models().items()},
        starting_points=starts,
        most_runs=variant.most_runs,
    )


def _changes(earlier: VariantEntry, now: VariantEntry) -> Iterator[str]:
    old, new = flatten(earlier.settings), flatten(now.settings)
    old = {key: value for key, value in _defaults(old).items() if key in new} | old
    changed = [
        key
        for key in old | new
        if not key.startswith(_FREE_TO_CHANGE) and old.get(key, "unset") != new.get(key, "unset")
    ]
    for key in changed:
        was, is_now = (format_value(settings.get(key, "")) or "unset" for settings in (old, new))
        yield f"{key} was {was} and is now {is_now}"
    if not changed and now.data not in ("", earlier.data):
        yield "the images or their labels have changed"
    for name, digest in earlier.sources.items():
        if now.sources.get(name, digest) != digest:
            yield f"the source of the model {name} has changed"
    for path, digest in earlier.starting_points.items():
        if now.starting_points.get(path, digest) != digest:
            yield f"the model at {path}, which train.init_from names, has changed"


def _defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """What a setting was in a study that was stored before the setting existed."""
    search = flatten({"search": SearchSettings().model_dump(mode="json")})
    try:
        config = make_config({key: value for key, value in stored.items() if value != {}})
    except InputError:
        return search
    return flatten(config.model_dump(mode="json")) | (search if "search.trials" in stored else {})
