"""The studies that come with capsweep."""

import os
from pathlib import Path

from capsweep.errors import InputError, suggestion
from capsweep.provenance import PACKAGE

# The folders of search_spaces/, with their headings in `capsweep list`.
GROUPS = {
    "start": "Studies to start from",
    "paper": "Studies of the paper, at full size",
    "published": "Studies behind results/published",
}
# Names for several studies, which `capsweep run` runs in turn.
SERIES = {
    "paper": (
        "smallnorb-azimuth",
        "smallnorb-elevation",
        "smallnorb",
        "affnist",
        "svhn",
        "multimnist",
    ),
}


def shipped_studies(folder: Path | None = None) -> dict[str, Path]:
    """The study files in `search_spaces/` and its folders, by name."""
    if folder is None:
        folder = PACKAGE / "search_spaces"  # a wheel has it here
        if not folder.is_dir():
            folder = PACKAGE.parent / "search_spaces"
    paths = [*sorted(folder.glob("*.yaml")), *sorted(folder.glob("*/*.yaml"))]
    return {path.stem: path for path in paths}


def summaries_by_group() -> dict[str, dict[str, str]]:
    """Under each group's heading, the name and the first line of its studies."""
    groups: dict[str, dict[str, str]] = {heading: {} for heading in GROUPS.values()}
    groups[GROUPS["paper"]]["paper"] = "The paper's Tables 1 to 5: their six studies in turn."
    for name, path in sorted(shipped_studies().items()):
        heading = GROUPS.get(path.parent.name, "Other studies")
        first_line = path.read_text(encoding="utf-8").partition("\n")[0]
        groups.setdefault(heading, {})[name] = first_line.lstrip("# ")
    return groups


def is_series(name: str | None) -> bool:
    """As with a shipped study, a file of that name wins, and a folder does not."""
    return name in SERIES and not Path(name).is_file()


def find_study(study: str | os.PathLike[str] | None) -> Path:
    """The file for a path or a shipped study's name.

    The default is `$CAPSWEEP_STUDY`, or else `quickstart`.
    """
    name = os.fspath(study or os.environ.get("CAPSWEEP_STUDY") or "quickstart")
    path = Path(name).expanduser()
    shipped = shipped_studies()
    if name in shipped and not path.is_file():
        return shipped[name]
    if is_series(name):
        raise InputError(
            f"{name} stands for several studies, which only the command capsweep run takes "
            f"together. Name one of {', '.join(SERIES[name])}"
        )
    if path.is_dir():
        hint = f"; did you mean {path / 'study.yaml'}?" if (path / "study.yaml").exists() else ""
        raise InputError(f"{path} is a folder, not a study file{hint}")
    if not path.exists():
        nearby = [str(file) for file in path.parent.glob("*.[yY]*[mM][lL]")]
        hint = suggestion(name, [*shipped, *SERIES, *nearby])
        raise InputError(f"{name} is neither a file nor a shipped study. {hint}")
    return path
