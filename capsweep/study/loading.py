"""From a file and overrides to a study: its name, its variants and its matrix."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from capsweep.errors import InputError, did_you_mean, suggestion
from capsweep.fields import as_list
from capsweep.formatting import format_value
from capsweep.messages import say
from capsweep.study import dict_studies, in_vain, table_names
from capsweep.study.configs import DEFAULT_MODEL, GENERAL, model_keys
from capsweep.study.keys import CHOOSERS, setting_of
from capsweep.study.merging import Layers, is_auto, named_in_when, normalise, split_space_path
from capsweep.study.overrides import read_override
from capsweep.study.starts import given_starts, unheard_starts, with_starts
from capsweep.study.study import Study
from capsweep.study.table_settings import check_settings, is_called, read_choices
from capsweep.study.variants import COMMON_KEYS, check_key, each_fold, known_keys, make_variant
from capsweep.study.yaml_files import Entry, read_file
from capsweep.user_code import forget_edited, look_in

_MOST_VARIANTS = 10_000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_VARIANT_KEYS = ("data", "model", "train", "seeds", "resources", "search", "metrics")
_STUDY_KEYS = ("name", "variants", "matrix", "model_folders", "table")
_OF_A_WRITTEN_FILE = {"data.root", "data.split_seed", "resources.parallel_runs", "train.schedule"}
# These lie beside study folders.
_TAKEN_NAMES = ("mlflow.db", "mlflow-ui.log", "mlartifacts", "published")


def load_study(given: Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Study:
    """Read and check a study. Raises `InputError`, naming the file and line or the argument.

    It warns on stderr of metrics that the `table` section names and no run will have.
    """
    study, warnings = _load(given, overrides)
    if study.in_vain and overrides:
        study = replace(study, in_vain=_still_in_vain(study, given, overrides))
    for warning in dict.fromkeys(warnings):
        say(f"Warning: {warning}")
    return study


def _still_in_vain(
    study: Study, given: Path | Mapping[str, Any], overrides: Sequence[str]
) -> dict[str, str]:
    """The file may keep a setting that only an argument has made idle, as `model=cnn` does β."""
    try:
        of_the_file = _load(given, ())[0].in_vain
    except InputError:  # it may need the arguments
        of_the_file = study.in_vain
    problems = {}
    for key, problem in study.in_vain.items():
        if key in of_the_file or problem.startswith("argument "):
            problems[key] = problem
    return problems


def _load(given: Path | Mapping[str, Any], overrides: Sequence[str]) -> tuple[Study, list[str]]:
    """The study, and warnings about its `table` section."""
    if isinstance(given, Path):
        path = given
        entries = read_file(given)
    else:
        path = Path(dict_studies.SOURCE)
        entries = dict_studies.read_dict(given)
    draft = _read_draft(path, entries, overrides)
    name = _checked_name(draft.name)
    look_in([Path.cwd(), path.resolve().parent, *draft.model_folders])
    forget_edited()

    row_names = []
    row_layers = []
    for row, layers in draft.rows(name):
        row_names.append(row)
        row_layers.append(layers)
    known: set[str] = set()
    for layers in row_layers:
        known |= known_keys(layers)
    draft.check_keys(known, row_layers)
    draft.check_search_has_a_space()
    repeated = [row for row, count in Counter(row_names).items() if count > 1]
    if repeated:
        raise InputError(f"{path}: two rows are named {min(repeated)!r}; rename a variant")

    table = read_choices(draft.table)
    idle_recipes = dict(in_vain.idle_recipes(row_layers))
    variants = []
    for row, layers in zip(row_names, row_layers, strict=True):
        names_no_recipe = _names_no_recipe(layers)
        if names_no_recipe:
            layers.add_default(Entry(("train", "recipe"), GENERAL, str(path), path.parent))
        variant = make_variant(row, layers, str(path))
        variant = replace(variant, names_no_recipe=names_no_recipe)
        variant = in_vain.without_idle_search(variant)
        variants.append(with_starts(variant, layers))
    check_settings(draft.table, known, table_names.own_metric_columns(variants))
    if table.baseline and not any(is_called(row, table.baseline) for row in row_names):
        blamed = [entry for entry in draft.table if entry.key == "table.baseline"][-1]
        hint = suggestion(table.baseline, row_names)
        raise blamed.error(f"table.baseline is {table.baseline!r}, which names no row. {hint}")

    problems = dict(in_vain.empty_keys(entries))
    problems.update(draft.unused_entries())
    rows = list(zip(variants, row_layers, strict=True))
    problems.update(in_vain.idle_everywhere(rows))
    problems.update(in_vain.idle_auto(rows))
    problems.update(unheard_starts(rows))
    problems.update(idle_recipes)
    planned = itertools.chain.from_iterable(map(each_fold, variants))
    study = Study(name, tuple(planned), table, problems)
    return study, list(table_names.unknown_metrics(study, draft.table, known))


def _names_no_recipe(layers: Layers) -> bool:
    """A file that capsweep wrote has all its defaults filled in, and so takes none."""
    keys = {*layers.entries, *layers.space}
    return "train.recipe" not in keys and not keys >= _OF_A_WRITTEN_FILE


def read_unchecked(path: Path, overrides: Sequence[str]) -> tuple[list[Entry], list[Path]]:
    """The entries that are in force in any row, and the `model_folders`.

    It imports none of the user's code, and opens no file but the study. Raises `InputError`.
    """
    draft = _read_draft(path, read_file(path), overrides)
    return list(draft.entries_in_force()), draft.model_folders


def _read_draft(path: Path, entries: list[Entry], overrides: Sequence[str]) -> "_Draft":
    default_name = Entry(("name",), path.stem, str(path), path.parent)
    draft = _Draft(default_name)
    draft.base = draft.sort(entries, None)
    for argument in overrides:
        draft.override(read_override(argument, list(draft.variants)))
    return draft


@dataclass
class _Draft:
    """Entries sorted by the part of the study that they belong to."""

    name: Entry
    model_folders: list[Path] = field(default_factory=list)
    table: list[Entry] = field(default_factory=list)
    base: list[Entry] = field(default_factory=list)
    variants: dict[str, list[Entry]] = field(default_factory=dict)
    matrix: dict[str, Entry] = field(default_factory=dict)
    arguments: list[list[Entry]] = field(default_factory=list)
    variant_arguments: dict[str, list[Entry]] = field(default_factory=dict)

    def sort(self, entries: list[Entry], into: dict[str, list[Entry]] | None) -> list[Entry]:
        """Store the entries about the whole study, and return those that every variant gets."""
        common = []
        for entry in entries:
            _check_first_key(entry, (*_VARIANT_KEYS, *_STUDY_KEYS))
            if entry.key == "name":
                if entry.value is not None:
                    self.name = entry
            elif entry.key == "model_folders":
                self.model_folders = [entry.folder / str(f) for f in as_list(entry.value or [])]
            elif entry.path[0] == "table":
                self.table.append(entry)
            elif entry.path[0] == "variants":
                self._add_to_variant(entry, into)
            elif entry.path[0] == "matrix":
                self._add_axis(entry)
            else:
                common.append(normalise(entry))
        return common

    def override(self, entries: list[Entry]) -> None:
        common = self.sort(entries, self.variant_arguments)
        self.arguments.append(common)
        for entry in common:
            for key in list(self.matrix):
                if f"{key}.".startswith(f"{entry.key}."):
                    del self.matrix[key]

    def _add_to_variant(self, entry: Entry, arguments: dict[str, list[Entry]] | None) -> None:
        if len(entry.path) <= 2 and entry.value not in (None, {}):
            raise entry.error(
                f"{entry.key} is {entry.value!r}, but variants are names with settings, "
                "such as small: {model.widths: [32, 8, 8, 8]}"
            )
        if len(entry.path) == 1:
            self.variants.clear()
            return
        name = entry.path[1]
        if not name.strip() or _CONTROL.search(name):
            raise entry.error(f"{name!r} cannot name a variant; use one line of text")
        if arguments is not None and name not in self.variants and entry.value != {}:
            raise entry.error(
                f"unknown variant {name}. {suggestion(name, self.variants)} "
                f"To add it, give variants.{name}={{}} first."
            )
        self.variants.setdefault(name, [])
        if len(entry.path) > 2:
            own = replace(entry, path=entry.path[2:])
            _check_first_key(own, _VARIANT_KEYS)
            target = self.variants if arguments is None else arguments
            target.setdefault(name, []).append(normalise(own))
        elif arguments is not None and entry.value is None:
            del self.variants[name]

    def _add_axis(self, entry: Entry) -> None:
        if len(entry.path) == 1:
            if entry.value not in (None, {}):
                raise entry.error("matrix should give settings a list of values each")
            self.matrix.clear()
            return
        path = entry.path[1:]
        if path in (("data",), ("model",)):
            path = (*path, "name")
        if path == ("search",):
            path = ("search", "space")
        axis = replace(entry, path=path, value=as_list(entry.value))
        _check_first_key(axis, _VARIANT_KEYS)
        if entry.value is None:
            self.matrix.pop(axis.key, None)
        elif not axis.value or len({*map(format_value, axis.value)}) < len(axis.value):
            raise entry.error(f"{entry.key} should list one or more values, each once")
        else:
            self.matrix[axis.key] = axis

    def rows(self, study: str) -> Iterator[tuple[str, Layers]]:
        """Every variant at every combination of the matrix axes that its model has."""
        axes = []  # for each axis, an entry for each of its values
        for axis in self.matrix.values():
            axes.append([replace(axis, value=value) for value in axis.value])
        size = math.prod(map(len, axes)) * max(len(self.variants), 1)
        if size > _MOST_VARIANTS:
            raise InputError(f"the study has {size:,} rows; the limit is {_MOST_VARIANTS:,}")
        for name in self.variants or [""]:
            self._check_overlaps(name)
            seen = set()
            for cell in itertools.product(*axes):
                layers = self._layers(name, list(cell))
                known = known_keys(layers)
                parts = [name] if name else []
                for entry in cell:
                    if setting_of(entry.key) in known:
                        parts.append(f"{entry.key}={format_value(entry.value)}")
                label = " ".join(parts) or study
                self._check_own_keys(name, known)
                if label not in seen:
                    seen.add(label)
                    yield label, layers

    def entries_in_force(self) -> Iterator[Entry]:
        """An axis of the matrix has all its values."""
        for name in self.variants or [""]:
            layers = self._layers(name, list(self.matrix.values()))
            yield from layers.entries.values()
            for fields in layers.space.values():
                yield from fields.values()

    def _layers(self, name: str, cell: list[Entry]) -> Layers:
        layers = Layers()
        for layer in (self.base, self.variants.get(name, []), cell):
            layers.add(layer)
        for entry in self.variant_arguments.get(name, []):
            layers.add([entry], whole_domains=False)
        for layer in self.arguments:
            layers.add(layer, whole_domains=False)
        return layers

    def check_keys(self, known: set[str], rows: list[Layers]) -> None:
        """Raise for a setting that no row has.

        The file may keep the settings of a model that the command line swaps for another.
        """
        allowed_in_file = set(known)
        if _sets_the_model(*self.arguments, *self.variant_arguments.values()):
            for name in self.variants or [""]:
                allowed_in_file |= self._keys_in_the_file(name)
        for entry in self.base:
            check_key(entry, _named_setting(entry), allowed_in_file)
        for entry in itertools.chain(self.matrix.values(), *self.arguments):
            check_key(entry, _named_setting(entry), known)
        for layers in rows:
            for entry, key in _mentioned_settings(layers):
                check_key(entry, key, allowed_in_file)

    def _keys_in_the_file(self, variant: str) -> set[str]:
        layers = Layers()
        layers.add(self.base)
        layers.add(self.variants.get(variant, []))
        return known_keys(layers)

    def _check_own_keys(self, name: str, known: set[str]) -> None:
        """What a variant sets itself must suit its model, unless a later layer swaps the model."""
        own_arguments = self.variant_arguments.get(name, [])
        if _sets_the_model(self.matrix.values(), own_arguments, *self.arguments):
            known = known | self._keys_in_the_file(name)
        for entry in (*self.variants.get(name, []), *own_arguments):
            check_key(entry, _named_setting(entry), known, f" in variant {name}")

    def _check_overlaps(self, name: str) -> None:
        own = self.variants.get(name, [])
        if in_vain.is_whole(map(_named_setting, own)):  # it has the study's own config too
            return
        searched = {_named_setting(entry) for entry in own if _searches(entry)} - {"search.space"}
        searched -= {_named_setting(entry) for entry in own if named_in_when(entry)}
        for entry in own:
            if entry.key in searched:
                raise entry.error(f"variant {name} sets {entry.key}, and searches it; keep one")

    def unused_entries(self) -> in_vain.Problems:
        """What a variant sets for itself, and none of its rows uses."""
        for name, own in self.variants.items():
            for entry in own:
                key = _named_setting(entry)
                if key in self.matrix and key in entry.key:
                    yield key, f"{entry.where}: the matrix replaces {key} of variant {name}"
            given = (*own, *self.variant_arguments.get(name, []))
            if any(map(_searches, itertools.chain(self.base, given, *self.arguments))):
                continue
            for entry in given:
                if entry.path[0] == "search" and entry.value not in (None, {}):
                    problem = f"{entry.key} is not used, as {name} has no space"
                    yield entry.key, f"{entry.where}: {problem}"
                    break

    def check_search_has_a_space(self) -> None:
        layers = (self.base, *self.variants.values(), *self.variant_arguments.values())
        entries = list(itertools.chain(*layers, *self.arguments))
        if any(map(_searches, entries)) or "search.space" in self.matrix:
            return
        for entry in entries:
            if entry.path[0] == "search" and len(entry.path) > 1:
                raise entry.error(
                    "there is nothing to search; set search: auto, or fill search.space"
                )


def _sets_the_model(*layers: Iterable[Entry]) -> bool:
    """Or a user's loss or augmentation, which bring settings as a model does."""
    return any(_named_setting(entry) in CHOOSERS for entry in itertools.chain(*layers))


