"""Recognising the copies of a user's code that a study's folder has: `state/code/1` and so on."""

import hashlib
import shutil
from pathlib import Path

CODE = Path("state", "code")


def copy_holding(path: Path) -> Path | None:
    """The copy, in any study's folder, that this file or folder lies in."""
    real = path.resolve()
    for folder in (real, *real.parents):
        if folder.name.isdecimal() and folder.parent.parts[-2:] == CODE.parts:
            return folder
    return None


def digest_of_copy(copy: Path) -> str:
    """Of all that importing from it could run or read.

    Python would run bytecode in place of the source, so that is deleted, or else counts.
    """
    for cache in list(copy.rglob("__pycache__")):
        shutil.rmtree(cache, ignore_errors=True)
    entries = []
    for path in sorted(copy.rglob("*")):
        content = ""
        if path.is_symlink():
            content = f"link to {path.readlink()}"
        elif path.is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        entries.append((path.relative_to(copy).as_posix(), content))
    return hashlib.sha256(ascii(entries).encode()).hexdigest()
