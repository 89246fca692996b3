"""Where runs come from: a study's folder, a `runs.csv`, or MLflow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.metrics import (
    MAIN,
    TIE_BREAK,
    as_error,
    foreign_metrics,
    is_metric,
    is_setting,
    own_columns,
    own_directions,
)
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.migrate import with_directions
from capsweep.study.merging import split_space_path
from capsweep.study.schema import flatten, look_up
from capsweep.study.table_settings import TableChoices, read_choices
from capsweep.study.yaml_files import Entry, read_file
from capsweep.tables.averaging import make_table
from capsweep.tables.frames import OWN, Row, rows_of, typed
from capsweep.tables.runs import cell, frame_of, runs_of
from capsweep.tables.runs_csv import read_runs

MLFLOW = "mlflow:"
_SPACE = "search.space."


@dataclass(frozen=True)
class Source:
    """One study's runs. `variants` has each variant's keys, where the study file is at hand."""

    name: str
    given: str
    runs: pd.DataFrame
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    choices: TableChoices = field(default_factory=TableChoices)
    stated: dict[str, int] = field(default_factory=dict)  # the study's own metrics' directions

    @classmethod
    def of(cls, folder: StudyFolder, manifest: Manifest, runs: pd.DataFrame) -> "Source":
        variants = {name: flatten(entry.settings) for name, entry in manifest.variants.items()}
        choices = TableChoices(**manifest.table)
        return cls(
            folder.path.resolve().name,
            str(folder.path),
            runs,
            variants,
            choices,
            _directions(variants),
        )

    def table(self, wanted: Iterable[str] = ()) -> pd.DataFrame:
        seeds = {name: len(keys.get("seeds", ())) for name, keys in self.variants.items()}
        names = [*wanted, *(f"test_{name}" for name in self.stated)]
        runs = self._without_superseded()
        table = make_table(runs, seeds, (n if n in runs else as_error(n) for n in names))
        table.attrs[OWN] = own_columns(list(runs), self.directions())
        return table

    def directions(self) -> dict[str, int]:
        """Of the user's own metrics, by name."""
        return dict.fromkeys(foreign_metrics(list(self.runs)), 0) | self.stated

    def _without_superseded(self) -> pd.DataFrame:
        """And without the columns that only those bring: a table does not show a study's past."""
        runs, live = self.runs, self.runs[self.runs.stage != "superseded"]
        if len(live) in (0, len(runs)):
            return runs
        shown = {"train.recipe", *(key for name in self.variants for key in self.space(name))}
        settings = [key for key in runs if is_setting(key) and key not in shown]
        stale = [key for key in settings if live[key].nunique() <= 1 < runs[key].nunique()]
        unfilled = (key for key in runs if live[key].isna().all() and runs[key].notna().any())
        stale += [key for key in unfilled if is_setting(key) or is_metric(key)]
        return live.drop(columns=list({*stale} - {MAIN, TIE_BREAK, "test_error", "params"}))

    def space(self, variant: str) -> dict[str, dict[str, Any]]:
        """Each searched setting's range or values."""
        return _space(self.variants.get(variant, {}))

    def setting(self, row: Row, key: str) -> Any:
        """Of a row of this study's table, even if it is the same in every run."""
        if row.get(key) is not None or key in self.space(row["config"]):
            return row.get(key)
        value = look_up(self.variants.get(row["config"], {}), key)
        if isinstance(value, list):  # the search may have chosen some of its items
            chosen = [row.get(f"{key}.{index}") for index in range(len(value))]
            value = [item if one is None else one for one, item in zip(chosen, value, strict=True)]
        return None if value == {} else cell(value)


