"""Writes docs/settings.md from the settings' declarations. Run it with `make docs`."""

import ast
import inspect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from capsweep.data.catalog import DATA_SETS
from capsweep.data.settings import DataSettings, TestSet
from capsweep.fields import Mark, Settings
from capsweep.models.catalog import LISTED
from capsweep.models.settings import CapsuleSettings
from capsweep.models.unsupervised import settings as unsupervised
from capsweep.study.configs import DEFAULT_MODEL, RECIPES
from capsweep.study.resources import AUTO, Resources
from capsweep.study.search_settings import SearchSettings
from capsweep.study.table_settings import TableChoices
from capsweep.study.train_settings import TrainSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
HEADING = ("Key", "Default", "Values", "Meaning")
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
KINDS = {int: "integer", float: "number", str: "text", bool: "true, false", Any: "item"}
SHARED = (CapsuleSettings, unsupervised.TemplateSettings)  # listed once for several models

TEMPLATE = """\
<!-- `make docs` writes this page from the code. Edit the `#:` comments there. -->
# Settings

Every key of [a study file](studies.md) is optional. Any key can also be given on the command line,
as `train.epochs=5`. An empty default means that the setting is not set.

## The top level

| Key | Default | Meaning |
|---|---|---|
| `name` | the file's stem | Names the results folder and the MLflow experiment. |
| `seeds` | 3 | Seeds of the final runs: a count, from seed 0, or a list. |
| `variants`, `matrix` | | [The table's rows](studies.md#compare-variants). |
| `metrics` | | [More metrics](evidence.md#more-metrics), capsweep's or your own. |
| `model_folders` | | More folders in which to find [your own models](extending.md). |

## `data`

See [Data](data.md) and [augmentation](methods.md#augmentation). Settings marked † decide the images
on which trials are compared, so they cannot be searched. Put them under `matrix`.

{data}

These defaults depend on the data set:

{data_sets}

Each entry of `data.tests`, and `data.ood`, is a set's name or has these keys. Without `name` and
`path`, a test set is the study's own test images.

{test_set}

## `model`

`model.name` is one of the models below, or [your own](extending.md). The default is
`{default_model}`. [Methods](methods.md#models) describes them.

{models}

## `train`

The loss is the mean cross-entropy plus β · KL / m, for m training images. See
[training](methods.md#training).

{train}

{recipes}

## `search`

`search.space` has [the settings to search](studies.md#search), or is `auto`. `search.start` has
[configs to try first](studies.md#configs-to-try-first). See also [the search's
rules](methods.md#the-search).

{search}

## `resources`

What one run gets. The last four are [GPU fast paths](gpus.md#fast-paths). With `auto`, capsweep
uses a path only after it passes a check on your GPU.

{resources}

## `table`

See [Tables and the report](tables.md).

{table}
"""


def meanings(group: type[Settings]) -> dict[str, str]:
    """Each setting's `#:` comment, above or after it. One that is declared again keeps its own."""
    found = {}
    for base in reversed(group.__mro__):
        if not issubclass(base, Settings):
            continue
        source = inspect.getsource(base)
        for node in ast.parse(source).body[0].body:
            if isinstance(node, ast.AnnAssign):
                comment = comment_of(node, source.splitlines())
                if comment:
                    found[node.target.id] = comment
    return found


def comment_of(node: ast.AnnAssign, lines: list[str]) -> str:
    first = node.lineno - 1
    while lines[first - 1].lstrip().startswith("#:"):
        first -= 1
    around = [*lines[first : node.lineno - 1], lines[node.end_lineno - 1]]
    return " ".join(re.findall(r"#: (.*)", "\n".join(around)))


