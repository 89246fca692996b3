"""Where runs come from: a study's folder, a `runs.csv`, or MLflow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from capsweep.errors import InputError
from capsweep.formatting import format_value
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
from capsweep.planning.spec import RowSpec
from capsweep.records.as_stored import with_directions
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.study.dotted import flatten, look_up
from capsweep.study.folds import FOLDS, row_of
from capsweep.study.merging import split_space_path
from capsweep.study.space import Choices, Domain, active, parse_domain
from capsweep.study.table_settings import TableChoices, read_choices
from capsweep.study.yaml_files import Entry, read_file
from capsweep.tables.averaging import make_table, variant_of
from capsweep.tables.bootstrap import BOOTSTRAP, Bootstrap
from capsweep.tables.folds import joined_runs, joined_variants
from capsweep.tables.frames import Frame, Row, typed, unique
from capsweep.tables.runs import cell, frame_of, runs_of
from capsweep.tables.runs_csv import read_runs
from capsweep.tracking.reader import read_experiment

MLFLOW = "mlflow:"
_SPACE = "search.space."
_ALWAYS_SHOWN = (MAIN, TIE_BREAK, "test_error", "params")


@dataclass(frozen=True)
class Source:
    """One study's runs. `variants` has each variant's keys, where the study file is at hand."""

    name: str
    given: str
    runs: Frame
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    choices: TableChoices = field(default_factory=TableChoices)
    stated: dict[str, int] = field(default_factory=dict)  # the study's own metrics' directions
    folder: StudyFolder | None = None  # if it has the runs' predictions
    specs: Mapping[str, RowSpec] = field(default_factory=dict)  # by variant, if it has a folder

    @classmethod
    def of(cls, folder: StudyFolder, manifest: Manifest, runs: Frame) -> "Source":
        variants = {name: flatten(entry.settings) for name, entry in manifest.variants.items()}
        choices = TableChoices(**manifest.table)
        return cls(
            folder.path.resolve().name,
            str(folder.path),
            runs,
            variants,
            choices,
            _directions(variants),
            folder,
            manifest.variants,
        )

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.folder, own_columns(self.runs.columns, self.directions()))

    @cached_property
    def rows(self) -> dict[str, dict[str, Any]]:
        """As `variants`, but the test folds of a row are one."""
        return joined_variants(self.variants)

    @cached_property
    def search_runs(self) -> dict[str, list[Row]]:
        """By variant."""
        found = defaultdict(list)
        for run in self.runs.only("stage", "search").rows:
            found[variant_of(run["config"])].append(run)
        return dict(found)

    def table(self, wanted: Iterable[str] = ()) -> Frame:
        """The seed-averaged table. `wanted` may name further metrics to average."""
        names = (*wanted, *(f"test_{name}" for name in self.stated))
        if names not in self._tables:
            runs = joined_runs(self._without_superseded())
            columns = [name if name in runs.columns else as_error(name) for name in names]
            table = make_table(runs, self.rows, columns)
            self._tables[names] = replace(table, own=own_columns(runs.columns, self.directions()))
        return self._tables[names]

    @cached_property
    def _tables(self) -> dict[tuple[str, ...], Frame]:
        """A run ends by writing its table in several formats."""
        return {}

    def directions(self) -> dict[str, int]:
        """The direction of each of the user's own metrics, or 0 if the study states none."""
        unstated = dict.fromkeys(foreign_metrics(self.runs.columns), 0)
        return unstated | self.stated

    def _without_superseded(self) -> Frame:
        """The current runs, without the columns that only superseded runs fill or vary."""
        runs = self.runs
        current = runs.without("stage", "superseded")
        if len(current.rows) in (0, len(runs.rows)):
            return runs
        shown_if_constant = {"train.recipe", FOLDS}
        for name in self.variants:
            shown_if_constant.update(self.space(name))
        stale = []
        for key in runs.columns:
            if key in _ALWAYS_SHOWN or not (is_setting(key) or is_metric(key)):
                continue
            values_now = len(set(current.column(key)) - {None})
            values_ever = len(set(runs.column(key)) - {None})
            is_stale = values_now == 0 < values_ever
            if not is_stale and is_setting(key) and key not in shown_if_constant:
                is_stale = values_now <= 1 < values_ever
            if is_stale:
                stale.append(key)
        return current.dropping(stale)

    def space(self, variant: str) -> dict[str, dict[str, Any]]:
        """Each searched setting's range or values."""
        return _space(self.rows.get(variant) or self.variants.get(variant, {}))

    def domains(self, variant: str) -> dict[str, Domain]:
        return parse_space(self.space(variant))

    def setting(self, row: Row, key: str) -> Any:
        """A setting's value in a row of this study's table, even if it has no column."""
        if row.get(key) is not None or key in self.space(row["config"]):
            return row.get(key)
        value = look_up(self.rows.get(row["config"], {}), key)
        if isinstance(value, list):  # the search may have chosen some of its items
            chosen = [row.get(f"{key}.{index}") for index in range(len(value))]
            value = [item if one is None else one for one, item in zip(chosen, value, strict=True)]
        if value == {}:
            return None
        return cell(value)


