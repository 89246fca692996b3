"""CIFAR-10, from its binary or its Python batches, packed or not."""

import io
import pickle
import tarfile
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from capsweep.data.images import Images, ImageSet, joined
from capsweep.data.named.download import OfficialFiles

_ARCHIVE = "cifar-10-binary.tar.gz"
_OTHER_FORMS = (
    "cifar-10-batches-bin/test_batch.bin",
    "cifar-10-batches-py/test_batch",
    "cifar-10-python.tar.gz",
)
_BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
_IMAGES_A_BATCH = 10_000
_BYTES_A_ROW = 1 + 3 * 32 * 32  # the label, then the pixels

FILES = OfficialFiles(
    "cifar10",
    "https://www.cs.toronto.edu/~kriz/",
    {_ARCHIVE: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
)


def load_cifar(root: Path) -> ImageSet:
    path = FILES.path(root, _ARCHIVE, *_OTHER_FORMS)
    with FILES.reading(path):
        found = _batches(path)
        for name in _BATCHES:
            if name not in found:
                raise ValueError(f"{name} is missing")
    *train, test = [found[name] for name in _BATCHES]
    whole = all(len(batch) == _IMAGES_A_BATCH for batch in found.values())
    official = whole and FILES.is_official(_ARCHIVE, path) is not False
    return FILES.image_set(reduce(joined, train), test, [] if official else [path])


def _batches(path: Path) -> dict[str, Images]:
    """By name, from the folder of a test batch or from an archive."""
    found = {}
    if path.stem == "test_batch":
        for file in path.parent.iterdir():
            if file.stem in _BATCHES:
                found[file.stem] = _read(file.read_bytes(), file.suffix)
        return found
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name)
            if name.stem not in _BATCHES:
                continue
            content = archive.extractfile(member)
            if content:
                found[name.stem] = _read(content.read(), name.suffix)
    return found


def _read(content: bytes, suffix: str) -> Images:
    if suffix == ".bin":
        if len(content) % _BYTES_A_ROW:
            raise EOFError
        rows = np.frombuffer(content, np.uint8).reshape(-1, _BYTES_A_ROW)
        return Images(rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0].astype(np.int64))
    try:
        batch = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        pixels = np.asarray(batch["data"], np.uint8).reshape(len(batch["labels"]), 3, 32, 32)
    except (pickle.UnpicklingError, KeyError, TypeError) as error:
        raise ValueError(f"it is not a CIFAR-10 batch ({error})") from None
    return Images(pixels, np.asarray(batch["labels"], np.int64))


class _ArraysOnly(pickle.Unpickler):
    """torchvision keeps the pickled batches. They need nothing but numpy's arrays."""

    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        allowed = ("numpy.ndarray", "numpy.dtype", "numpy._core.multiarray._reconstruct")
        if wanted not in (*allowed, "_codecs.encode"):
            raise pickle.UnpicklingError(f"it asks for {wanted}")
        return super().find_class(*wanted.rsplit(".", 1))
