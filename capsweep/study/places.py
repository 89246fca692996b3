"""Where the paths in a study lead. A submitted study is a copy, and so may its images be."""

from pathlib import Path

ORIGINALS: dict[Path, Path] = {}  # by a folder of the copy, the one that it stands for
COPIES: dict[str, str] = {}  # by a path as the submitter's study had it, where that is now


def anchored(path: str, folder: Path) -> str:
    """A path that was written in this folder."""
    if not path.startswith("~"):
        path = str(ORIGINALS.get(folder, folder) / path)
    return COPIES.get(path, path)
