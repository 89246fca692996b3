"""The files that a user's model or metric reads: its helpers, its settings and its weights.

They are recorded by Python's audit hooks, as the code imports and opens them. A process imports a
module only once, and a model may cache a file, so what is recorded is kept for the whole process.
Installed libraries, caches, the system's files, and files that the code itself writes are left out.
"""

import ast
import functools
import hashlib
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

import platformdirs

from capsweep.code_digest import digest_of_trees, imported_names, needed_for
from capsweep.provenance import PACKAGE

MISSING = "missing"  # the digest of a file that is not there

_INSTALLED = ("site-packages", "dist-packages")
_SYSTEM = ("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr/lib", "/usr/share")
_CACHES = (".cache", ".triton", "__pycache__", "torchinductor_")
_SOURCE_READERS = ("importlib", "linecache", "tokenize")  # for imports and tracebacks
_READERS_IN_C = (
    ("safetensors", "safe_open"),
    ("safetensors.torch", "safe_open"),
    ("torch.jit", "load"),
)
_MOST_STEPS_UP = 2  # from a model's folder to a file that is taken to move with it

_owner: ContextVar[str | None] = ContextVar("owner", default=None)
# A file is the text of its path. That is absolute, unless it was opened from the current folder.
_read_by: dict[str, set[str]] = defaultdict(set)  # by an owner, or by a module as it was imported
_digests: dict[str, str] = {}  # of each file, when it was last read
_written: set[str] = set()


@contextmanager
def recording(owner: str) -> Iterator[None]:
    """Note what the user's code reads in this thread, for the import path `owner`."""
    _install_the_hook()
    _announce_reads_in_c()
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


def files_read(owner: str, root: Path, only: str = "") -> dict[str, str]:
    """Digests of all that an import path has read in this process, by names that `path_of` takes.

    With `only`, a name in its module, imports that this name does not lead to are left out.
    """
    return {f"{owner} {_portable(file, root)}": _digest_of(file) for file in _files(owner, only)}


def owner_of(name: str) -> str:
    return name.partition(" ")[0]


def file_in(name: str) -> str:
    return name.partition(" ")[2]


def path_of(name: str, root: Path) -> Path:
    """Where a recorded file is now, if its owner's module lies in `root`."""
    path = file_in(name)
    if path.startswith("./"):
        return Path(path).absolute()
    return Path(os.path.normpath(root / path))


