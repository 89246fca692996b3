"""All files that one import path has read in this process, and whether they have changed since."""

import ast
import functools
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from capsweep.code_digest import imported_names, needed_for
from capsweep.reads import hooks
from capsweep.reads.files import MATCHING, absolute, file_digest, is_the_users, name_of

# Compiled code opens these, which no hook sees. They count if the source or a setting names them.
OPENED_UNSEEN = (".arrow", ".feather", ".h5", ".hdf5", ".onnx", ".parquet")


def files_read(owner: str, root: Path, only: str = "") -> dict[str, str]:
    """Their digests as they were read, by names that `path_of` takes.

    With `only`, a name in the owner's module, what this name does not lead to is left out.
    """
    return {name_of(owner, file, root): _digest_of(file) for file in files_of(owner, only)}


def note_settings(owner: str, values: Iterable[object]) -> None:
    """Count as read the files that these settings name, if no hook would see them opened."""
    for value in values:
        if isinstance(value, str) and value.endswith(OPENED_UNSEEN):
            hooks.note_a_setting(owner, value)


def files_of(owner: str, only: str = "") -> set[str]:
    start = module_file(owner.partition(":")[0])
    waiting = [*hooks.read_by[owner]]
    if start is not None:
        waiting.append(start)
    found = set()
    while waiting:
        file = waiting.pop()
        if file in found or _is_an_output(file):
            continue
        found.add(file)
        if only and file == start:
            waiting += _named_in(file, only)
            waiting += [other for other in hooks.read_by[file] if not other.endswith(".py")]
        else:
            hooks.read_by[file].update(_named_in(file, ""))
            waiting += hooks.read_by[file]
    return found


def has_changed(file: str) -> bool:
    return file_digest(file) != _digest_of(file)


def may_have_changed_unseen(owner: str) -> bool:
    """For modules that were imported before anything was recorded, as in a notebook.

    Each is run once more, on the side, to learn what it reads. Nothing tells what those files held
    at the first import, so they may have changed if they are newer than this process.
    """
    sources = {file for file in files_of(owner) if file.endswith(".py")} - hooks.executed
    if not sources:
        return False
    unrecorded = {}
    for name in list(sys.modules):
        file = module_file(name)
        if file in sources and not is_running(name):
            unrecorded[name] = file
    for name, file in unrecorded.items():
        scratch = {"__name__": name, "__file__": file, "__package__": sys.modules[name].__package__}
        with suppress(Exception, SystemExit), hooks.recording(owner):  # importing it will tell
            exec(compile(Path(file).read_bytes(), file, "exec"), scratch)
    if not unrecorded:
        return False
    paths = [Path(file.partition(MATCHING)[0]) for file in files_of(owner)]
    started = psutil.Process().create_time()
    return any(path.stat().st_ctime > started for path in paths if path.exists())


def is_running(module: str) -> bool:
    """Whether it is the script, or is being imported, so that running it again would recurse."""
    spec = getattr(sys.modules[module], "__spec__", None)
    return module == "__main__" or getattr(spec, "_initializing", False)


def forget_files(owners: list[str]) -> None:
    """Before their modules are imported again."""
    for owner in owners:
        hooks.read_by.pop(owner, None)
    for file in list(hooks.digests):
        if has_changed(file):
            del hooks.digests[file]
            hooks.read_by.pop(file, None)
    _mentions.cache_clear()


def module_file(module: str) -> str | None:
    """Of one that has been imported from source. A lazy module is not woken by the question."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py"):
        return None
    return absolute(file)


def _digest_of(file: str) -> str:
    if file not in hooks.digests:
        hooks.digests[file] = file_digest(file)
    return hooks.digests[file]


def _is_an_output(file: str) -> bool:
    """So is a listing that shows what the code writes."""
    folder, is_a_listing, pattern = file.partition(MATCHING)
    if not is_a_listing:
        return file in hooks.written
    paths = [Path(one) for one in hooks.written]
    return any(path.is_relative_to(folder) and path.match(Path(pattern).name) for path in paths)


def _named_in(file: str, only: str) -> list[str]:
    """An import of a module that is loaded already raises no event, so the source must tell."""
    modules, data_files = _mentions(file, only)
    files = list(data_files)
    for name in modules:
        imported = module_file(name)
        if imported is not None and is_the_users(imported):
            files.append(imported)
    return files


@functools.cache
def _mentions(file: str, only: str) -> tuple[list[str], list[str]]:
    """The modules that a source file may import, and the files that it may open unseen."""
    if not file.endswith(".py"):
        return [], []
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return [], []
    if only:
        tree = needed_for(only, tree)

    data_files = []
    for node in ast.walk(tree):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and text.endswith(OPENED_UNSEEN):
            places = [Path(file).parent / text, Path(text)]
            data_files += [str(path) for path in places if path.is_file()][:1]

    packages: list[str] = []
    for folder in Path(file).parents:
        if not (folder / "__init__.py").exists():
            break
        packages.insert(0, folder.name)
    package = ".".join(packages)
    return [package, *imported_names(tree, package)], data_files
