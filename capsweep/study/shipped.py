"""The studies that come with capsweep."""

import os
from pathlib import Path

from capsweep.errors import InputError, suggestion
from capsweep.provenance import PACKAGE

_IMAGE_FILES = (".zip", ".npz", ".npy", ".csv")


def shipped_studies() -> dict[str, Path]:
    """By name. A wheel holds them inside the package, a checkout beside it."""
    folder = PACKAGE / "search_spaces"
    if not folder.is_dir():
        folder = PACKAGE.parent / "search_spaces"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_study(study: str | os.PathLike[str] | None) -> Path:
    """A path or a shipped study's name; by default `$CAPSWEEP_STUDY`, else `quickstart`."""
    name = os.fspath(study or os.environ.get("CAPSWEEP_STUDY") or "quickstart")
    path, shipped = Path(name).expanduser(), shipped_studies()
    if name in shipped and not path.is_file():
        return shipped[name]
    if path.is_dir():
        inside = f"did you mean {path / 'study.yaml'}?" if (path / "study.yaml").exists() else ""
        raise InputError(f"{path} is a folder, not a study file; {inside or _for_images(path)}")
    if path.suffix.lower() in _IMAGE_FILES:
        raise InputError(f"{path} is not a study file; {_for_images(path)}")
    if not path.exists():
        nearby = [str(file) for file in path.parent.glob("*.[yY]*[mM][lL]")]
        raise InputError(
            f"{name} is neither a file nor a shipped study. {suggestion(name, [*shipped, *nearby])}"
        )
    return path


def _for_images(path: Path) -> str:
    return f"if it holds images, write a YAML file that says data: {{path: {path}}}, and run that"


def summary(path: Path) -> str:
    """A shipped study's first line, which says what it is."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
