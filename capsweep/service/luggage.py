"""Which of the user's files go with a submitted study."""

import os
from collections.abc import Iterator
from pathlib import Path

from capsweep import reads
from capsweep.data.own.table_files import TABLE_SUFFIXES
from capsweep.errors import InputError
from capsweep.executors.shipping import selection
from capsweep.executors.shipping.modules import with_imports
from capsweep.executors.shipping.parcel import Parcel
from capsweep.executors.shipping.receiver import MENTIONED
from capsweep.messages import say
from capsweep.reads.secrets import may_be_secret
from capsweep.study.study import Study
from capsweep.user_code import added_folders, is_installed

MOST_BYTES = 80 * 10**6  # Ray takes uploads of up to 100 MiB
TOO_LARGE = f"too large to send (over {MOST_BYTES // 10**6} MB)"
_COMPILED = (".so", ".pyd")


def module_roots(study: Study) -> list[Path]:
    """The folders from which the study imports the user's code, in Python's order."""
    roots = [Path(os.path.normpath(Path(folder).absolute())) for folder in added_folders()]
    own = sorted(own.root for own in study.own_sources() if not is_installed(own.root))
    return list(dict.fromkeys([root for root in own if root not in roots] + roots))


def code_of(study: Study, far: bool) -> set[Path]:
    """The study's modules, and what they read or mention. A `far` machine has nothing else."""
    roots = module_roots(study)
    parcel = Parcel(roots, whole_folders=far)
    data_sets = set()
    for variant in study.variants:
        data_sets.update(variant.first_config().data.own_origins())
    for own in study.own_sources():
        if is_installed(own.root):
            continue
        files = with_imports(own.files, roots)
        selection.add_modules(parcel, files, folders_too=not far or own.path in data_sets)
        for package in filter(Path.is_dir, own.modules):
            selection.add_by_suffix(parcel, package, _COMPILED)
        for name in reads.files_read(own.path, own.root):
            file = Path(reads.path_of(name, own.root))
            if file.is_file():
                parcel.add(file, MENTIONED)
    if not far:
        return parcel.paths
    private = set(filter(is_private, parcel.paths))
    for path in sorted(private):
        say(f"{path} is not sent, since it may hold a secret")
    return parcel.paths - private


def is_private(file: Path) -> bool:
    """A module goes along in any case, since the study cannot run without it."""
    return file.suffix != ".py" and may_be_secret(file)


def named_paths(study: Study) -> dict[str, tuple[str, ...]]:
    """The images and starting points that the study names, each with its setting."""
    named = {}
    for variant in study.variants:
        for key, text in selection.texts((), variant.to_tree()):
            is_data = key[0] == "data" and key[-1] in ("path", "root")
            if is_data or key == ("train", "init_from"):
                named[text] = key
    return named


def check_the_data_is_there(study: Study, far: bool) -> None:
    """A `far` machine may have what this one lacks, but not in the project's own folders."""
    project = [Path.cwd(), *map(Path, added_folders())]
    for text, key in named_paths(study).items():
        path = Path(text).expanduser()
        may_be_there = far and not any(folder in path.parents for folder in project)
        if key[-1] != "root" and not path.exists() and not may_be_there:
            raise InputError(f"{'.'.join(key)}: {text} does not exist")


def data_of(study: Study) -> tuple[set[Path], list[str]]:
    """The files that are small enough to send, and the study's paths that name them."""
    parcel = Parcel([], whole_folders=True)
    moved = []
    for text, key in named_paths(study).items():
        path = Path(text).expanduser()
        if not path.exists():
            say(f"{text} is not on this machine, so the cluster's head must have it")
        elif not _is_small(path, parcel):
            say(f"{text} is {TOO_LARGE}, so the cluster's head must have it")
        else:
            selection.add_setting(parcel, key, str(path), [])
            moved.append(text)
    return parcel.paths, moved


def _is_small(path: Path, parcel: Parcel) -> bool:
    """It stops counting at the limit, since a data set may have millions of files."""
    is_a_table = path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES)
    if is_a_table and not parcel.is_the_top(path.parent):
        path = path.parent
    total = 0
    for file in _files_in(path):
        total += file.stat().st_size
        if total > MOST_BYTES:
            return False
    return True


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        yield from filter(Path.is_file, [Path(folder, name) for name in names])