def values(kind: Any, rules: tuple[Any, ...] = ()) -> list[str]:
    """What a type admits, in words. `rules` are the annotations around it."""
    origin = get_origin(kind)
    inner = get_args(kind)
    if origin is Annotated:
        return values(inner[0], (*inner[1:], *rules))
    if origin in (Union, UnionType):
        texts = []
        for member in inner:
            if member is not NoneType:
                texts += values(member)
        return texts
    if origin is Literal:
        return [f"`{choice}`" for choice in inner]
    if origin is list:
        items = values(inner[0])
        return [f"list of {', '.join(items)}" if items[0][0] == "`" else "list"]
    if kind not in KINDS:
        return ["mapping"]
    constraints = []
    for rule in rules:
        constraints += getattr(rule, "metadata", [rule])
    limits = {}  # the last lower and the last upper bound win
    for rule, (name, sign) in itertools.product(constraints, BOUNDS.items()):
        bound = getattr(rule, name, None)
        if bound is not None and bound < 2**31:
            limits[name[0]] = f"{sign} {bound:g}"
    return [f"{KINDS[kind]} {', '.join(limits.values())}".strip()]


def spelled(value: Any) -> str:
    if value is None or value in ([], {}):
        return ""
    return "`" + json.dumps(value).replace('"', "") + "`"


def table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def row(group: type[Settings], name: str, field: FieldInfo, meaning: str) -> tuple[str, ...]:
    admitted = values(field.annotation, tuple(field.metadata))
    default = "by data set" if field.is_required() else spelled(field.default)
    if AUTO in field.metadata:
        admitted = ["`auto`", *admitted]
        default = "`auto`"
    key = f"`{name}`"
    if group is DataSettings and name in group.marked(Mark.LOADING | Mark.NOT_SEARCHED):
        key += " †"
    return key, default, ", ".join(admitted), meaning


def settings(group: type[Settings], without: type[Settings] = Settings) -> str:
    meaning = meanings(group)
    rows = []
    for name, field in group.model_fields.items():
        if field.exclude or name in without.model_fields:
            continue
        if name not in meaning:
            raise ValueError(f"{group.__name__} needs a `#:` comment for {name}")
        rows.append(row(group, name, field, meaning[name]))
    return table(HEADING, rows) if rows else ""


def listed(defaults: dict[str, Any]) -> str:
    return ", ".join(f"`{key}: {spelled(value)[1:]}" for key, value in defaults.items())


def models() -> Iterator[str]:
    seen = {Settings}
    for name, model in LISTED.items():
        base = Settings
        for shared in SHARED:
            if issubclass(model.settings, shared):
                base = shared
        if base not in seen:
            seen.add(base)
            users = [f"`{key}`" for key, one in LISTED.items() if issubclass(one.settings, base)]
            yield f"### Shared by {', '.join(users)}\n\n{settings(base)}"
        changed = {}
        for key, field in base.model_fields.items():
            default = model.settings.model_fields[key].default
            if default != field.default:
                changed[f"model.{key}"] = default
        for key, value in model.train.items():
            changed[f"train.{key}"] = value
        other = f" Its own defaults: {listed(changed)}." if changed else ""
        yield f"### `{name}`\n\n{model.summary}.{other}\n\n{settings(model.settings, base)}".strip()


def data_sets() -> str:
    names = ("size", "resize", "shift", "val_size", "standardise", "group_by")
    sets = {}
    for name, data_set in DATA_SETS.items():
        if data_set.training_images:
            sets[f"`{name}`"] = DataSettings(name=name)
    sets["Your own"] = DataSettings(path=".")
    rows = []
    for key, data in sets.items():
        defaults = data.model_dump()
        rows.append((key, *(spelled(defaults[name]) for name in names)))
    return table(("Data set", *(f"`{name}`" for name in names)), rows)


def page() -> str:
    recipes = [(f"`{name}`", listed(defaults)) for name, defaults in RECIPES.items()]
    return TEMPLATE.format(
        data=settings(DataSettings),
        data_sets=data_sets(),
        test_set=settings(TestSet),
        default_model=DEFAULT_MODEL,
        models="\n\n".join(models()),
        train=settings(TrainSettings),
        recipes=table(("`train.recipe`", "Defaults"), recipes),
        search=settings(SearchSettings),
        resources=settings(Resources),
        table=settings(TableChoices),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
