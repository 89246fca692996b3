"""Which files travel: capsweep, a study, and what the study names. Git has no say."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from capsweep.data.catalog import proper_name
from capsweep.data.own.decoding import is_picture
from capsweep.data.own.file_tree import is_hidden
from capsweep.data.own.table_columns import is_of_splits
from capsweep.data.own.table_files import TABLE_SUFFIXES
from capsweep.errors import InputError
from capsweep.executors.shipping.modules import module_files, strings, with_imports
from capsweep.executors.shipping.receiver import CODE, MENTIONED, NAMED
from capsweep.executors.shipping.shipment import Shipment, is_a_private_key
from capsweep.records.folder import StudyFolder
from capsweep.study.keys import chooser_of
from capsweep.study.loading import read_unchecked
from capsweep.study.shipped import shipped_studies

INSTALLED_FROM = ("pyproject.toml", "README.md", "cluster/constraints.txt")
PACKAGE_FOLDERS = {"capsweep": (".py", ".c", ".h", ".jinja"), "search_spaces": (".yaml",)}
OPTIONS_WITH_A_VALUE = ("--out", "--address", "--storage")  # of `capsweep run`
_IMPORT_PATH = re.compile(r"([\w.]+):[\w.]+")
_OVERRIDE = re.compile(r"[^/]*=")


def capsweep_itself() -> Shipment:
    """capsweep's own files, from the checkout that is the current folder."""
    shipment = Shipment(Path.cwd())
    for name in INSTALLED_FROM:
        shipment.add(Path(name), CODE)
    for name, suffixes in PACKAGE_FOLDERS.items():
        add_by_suffix(shipment, Path(name), suffixes)
    return shipment


def for_submission(script: Path, arguments: Sequence[str], default_study: str) -> Shipment:
    """What `ray submit` needs for a script, which is `capsweep/run.py` or one of the user's."""
    shipment = capsweep_itself()
    if script.resolve() == shipment.checkout / "capsweep" / "run.py":
        study, overrides = _study_and_overrides(arguments)
        _add_study(shipment, study or default_study, overrides, CODE)
        return shipment
    imported = with_imports([script.absolute()], [shipment.checkout])
    add_modules(shipment, imported, folders_too=False)
    for text in [*arguments, *strings(script)]:
        if text.lower().endswith((".yaml", ".yml")):
            _add_study(shipment, text, [], MENTIONED)
        else:
            _add_mentioned(shipment, shipment.checkout, text, folders_too=False)
    return shipment


def _study_and_overrides(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    study = None
    overrides = []
    words = iter(arguments)
    for word in words:
        if word in OPTIONS_WITH_A_VALUE:
            next(words, None)
        elif word.startswith("-"):
            continue
        elif _OVERRIDE.match(word) and not os.path.lexists(word):
            overrides.append(word)
        elif study is None:
            study = word
    return study, overrides


def _add_study(shipment: Shipment, study: str, overrides: Sequence[str], kind: str) -> None:
    """A fault in the study is left for the head to name, and so is a file that only it has."""
    path = Path(study)
    if not _is_a_file(path):
        path = shipped_studies(Path("search_spaces")).get(study, path)
    if not _is_a_file(path):
        return
    shipment.add(path, kind)
    if path.name == "study.yaml" and StudyFolder(path.parent).exists():
        shipment.add(path.parent, NAMED)  # to go on where it stopped
    try:
        entries, model_folders = read_unchecked(path, overrides)
    except InputError:
        return
    for folder in model_folders:
        if not shipment.is_the_top(folder):
            add_by_suffix(shipment, folder, (".py",))
    folders = [shipment.checkout, path.resolve().parent, *model_folders]
    for entry in entries:
        for key, text in texts(entry.path, entry.value):
            add_setting(shipment, key, text, folders)


def texts(key: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each text in a value, with the setting that it is for, whether set or searched."""
    if key[:2] == ("search", "space"):
        key = key[2:-1] if key[-1] == "values" else key[2:]
    if isinstance(value, str) and key:
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from texts(key, item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from texts((*key, *name.split(".")), item)


def add_setting(shipment: Shipment, key: tuple[str, ...], text: str, folders: list[Path]) -> None:
    is_data = key[0] == "data"
    import_path = _IMPORT_PATH.fullmatch(text)
    if is_data and key[-1] == "path":
        _add_images(shipment, Path(text))
    elif is_data and key[-1] == "root":
        _add_named_sets(shipment, Path(text))
    elif key == ("train", "init_from"):
        _add_named(shipment, Path(text))
    elif import_path:
        files = with_imports(module_files(import_path[1], folders), folders)
        add_modules(shipment, files, folders_too=is_data)
    elif chooser_of(".".join(key)):  # an argument of the user's model, loss or augmentation
        _add_mentioned(shipment, shipment.checkout, text, folders_too=False)


def _add_named(shipment: Shipment, path: Path) -> None:
    if shipment.is_the_top(path):
        raise InputError(
            "the study names the whole checkout as its images or its starting point, and that is "
            "not sent to the cluster. Move them to a folder of their own"
        )
    shipment.add(path, NAMED)


def _add_images(shipment: Shipment, path: Path) -> None:
    """A table stands for its folder, unless that is the whole checkout."""

    def is_of_the_table(file: Path) -> bool:
        is_a_table = file.name.lower().endswith(TABLE_SUFFIXES)
        return is_picture(file.name) or (is_a_table and is_of_splits(file.name))

    _add_named(shipment, path)
    if not _is_a_file(path) or not path.name.lower().endswith(TABLE_SUFFIXES):
        return
    if shipment.is_the_top(path.parent):
        shipment.add(path.parent, NAMED, is_of_the_table)
    else:
        shipment.add(path.parent, NAMED)


def _add_named_sets(shipment: Shipment, root: Path) -> None:
    if not shipment.is_the_top(root):
        shipment.add(root, NAMED)
        return
    for folder in root.glob("*/"):
        if proper_name(folder.name):
            shipment.add(folder, NAMED)


def add_modules(shipment: Shipment, files: Iterable[Path], folders_too: bool) -> None:
    """Add modules, the rest of their packages, and the files that their code mentions."""
    for file in files:
        shipment.add(file, CODE)
        if file.name == "__init__.py" and not shipment.is_the_top(file.parent):
            add_by_suffix(shipment, file.parent, (".py",))
        for text in set(strings(file)):
            for start in {file.parent, shipment.checkout}:
                _add_mentioned(shipment, start, text, folders_too)


def _add_mentioned(shipment: Shipment, start: Path, text: str, folders_too: bool) -> None:
    """Any text may happen to be a path, so it has to be a plain one."""
    parts = Path(text).parts
    if not parts or any(map(is_hidden, parts)):
        return
    path = start / text
    with suppress(OSError, ValueError):  # too long for a path, or with a null in it
        if path.is_dir():
            is_wanted = folders_too and not shipment.is_the_top(path)
        else:
            is_wanted = path.is_file() and not is_a_private_key(path)
        if is_wanted:
            shipment.add(path, MENTIONED)


def add_by_suffix(shipment: Shipment, folder: Path, suffixes: tuple[str, ...]) -> None:
    shipment.add(folder, CODE, lambda file: file.suffix in suffixes)


def _is_a_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113, since Path.is_file raises for a long name
