"""scikit-learn's stratified folds, kept in the cache.

Its import takes most of a second, and it takes ten more over 50,000 groups. Every command on a
study, and every worker, would wait for that.
"""

import hashlib
import zlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import platformdirs

from capsweep.data.images import Rows
from capsweep.files import write_atomically


def stratified_folds(
    labels: Rows, groups: Rows | None, folds: int, seed: int
) -> list[tuple[Rows, Rows]]:
    """The rows outside and inside each fold. Without groups, they must be in a random order."""
    numbers = fold_numbers(labels, groups, folds, seed)
    divisions = []
    for number in range(folds):
        is_held = numbers == number
        divisions.append((np.flatnonzero(~is_held), np.flatnonzero(is_held)))
    return divisions


def fold_numbers(labels: Rows, groups: Rows | None, folds: int, seed: int) -> Rows:
    """Each row's fold, from 0."""
    if groups is not None:
        # scikit-learn's own shuffling upsets the strata in some releases, so they are renumbered.
        groups = np.random.RandomState(seed).permutation(groups.max() + 1)[groups]
    file = _file_for(labels, groups, folds)
    try:
        numbers: Rows = np.frombuffer(zlib.decompress(file.read_bytes()), "<i8")
    except (OSError, zlib.error):  # it is missing, or fails its checksum
        numbers = _drawn(labels, groups, folds)
        _keep(numbers, file)
    return numbers


def _drawn(labels: Rows, groups: Rows | None, folds: int) -> Rows:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter = StratifiedKFold(folds) if groups is None else StratifiedGroupKFold(folds)
    numbers = np.zeros(len(labels), np.int64)
    for number, (_, held) in enumerate(splitter.split(labels, labels, groups)):
        numbers[held] = number
    return numbers


def _file_for(labels: Rows, groups: Rows | None, folds: int) -> Path:
    key = hashlib.sha256(f"{metadata.version('scikit-learn')}/{folds}/{len(labels)}/".encode())
    key.update(labels.astype("<i8").tobytes())
    if groups is not None:
        key.update(groups.astype("<i8").tobytes())
    return platformdirs.user_cache_path("capsweep") / "folds" / key.hexdigest()[:32]


def _keep(numbers: Rows, file: Path) -> None:
    with suppress(OSError):  # they are then drawn again
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, zlib.compress(numbers.astype("<i8").tobytes(), 1))
