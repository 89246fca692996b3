"""Which code and libraries produced a result."""

import functools
import hashlib
import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent
_LIBRARIES = ("capsweep", "torch", "torchvision", "numpy", "ray", "optuna", "mlflow")


@functools.cache
def library_versions() -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[f"version.{library}"] = metadata.version(library)
    return versions


def requirement() -> str:
    """How pip can install this capsweep. The name alone could fetch a stranger's from PyPI."""
    origin: dict[str, Any] = {}
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("capsweep").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return f"capsweep @ git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return f"capsweep @ {origin.get('url') or PACKAGE.parent.as_uri()}"


@functools.cache
def source_digest() -> str:
    """Of the package's own code."""
    digest = hashlib.sha256()
    for file in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.c")]):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


@functools.cache
def code_version() -> dict[str, str]:
    """That digest and, in a checkout, the commit."""
    version = {"code.digest": source_digest()}
    if (PACKAGE.parent / ".git").exists():
        command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
        with suppress(OSError, subprocess.SubprocessError):
            described = subprocess.run(command, capture_output=True, text=True, check=True)
            version["code.commit"] = described.stdout.strip()
    return version
