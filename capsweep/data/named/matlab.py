"""SVHN and affNIST, from MATLAB files."""

import io
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from capsweep.data.images import Images, ImageSet
from capsweep.data.named.download import OfficialFiles

SVHN = OfficialFiles(
    "svhn",
    "http://ufldl.stanford.edu/housenumbers/",
    {
        "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    },
)
AFFNIST = OfficialFiles(
    "affnist", "https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/", {"test.mat.zip": None}
)
_AFFNIST_IMAGES = 320_000
_AFFNIST_SIDE = 40


def load_svhn(root: Path) -> ImageSet:
    """The files call the digit 0 class 10."""
    splits = []
    unofficial = []
    for file in SVHN.sha256:
        path = SVHN.path(root, file)
        with SVHN.reading(path):
            pixels, labels = _variables(path.read_bytes(), "X", "y")
            if pixels.dtype != np.uint8 or pixels.shape != (32, 32, 3, labels.size):
                raise ValueError(f"X should hold 32×32×3×{labels.size} bytes")
        pixels = np.ascontiguousarray(pixels.transpose(3, 2, 0, 1))
        splits.append(Images(pixels, np.where(labels == 10, 0, labels).ravel().astype(np.int64)))
        if not SVHN.is_official(file, path):
            unofficial.append(path)
    return SVHN.image_set(splits[0], splits[1], unofficial)


def load_affnist(root: Path) -> ImageSet:
    """From the one file or the 32 batches, zipped or not. No checksum is published."""
    path = AFFNIST.path(root, "test.mat.zip", "test.mat", "test_batches.zip", "test_batches/1.mat")
    with AFFNIST.reading(path), ExitStack() as stack:
        files: list[Any] = []
        if path.suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            for name in archive.namelist():
                if name.endswith(".mat") and "/._" not in name:  # macOS adds such files
                    files.append(zipfile.Path(archive, name))
        elif path.name == "1.mat":
            files += path.parent.glob("[0-9]*.mat")
        else:
            files.append(path)
        files.sort(key=lambda file: file.stem.zfill(9))
        batches = [_affnist_batch(file.read_bytes()) for file in files]
        if not batches:
            raise ValueError("it holds no .mat file")
    pixels, labels = zip(*batches, strict=True)
    test = Images(np.concatenate(pixels), np.concatenate(labels), framed=True)
    return AFFNIST.image_set(test[:0], test, [] if len(test) == _AFFNIST_IMAGES else [path])


def _affnist_batch(content: bytes) -> tuple[Any, Any]:
    (data,) = _variables(content, "affNISTdata")
    image, labels = data["image"][0, 0], data["label_int"][0, 0]
    if image.shape != (_AFFNIST_SIDE**2, labels.size):
        raise ValueError(f"image should be {_AFFNIST_SIDE**2}×{labels.size}")
    pixels = image.T.reshape(-1, 1, _AFFNIST_SIDE, _AFFNIST_SIDE).astype(np.uint8)
    return pixels, labels.ravel().astype(np.int64)


def _variables(content: bytes, *names: str) -> list[Any]:
    try:
        found = scipy.io.loadmat(io.BytesIO(content), variable_names=names)
    except Exception:  # scipy raises a different type for each way of being damaged
        raise ValueError("it is cut off, or is not a MATLAB file") from None
    for name in names:
        if name not in found:
            raise ValueError(f"it has no variable {name}")
    return [found[name] for name in names]