def _mentioned_settings(layers: Layers) -> Iterator[tuple[Entry, str]]:
    """Those that a `when` or `search.start` names."""
    for fields in layers.space.values():
        for entry in fields.values():
            if named_in_when(entry):
                yield entry, named_in_when(entry)
    for start in given_starts(layers):
        for key, entry in start.entries.items():
            yield entry, key


def _searches(entry: Entry) -> bool:
    if is_auto(entry):
        return True
    return entry.path[:2] == ("search", "space") and len(entry.path) > 2 and entry.value is not None


def _named_setting(entry: Entry) -> str:
    """The setting that an entry sets or searches; a whole section counts as a known one."""
    if entry.path[:2] == ("search", "space") and len(entry.path) > 2:
        return split_space_path(entry.path[2:])[0]
    return entry.key if len(entry.path) > 1 else "seeds"


def _check_first_key(entry: Entry, allowed: Sequence[str]) -> None:
    first = entry.path[0]
    if first not in allowed:
        nested = [key for key in (*COMMON_KEYS, *model_keys(DEFAULT_MODEL)) if "." in key]
        hint = did_you_mean(first, [*allowed, *nested]) or suggestion(first, allowed)
        raise entry.error(f"unknown key {first}. {hint}")


def _checked_name(entry: Entry) -> str:
    name = entry.value
    is_folder_name = (
        isinstance(name, str)
        and re.fullmatch(r"[^/\\.\s]([^/\\]*[^/\\\s])?", name)
        and not _CONTROL.search(name)
        and len(name.encode()) <= 200
    )
    if not is_folder_name:
        raise entry.error(
            f"the name {name!r} cannot name a folder: use up to 200 bytes of text without "
            "slashes or a leading dot"
        )
    if name.lower() in _TAKEN_NAMES:
        raise entry.error(f"the name {name} is kept for capsweep's own files; set another name")
    return name
