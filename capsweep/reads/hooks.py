"""Recording what a user's code imports, opens, lists and looks for.

Python's audit hooks tell of most. The few functions that raise no event are wrapped. A process
imports a module only once, and a model may cache a file, so records are kept for the whole process.
"""

import functools
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from capsweep.reads.files import MATCHING, absolute, file_digest, is_the_users

_EVENTS = {"open", "exec", "os.rename", "os.listdir", "os.scandir", "glob.glob"}
_EVENTS |= {"pathlib.Path.glob", "pathlib.Path.rglob"}
_SOURCE_READERS = ("importlib", "linecache", "tokenize")  # for imports and tracebacks
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND

read_by: dict[str, set[str]] = defaultdict(set)  # by an owner, or by a module as it was imported
digests: dict[str, str] = {}  # of each file, when it was last read
executed: set[str] = set()  # the modules whose import was recorded
written: set[str] = set()
_sought: set[str] = set()  # files that the code looked for in vain, and has not written since
_writable: set[str] = set()  # opened to read and write, which is how numpy maps a file
_owners: list[str] = []


@contextmanager
def recording(owner: str) -> Iterator[None]:
    """Note what the user's code reads, in any thread, for the import path `owner`."""
    _install_the_hook()
    _wrap_silent_functions()
    sought_before = set(_sought)
    _owners.append(owner)
    try:
        yield
    finally:
        _owners.pop()
        for file in _sought - sought_before:  # compiled code may have made it since
            digests[file] = file_digest(file)
        while _writable:
            file = _writable.pop()
            if file_digest(file) != digests.get(file):
                _note_written(file)


def note_a_setting(owner: str, file: str) -> None:
    read_by[owner].add(os.path.normpath(file))
    digests[os.path.normpath(file)] = file_digest(file)


