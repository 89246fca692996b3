"""Which files are the user's, what they hold, and names for them that move with a project.

A file is the text of its path. That is absolute, unless it was opened from the current folder. A
listing of a folder is a file too: the folder, `MATCHING`, and a pattern.
"""

import ast
import functools
import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from capsweep.code_digest import digest_of_trees
from capsweep.provenance import PACKAGE

MISSING = "missing"  # the digest of a file that is not there
MATCHING = " matching "

_INSTALLED = ("site-packages", "dist-packages")
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr/lib", "/usr/share")
_CACHES = (".cache", ".triton", "__pycache__", "torchinductor_")
_MOST_STEPS_UP = 2  # from a model's folder to a file that is taken to move with it


def name_of(owner: str, file: str, root: Path) -> str:
    """As a run stores it. `root` is the folder that holds the owner's module."""
    path, separator, pattern = file.partition(MATCHING)
    if not Path(path).is_absolute():
        path = f"./{path}"
    elif Path(os.path.relpath(path, root)).parts.count("..") <= _MOST_STEPS_UP:
        path = os.path.relpath(path, root)
    return f"{owner} {path}{separator}{pattern}"


def owner_of(name: str) -> str:
    return name.partition(" ")[0]


def file_in(name: str) -> str:
    return name.partition(" ")[2]


def path_of(name: str, root: Path) -> str:
    """Where a named file is now, if its owner's module lies in `root`."""
    path, separator, pattern = file_in(name).partition(MATCHING)
    start = Path.cwd() if path.startswith("./") else root
    return os.path.normpath(start / path) + separator + pattern


def file_digest(file: str) -> str:
    """Comments, docstrings and formatting are no change of a Python file."""
    folder, is_a_listing, pattern = file.partition(MATCHING)
    path = Path(file)
    try:
        if is_a_listing and Path(folder).is_dir():
            return _short(repr(_listing(Path(folder), pattern)))
        if path.is_dir():
            return _short(str(path.readlink())) if path.is_symlink() else "folder"
        found = path.stat()
        return _hashed(path.resolve(), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    except (OSError, ValueError):
        return MISSING


def _listing(folder: Path, pattern: str) -> list[str]:
    names = []
    for path in folder.glob(pattern):
        inner = path.relative_to(folder)
        if not any(part.startswith((".", "__pycache__")) for part in inner.parts):
            names.append(inner.as_posix())
    return sorted(names)


@functools.lru_cache(maxsize=1024)
def _hashed(path: Path, *_: int) -> str:
    """The further arguments change with the file, so that large weights are read once."""
    if not path.is_file():
        return MISSING
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return digest_of_trees([ast.parse(path.read_bytes())])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


@functools.lru_cache(maxsize=4096)
def is_the_users(file: str) -> bool:
    path = Path(absolute(file.partition(MATCHING)[0]))
    if any(part in _INSTALLED or part.startswith(_CACHES) for part in path.parts):
        return False
    libraries = [Path(os.__file__).parent, PACKAGE, platformdirs.user_cache_path()]
    libraries += map(Path, _SYSTEM)
    return not any(path.is_relative_to(folder) for folder in libraries)


def absolute(file: str) -> str:
    """Without `..`, but with its links, so that it stays beside its owner's folder."""
    return os.path.abspath(file)  # noqa: PTH100
