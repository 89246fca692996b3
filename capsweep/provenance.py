"""Which code and libraries produced a result."""

import functools
import hashlib
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_LIBRARIES = ("capsweep", "torch", "torchvision", "numpy", "ray", "optuna", "mlflow")


@functools.cache
def library_versions() -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[f"version.{library}"] = metadata.version(library)
    return versions


@functools.cache
def code_version() -> dict[str, str]:
    """A digest of the package's source and, in a checkout, the commit."""
    digest = hashlib.sha256()
    for file in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.c")]):
        digest.update(file.read_bytes())
    version = {"code.digest": digest.hexdigest()[:12]}
    if (PACKAGE.parent / ".git").exists():
        command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
        with suppress(OSError, subprocess.SubprocessError):
            described = subprocess.run(command, capture_output=True, text=True, check=True)
            version["code.commit"] = described.stdout.strip()
    return version