def file_digest(path: Path) -> str:
    """Comments, docstrings and formatting are no change of a Python file."""
    try:
        found = path.stat()
        return _hashed(path.absolute(), found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    except OSError:
        return MISSING


def edited_files(owner: str) -> list[Path]:
    """All files of an import path if one of them has changed since it was read, or else none."""
    files = _files(owner)
    if all(file_digest(Path(file)) == _digest_of(file) for file in files):
        return []
    return [Path(file) for file in files]


def forget_edits(owners: list[str]) -> None:
    """Before their modules are imported again."""
    for owner in owners:
        _read_by.pop(owner, None)
    for file, digest in list(_digests.items()):
        if file_digest(Path(file)) != digest:
            del _digests[file]
            _read_by.pop(file, None)
    _imports_of.cache_clear()


def _files(owner: str, only: str = "") -> set[str]:
    module = owner.partition(":")[0]
    start = module_file(module)
    waiting = [*_read_by[owner]]
    if start is not None:
        waiting.append(start)
    found = set()
    while waiting:
        file = waiting.pop()
        if file in found or file in _written:
            continue
        found.add(file)
        if only and file == start:
            waiting += _imported_files(file, only)
            waiting += [other for other in _read_by[file] if not other.endswith(".py")]
        else:
            _read_by[file].update(_imported_files(file))
            waiting += _read_by[file]
    return found


def _imported_files(file: str, only: str = "") -> list[str]:
    """An import of a module that is loaded already raises no event, so the source must tell."""
    files = []
    for name in _imports_of(file, only):
        imported = module_file(name)
        if imported is not None and _is_the_users(imported):
            files.append(imported)
    return files


@functools.cache
def _imports_of(file: str, only: str) -> list[str]:
    if not file.endswith(".py"):
        return []
    packages: list[str] = []
    for folder in Path(file).parents:
        if not (folder / "__init__.py").exists():
            break
        packages.insert(0, folder.name)
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    package = ".".join(packages)
    return [package, *imported_names(needed_for(only, tree) if only else tree, package)]


def module_file(module: str) -> str | None:
    """Of one that has been imported from source. A lazy module is not woken by the question."""
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py"):
        return None
    return _absolute(file)


def _digest_of(file: str) -> str:
    if file not in _digests:
        _digests[file] = file_digest(Path(file))
    return _digests[file]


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


def _portable(file: str, root: Path) -> str:
    if not Path(file).is_absolute():
        return f"./{file}"
    relative = os.path.relpath(file, root)
    return relative if Path(relative).parts.count("..") <= _MOST_STEPS_UP else file


@functools.lru_cache(maxsize=4096)
def _is_the_users(file: str) -> bool:
    path = Path(_absolute(file))
    if any(part in _INSTALLED or part.startswith(_CACHES) for part in path.parts):
        return False
    libraries = [Path(os.__file__).parent, PACKAGE, platformdirs.user_cache_path()]
    libraries += map(Path, _SYSTEM)
    return not any(path.is_relative_to(folder) for folder in libraries)


@functools.cache
def _install_the_hook() -> None:
    sys.addaudithook(_audit)
    import_module = importlib.import_module

    @functools.wraps(import_module)
    def announcing(name: str, package: str | None = None) -> ModuleType:
        """A module that is loaded already raises no event, and its name may be computed."""
        module = import_module(name, package)
        if _owner.get() is not None:
            _note(module_file(module.__name__), sys._getframe(1), is_read=False)
        return module

    importlib.import_module = announcing


def _announce_reads_in_c() -> None:
    """These open a file of weights in compiled code, which raises no event."""
    importlib.import_module("safetensors")

    for module, name in _READERS_IN_C:
        reader = getattr(sys.modules.get(module), name, None)
        if reader is not None and not hasattr(reader, "announces_its_file"):
            setattr(sys.modules[module], name, _announcing(reader))


def _announcing(reader: Callable[..., Any]) -> Callable[..., Any]:
    def announcing(*arguments: Any, **keywords: Any) -> Any:
        file = arguments[0] if arguments else keywords.get("filename", keywords.get("f"))
        _note(file, sys._getframe(1))
        return reader(*arguments, **keywords)

    announcing.announces_its_file = True  # type: ignore[attr-defined]
    return announcing


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this very often, so it returns early."""
    if event not in ("open", "exec", "os.rename") or _owner.get() is None:
        return
    caller = sys._getframe().f_back
    if event == "exec":
        code = arguments[0]
        if isinstance(code, CodeType) and code.co_filename.endswith(".py"):
            _note(_absolute(code.co_filename), caller)
    elif event == "os.rename":
        _note_written(arguments[1])
    elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _note_written(arguments[0])
    elif caller and not caller.f_globals.get("__name__", "").startswith(_SOURCE_READERS):
        _note(arguments[0], caller)


def _note_written(path: object) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        file = os.path.normpath(os.fsdecode(path))
        _written.update([file, _absolute(file), os.path.relpath(file)])


def _note(path: object, caller: FrameType | None, is_read: bool = True) -> None:
    owner = _owner.get()
    if owner is None or not isinstance(path, str | bytes | os.PathLike):
        return
    reader = _reader(owner, caller)
    if reader is None:
        return
    file = os.path.normpath(os.fsdecode(path))
    if _is_the_users(file):
        _read_by[reader].add(file)
        if is_read:
            _digests[file] = file_digest(Path(file))


def _reader(owner: str, frame: FrameType | None) -> str | None:
    """The user's module that is being imported, or else the owner.

    It is `None` if capsweep reads the file for itself, or a library does as it is imported.
    """
    own_package = owner.partition(":")[0].partition(".")[0]
    has_met_the_user = False
    while frame is not None:
        file = frame.f_code.co_filename
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_importing = frame.f_code.co_name == "<module>"
        if package == "capsweep" and frame.f_code.co_name != "announcing":
            break
        if package == own_package or (not file.startswith("<") and _is_the_users(file)):
            if is_importing:
                return _absolute(file)
            has_met_the_user = True
        elif is_importing and not has_met_the_user:
            return None
        frame = frame.f_back
    return owner if has_met_the_user else None


def _absolute(file: str) -> str:
    """Without `..`, but with its links, so that it stays beside its owner's folder."""
    return os.path.normpath(Path(file).absolute())
