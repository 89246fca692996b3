"""From a name, a path or an import path to a set's images."""

import pkgutil
from pathlib import Path

from capsweep.data.catalog import DATA_SETS
from capsweep.data.images import Source
from capsweep.data.reading import USUAL, Reading


def load_source(
    name: str | None, path: str | None, root: Path, side: int, reading: Reading = USUAL
) -> Source:
    """A named set is downloaded if need be. A user's pictures are decoded at `side` pixels."""
    if name in DATA_SETS:
        return pkgutil.resolve_name(f"capsweep.data.named.{DATA_SETS[name].loader}")(root)
    if name:
        from capsweep.data.own.dataset import load_dataset

        return load_dataset(name, side, reading)
    from capsweep.data.own.loading import load_path

    return load_path(Path(path or "").expanduser(), side, reading)