def parse_space(space: Mapping[str, Mapping[str, Any]]) -> dict[str, Domain]:
    """One that capsweep wrote, whose values have their settings' types."""
    return {key: parse_domain(domain, lambda value: value) for key, domain in space.items()}


def point_of(run: Row, space: Mapping[str, Domain]) -> dict[str, Any]:
    """A run's values of the searched settings that have an effect in it, as the space has them."""
    point = {}
    for key, domain in space.items():
        if isinstance(domain, Choices):
            matches = [value for value in domain.values if _is_shown_as(value, run.get(key))]
            if matches:
                point[key] = matches[0]
        elif run.get(key) is not None:
            point[key] = run[key]
    return active(space, point)


def _is_shown_as(value: Any, shown: Any) -> bool:
    """A column of runs may have made text of a list, or a float of a whole number."""
    return bool(value == shown) or format_value(value) == format_value(shown)


def _directions(variants: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    stated = []
    for keys in variants.values():
        metrics = with_directions(keys.get("metrics") or [], keys.get("search.objective", []))
        stated.append(own_directions(metrics))
    return _agreed(stated)


def _agreed(directions: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Merge several statements of directions. A metric keeps one if all that state one agree."""
    stated: dict[str, set[int]] = defaultdict(set)
    for statement in directions:
        for name, direction in statement.items():
            stated[name].add(direction)
    agreed = {}
    for name, found in stated.items():
        found.discard(0)
        agreed[name] = found.pop() if len(found) == 1 else 0
    return agreed


def load_source(path: Path, tracking_uri: str | None = None) -> Source:
    """A study's folder, a folder that holds a `runs.csv`, such a file, or `mlflow:NAME`."""
    given = str(path)
    if given.startswith(MLFLOW) and not path.exists():
        return _from_mlflow(given.removeprefix(MLFLOW), tracking_uri)
    if given.startswith(("http:/", "https:/")):
        raise InputError(f"for a study on a server, give {MLFLOW}NAME --tracking-uri ADDRESS")
    folder = StudyFolder(path)
    if folder.exists():
        return Source.of(folder, folder.manifest(), runs_of(folder))
    if not path.exists() and ("results" / path).is_dir():
        raise InputError(f"{path} does not exist; did you mean {'results' / path}?")
    if path.is_dir():
        return _from_plain_folder(path)
    return _from_csv(path)


def _from_csv(path: Path) -> Source:
    if path.suffix.lower() in (".yaml", ".yml"):
        raise InputError(f"{path} is a study file; give its results, and --layout {path}")
    study = _study_beside(path.parent) if path.name == "runs.csv" else []
    stated = _directions(_variants(study))
    return Source(path.resolve().parent.name, str(path), read_runs(path, stated), stated=stated)


def _from_plain_folder(path: Path) -> Source:
    """A folder without records, which has a `runs.csv` and perhaps a `study.yaml`."""
    if not (path / "runs.csv").exists():
        inside = [str(p) for p in sorted(path.iterdir()) if (p / "study.yaml").exists()]
        hint = f"; did you mean {' or '.join(inside[:3])}?" if inside else ""
        raise InputError(f"{path} is not a study's folder, and has no runs.csv{hint}")
    study = _study_beside(path)
    variants = _variants(study)
    stated = _directions(variants)
    runs = read_runs(path / "runs.csv", stated)
    finals = runs.only("stage", "final").column("config")
    if not set(map(row_of, finals)) <= set(map(row_of, variants)):  # it is another study's
        variants = {}
    return Source(path.resolve().name, str(path), runs, variants, read_choices(study), stated)


def names_of(sources: Sequence[Source]) -> list[str]:
    """The studies' names, or their paths if two have the same name."""
    names = [source.name for source in sources]
    if len(set(names)) == len(names):
        return names
    return [source.given for source in sources]


def merged_table(sources: Sequence[Source], wanted: Sequence[str] = ()) -> Frame:
    """One table, in which a `study` column tells several studies apart.

    `wanted` may add columns.
    """
    tables = [source.table(wanted) for source in sources]
    if len(tables) == 1 and not any(is_setting(key) or key == "study" for key in wanted):
        return tables[0]
    columns: list[str] = []
    floats: set[str] = set()
    for table in tables:
        columns.extend(table.columns)
        floats.update(table.floats)
    settings = unique(filter(is_setting, columns))
    for key in wanted:
        if is_setting(key) and key not in settings and _is_known(key, sources):
            settings.append(key)

    rows = []
    for name, source, table in zip(names_of(sources), sources, tables, strict=True):
        looked_up = [key for key in settings if key not in table.columns or key in wanted]
        for row in table.rows:
            values = {key: source.setting(row, key) for key in looked_up}
            rows.append(row | values | {"study": name})

    first = ["config", *settings]
    if len(sources) > 1 or "study" in wanted:
        first.insert(0, "study")
    merged = typed(rows, unique(first + columns), floats - {*first, "params"})
    return replace(merged, own=_agreed([table.own for table in tables]))


def with_bootstraps(table: Frame, sources: Sequence[Source]) -> Frame:
    """The merged table, with a column that gives each row its study's `Bootstrap`."""
    by_name = dict(zip(names_of(sources), sources, strict=True))
    rows = []
    for row in table.rows:
        source = by_name.get(row.get("study", ""), sources[0])
        rows.append(row | {BOOTSTRAP: source.bootstrap})
    return replace(table, columns=[*table.columns, BOOTSTRAP], rows=rows)


def _is_known(key: str, sources: Sequence[Source]) -> bool:
    """Whether any variant has this setting, or a list of which it is an item."""
    name, _, index = key.rpartition(".")
    for source in sources:
        for keys in source.variants.values():
            if key in keys or (index.isdecimal() and name in keys):
                return True
    return False


def _from_mlflow(name: str, uri: str | None) -> Source:
    rows, logged_settings, study = read_experiment(name, uri)
    variants = _variants(study)
    searched: list[str] = []
    for keys in variants.values():
        searched.extend(_space(keys))
    # MLflow does not keep the settings' order, so they take that of the study file.
    first_variant = next(iter(variants.values()), {})
    order = {key: index for index, key in enumerate(first_variant)}
    settings = []
    for flat in logged_settings:
        settings.append(dict(sorted(flat.items(), key=lambda item: order.get(item[0], 0))))
    runs = frame_of(rows, settings, searched)
    return Source(name, MLFLOW + name, runs, variants, read_choices(study), _directions(variants))


def _study_beside(folder: Path) -> list[Entry]:
    """The folder's study file, if it has a sound one. The runs alone make a table too."""
    try:
        study = read_file(folder / "study.yaml") if (folder / "study.yaml").is_file() else []
        read_choices(study)
    except InputError as error:
        say(f"Warning: the study file is not used: {error}")
        return []
    return study


def _variants(study: list[Entry]) -> dict[str, dict[str, Any]]:
    """Each variant's settings, from a `study.yaml` that capsweep wrote, which lists their seeds."""
    variants: dict[str, dict[str, Any]] = defaultdict(dict)
    name = next((entry.value for entry in study if entry.key == "name"), "")
    for entry in study:
        if entry.path[0] == "variants" and len(entry.path) > 2:
            variants[entry.path[1]][".".join(entry.path[2:])] = entry.value
        else:
            variants[name][".".join(entry.path)] = entry.value
    return {name: keys for name, keys in variants.items() if isinstance(keys.get("seeds"), list)}


def _space(keys: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if not isinstance(keys.get("search.objective"), list):  # the variant has no search
        return {}
    space: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in keys:
        if key.startswith(_SPACE):
            setting, part = split_space_path(key.removeprefix(_SPACE).split("."))
            space[setting][part] = keys[key]
    return dict(space)