@functools.cache
def _install_the_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this very often, so it returns early."""
    if event not in _EVENTS or not _owners:
        return
    caller = sys._getframe().f_back
    module = caller.f_globals.get("__name__", "") if caller else ""
    subject = arguments[0]
    if event == "exec":
        if isinstance(subject, CodeType) and subject.co_filename.endswith(".py"):
            executed.add(absolute(subject.co_filename))
            _note(absolute(subject.co_filename), caller)
    elif module.startswith(_SOURCE_READERS):
        return
    elif event == "os.rename":
        _note_written(arguments[1])
    elif event == "open" and arguments[2] & _WRITING:
        _note_written(subject)
    elif event == "open":
        if _note(subject, caller) and arguments[2] & os.O_RDWR:
            _writable.add(os.path.normpath(os.fsdecode(subject)))
    else:
        _note_a_listing(event, arguments, caller, module)


def _note_a_listing(
    event: str, arguments: tuple[Any, ...], caller: FrameType | None, module: str
) -> None:
    folder = _text(arguments[0] or ".")
    if folder is None:
        return
    if event == "glob.glob":
        parts = Path(folder).parts
        plain = 0
        while plain < len(parts) - 1 and not set(parts[plain]) & set("*?["):
            plain += 1
        folder, pattern = str(Path(*parts[:plain])), "/".join(parts[plain:])
    elif event == "pathlib.Path.glob":
        pattern = str(arguments[1])
    elif event == "pathlib.Path.rglob":
        pattern = f"**/{arguments[1]}"
    elif module == "os" or (caller and _calls_for_the_user(caller)):
        pattern = "*"
    else:  # a part of a glob, or a library's own search
        return
    _note(folder, caller, pattern)


def _calls_for_the_user(frame: FrameType) -> bool:
    return frame.f_code.co_name == "iterdir" or _is_a_users_frame(frame)


def _wrap_silent_functions() -> None:
    """A library is wrapped once it has been imported. Weights are often read on import."""
    importlib.import_module("safetensors")
    for module, name in (("safetensors", "safe_open"), ("safetensors.torch", "safe_open")):
        _wrap(sys.modules.get(module), name, _after_a_read)
    _wrap(sys.modules.get("torch.jit"), "load", _after_a_read)
    _wrap(importlib, "import_module", _after_an_import)
    _wrap(os.path, "realpath", _after_following_a_link)
    for holder, name in (
        (os.path, "exists"),
        (os.path, "isfile"),
        (Path, "exists"),
        (Path, "is_file"),
    ):
        _wrap(holder, name, _after_a_question)


def _wrap(holder: object, name: str, after: Callable[[Any, Any, FrameType], None]) -> None:
    """Call `after` with a function's first argument, its result and its caller."""
    function = getattr(holder, name, None)
    if function is None or hasattr(function, "is_recorded"):
        return

    @functools.wraps(function, updated=())
    def recorded(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        if _owners:
            first = arguments[0] if arguments else next(iter(keywords.values()), None)
            after(first, result, sys._getframe(1))
        return result

    recorded.is_recorded = True  # type: ignore[attr-defined]
    setattr(holder, name, recorded)


def _after_a_read(path: object, _: object, caller: FrameType) -> None:
    _note(path, caller)


def _after_an_import(_: object, module: object, caller: FrameType) -> None:
    """One that is loaded already raises no event, and its name may be computed."""
    file = getattr(module, "__dict__", {}).get("__file__")
    reader = _reader(caller)
    if reader is not None and isinstance(file, str) and is_the_users(file):
        read_by[reader].add(absolute(file))


def _after_following_a_link(path: object, _: object, caller: FrameType) -> None:
    file = _text(path)
    if file is not None and Path(file).is_symlink():
        _note(file, caller)


def _after_a_question(path: object, is_there: object, caller: FrameType) -> None:
    """The code may read an optional file once that is there."""
    file = _text(path)
    if file is not None and not is_there and _is_a_users_frame(caller) and _note(file, caller):
        _sought.add(file)


def _note(path: object, caller: FrameType | None, pattern: str = "") -> bool:
    """Returns whether the user's code has read a file of the user's."""
    file = _text(path)
    reader = _reader(caller) if file else None
    if file is None or reader is None or not is_the_users(file):
        return False
    if pattern:
        file += MATCHING + pattern
    read_by[reader].add(file)
    digests[file] = file_digest(file)
    return True


def _note_written(path: object) -> None:
    """A file that is written once, because it was missing, is a default that the user may edit."""
    file = _text(path)
    if file in _sought:
        _sought.remove(file)
        digests.pop(file, None)
    elif file is not None:
        written.update([file, absolute(file), os.path.relpath(file)])


def _reader(frame: FrameType | None) -> str | None:
    """The user's module that is being imported, or else the owner.

    It is `None` if capsweep reads the file for itself, or a library does as it is imported.
    """
    has_met_the_user = False
    while frame is not None:
        is_importing = frame.f_code.co_name == "<module>"
        is_ours = frame.f_globals.get("__name__", "").partition(".")[0] == "capsweep"
        if is_ours and (frame.f_code.co_name, frame.f_globals["__name__"]) != (
            "recorded",
            __name__,
        ):
            break
        if _is_a_users_frame(frame):
            if is_importing:
                return absolute(frame.f_code.co_filename)
            has_met_the_user = True
        elif is_importing and not has_met_the_user:
            return None
        frame = frame.f_back
    owners = _owners[-1:]  # another thread may end the recording meanwhile
    return owners[0] if has_met_the_user and owners else None


def _is_a_users_frame(frame: FrameType) -> bool:
    """The owner's own package counts even if it is installed."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package == "capsweep":
        return False
    if any(owner.replace(":", ".").partition(".")[0] == package for owner in _owners):
        return True
    file = frame.f_code.co_filename
    return not file.startswith("<") and is_the_users(file)


def _text(path: object) -> str | None:
    if isinstance(path, str | bytes | os.PathLike):
        return os.path.normpath(os.fsdecode(path))
    return None