def _directions(variants: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    stated = []
    for keys in variants.values():
        metrics = with_directions(keys.get("metrics") or [], keys.get("search.objective", []))
        stated.append(own_directions(metrics))
    return _agreed(stated)


def _agreed(directions: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """A metric has a direction if all that state one agree."""
    agreed = {}
    for name in dict.fromkeys(name for some in directions for name in some):
        stated = {some.get(name, 0) for some in directions} - {0}
        agreed[name] = stated.pop() if len(stated) == 1 else 0
    return agreed


def load_source(path: Path, tracking_uri: str | None = None) -> Source:
    """A study's folder, a folder that holds a `runs.csv`, such a file, or `mlflow:NAME`."""
    given = str(path)
    if given.startswith(MLFLOW) and not path.exists():
        return _from_mlflow(given.removeprefix(MLFLOW), tracking_uri)
    if given.startswith(("http:/", "https:/")):
        raise InputError(f"for a study on a server, give {MLFLOW}NAME --tracking-uri ADDRESS")
    if (folder := StudyFolder(path)).exists():
        return Source.of(folder, folder.manifest(), runs_of(folder))
    if not path.exists() and ("results" / path).is_dir():
        raise InputError(f"{path} does not exist; did you mean {'results' / path}?")
    if not path.is_dir():
        if path.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path} is a study file; give its results, and --layout {path}")
        beside = _study_beside(path.parent) if path.name == "runs.csv" else []
        stated = _directions(_variants(beside))
        return Source(path.resolve().parent.name, given, read_runs(path, stated), stated=stated)
    if not (path / "runs.csv").exists():
        inside = [str(p) for p in sorted(path.iterdir()) if (p / "study.yaml").exists()]
        hint = f"; did you mean {' or '.join(inside[:3])}?" if inside else ""
        raise InputError(f"{path} is not a study's folder, and has no runs.csv{hint}")
    study = _study_beside(path)
    variants = _variants(study)
    stated = _directions(variants)
    runs = read_runs(path / "runs.csv", stated)
    if not set(runs.config[runs.stage == "final"]) <= variants.keys():  # it is another study's
        variants = {}
    return Source(path.resolve().name, given, runs, variants, read_choices(study), stated)


def names_of(sources: Sequence[Source]) -> list[str]:
    names = [source.name for source in sources]
    return names if len(set(names)) == len(names) else [source.given for source in sources]


def merged_table(sources: Sequence[Source], wanted: Sequence[str] = ()) -> pd.DataFrame:
    """Several studies' rows are told apart by a `study` column. `wanted` may add columns."""
    tables = [source.table(wanted) for source in sources]
    columns = list(dict.fromkeys(column for table in tables for column in table))
    if len(tables) == 1 and not any(is_setting(key) or key == "study" for key in wanted):
        return tables[0]
    known = {key for source in sources for keys in source.variants.values() for key in keys}
    more = [k for k in wanted if is_setting(k) and k not in columns and _is_known(k, known)]
    settings = [*filter(is_setting, columns), *more]
    rows = []
    for name, source, table in zip(names_of(sources), sources, tables, strict=True):
        looked_up = [key for key in settings if key not in table or key in wanted]
        for row in rows_of(table):
            rows.append(
                row | {key: source.setting(row, key) for key in looked_up} | {"study": name}
            )
    several = len(sources) > 1 or "study" in wanted
    first = dict.fromkeys([*["study"] * several, "config", *settings])
    floats = {column for table in tables for column in table.select_dtypes(float)} - {
        *first,
        "params",
    }
    merged = typed(rows, first | dict.fromkeys(columns), floats)
    merged.attrs[OWN] = _agreed([table.attrs[OWN] for table in tables])
    return merged


def _is_known(key: str, known: set[str]) -> bool:
    name, _, index = key.rpartition(".")
    return key in known or (index.isdecimal() and name in known)


def _from_mlflow(name: str, uri: str | None) -> Source:
    from capsweep.tracking.reader import read_experiment

    rows, settings, study = read_experiment(name, uri)
    variants = _variants(study)
    searched = (key for keys in variants.values() for key in _space(keys))
    order = {key: place for place, key in enumerate(next(iter(variants.values()), ()))}
    settings = [{k: one[k] for k in sorted(one, key=lambda k: order.get(k, 0))} for one in settings]
    runs = frame_of(rows, settings, searched)
    return Source(name, MLFLOW + name, runs, variants, read_choices(study), _directions(variants))


def _study_beside(folder: Path) -> list[Entry]:
    """The runs alone make a table, so a bad study file beside them does not stop it."""
    try:
        study = read_file(folder / "study.yaml") if (folder / "study.yaml").is_file() else []
        read_choices(study)
    except InputError as error:
        say(f"Warning: the study file is not used: {error}")
        return []
    return study


def _variants(study: list[Entry]) -> dict[str, dict[str, Any]]:
    """From a `study.yaml` that capsweep wrote, in which every variant lists its seeds."""
    variants: dict[str, dict[str, Any]] = defaultdict(dict)
    name = next((entry.value for entry in study if entry.key == "name"), "")
    for entry in study:
        own = entry.path[0] == "variants" and len(entry.path) > 2
        variants[entry.path[1] if own else name][".".join(entry.path[2 * own :])] = entry.value
    return {name: keys for name, keys in variants.items() if isinstance(keys.get("seeds"), list)}


def _space(keys: dict[str, Any]) -> dict[str, dict[str, Any]]:
    space: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in keys if isinstance(keys.get("search.objective"), list) else ():
        if key.startswith(_SPACE):
            setting, part = split_space_path(key.removeprefix(_SPACE).split("."))
            space[setting][part] = keys[key]
    return dict(space)
