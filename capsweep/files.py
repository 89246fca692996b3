"""Naming files safely, and writing them so that a crash leaves the old content or the new."""

import hashlib
import os
import re
from pathlib import Path


def file_name(text: str) -> str:
    """A readable stand-in for any text, which differs for different texts."""
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-") or "variant"
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`. One writer a file: the temporary name is fixed."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def rename_freely(path: Path, target: Path) -> Path:
    """Move `path` to `target` or, if that exists, to `target.2` and so on. Returns the new path."""
    free = target
    number = 2
    while free.exists():
        free = target.with_name(f"{target.name}.{number}")
        number += 1
    return path.rename(free)
