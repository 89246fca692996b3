"""Decoded images on disk: one file of pixels, read through a memory map, and one of the rest."""

import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import platformdirs
from filelock import FileLock

from capsweep.data.images import Images, ImageSet, LazyPixels, Pixels, Rows, are_grey, image_hash
from capsweep.data.own.contents import Contents
from capsweep.data.own.copies import find_copies
from capsweep.errors import InputError

_VERSION = 4  # of the decoding and of these files
_BLOCK_BYTES = 2**24


class PixelWriter:
    """Writes decoded images to one file, and hashes them. Each `write` replaces the last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.key = ""  # a hash of the whole file
        self.image_shape: tuple[int, ...] = ()
        self.hashes = np.zeros(0, np.uint64)  # see `image_hash`

    def write(
        self, most: int, shape: tuple[int, ...], blocks: Iterable[Pixels], may_be_grey: bool
    ) -> None:
        """Write up to `most` images. With `may_be_grey`, an all-grey set keeps one channel."""
        self.path.unlink(missing_ok=True)
        needed = most * math.prod(shape)
        if needed > shutil.disk_usage(self.path.parent).free:
            raise InputError(
                f"the decoded images need {needed / 2**30:.1f} GB, more than {cache_folder()} has "
                "free. Lower data.size, or set XDG_CACHE_HOME to a larger disk"
            )
        full_hashes = bytearray()
        comparable_hashes = bytearray()
        all_grey = may_be_grey and shape[0] == 3
        with self.path.open("w+b") as file:
            for block in map(np.ascontiguousarray, blocks):
                file.write(block.data)
                for image, is_grey in zip(block, are_grey(block).tolist(), strict=True):
                    hashed = image_hash(image)
                    full_hashes += hashed
                    comparable_hashes += image_hash(image[0]) if is_grey else hashed
                    all_grey = all_grey and is_grey
            self.hashes = np.frombuffer(comparable_hashes, "<u8")
            if all_grey:
                _keep_first_channel(file, len(self.hashes), math.prod(shape[1:]))
                shape = (1, *shape[1:])
            file.flush()
            os.fsync(file.fileno())
        self.key = hashlib.sha256(full_hashes + repr(shape).encode()).hexdigest()[:32]
        self.image_shape = shape


@dataclass
class PixelFile:
    """A file of decoded images. Its name is their hash, so another node's copy can be trusted."""

    path: Path
    image_shape: tuple[int, ...]

    @property
    def key(self) -> str:
        return self.path.stem

    @cached_property
    def mapped(self) -> Pixels:
        return np.memmap(self.path, np.uint8, "r").reshape(-1, *self.image_shape)

    def __call__(self, numbers: Rows) -> Pixels:
        return np.asarray(self.mapped[numbers])

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "image_shape": self.image_shape}


def cache_folder() -> Path:
    return platformdirs.user_cache_path("capsweep") / "images"


def cached(origin: str, stamp: str | None, read: Callable[[PixelWriter], Contents]) -> ImageSet:
    """The set from the cache, or else from `read`.

    Each `origin` has one entry, which is made again when its `stamp` changes or is `None`.
    """
    folder = cache_folder() / hashlib.sha256(os.fsencode(origin)).hexdigest()[:20]
    wanted = f"{_VERSION}/{stamp}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if stamp is not None:
                try:
                    return _open(folder, wanted)
                except (OSError, ValueError, KeyError, BadZipFile, EOFError):
                    pass  # the entry is missing, stale or damaged
            _write(folder, wanted, read)
            return _open(folder, wanted)
    except OSError as error:
        raise InputError(
            f"cannot keep decoded images in {folder.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to another folder"
        ) from None


def _open(folder: Path, stamp: str) -> ImageSet:
    with np.load(folder / "index.npz") as stored:
        if stored["stamp"] != stamp:
            raise KeyError(stamp)
        index = dict(stored)
    file = PixelFile(folder / f"{index['key']}.pixels", tuple(index["image_shape"].tolist()))
    if len(file.mapped) != len(index["labels"]):
        raise ValueError("the pixels are cut off")
    attributes = {}
    for number, name in enumerate(index["attributes"].tolist()):
        attributes[name] = index[f"attribute{number}"]
    images = Images(LazyPixels(file, np.arange(len(file.mapped))), index["labels"], attributes)

    def split(name: str) -> Images:
        return images[np.flatnonzero(index["splits"] == name)]

    scale, account = json.loads(str(index["reading"]))
    return ImageSet(
        classes=index["classes"].tolist(),
        train=split("train"),
        test=split("test") or None,
        val=split("val") or None,
        warnings=index["warnings"].tolist(),
        scale=scale,
        account=account,
    )


def _write(folder: Path, stamp: str, read: Callable[[PixelWriter], Contents]) -> None:
    pixels = PixelWriter(folder / "pixels.partial")
    try:
        contents = read(pixels)
        key = pixels.key
        shape = pixels.image_shape
        pixels.path.replace(folder / f"{key}.pixels")
    finally:
        pixels.path.unlink(missing_ok=True)
    written = PixelFile(folder / f"{key}.pixels", shape).mapped
    attributes = {**contents.attributes, "_hash": pixels.hashes}
    attributes |= find_copies(written, pixels.hashes, contents.labels)
    index: dict[str, Any] = {
        "stamp": stamp,
        "key": key,
        "image_shape": shape,
        "classes": contents.classes,
        "labels": contents.labels,
        "splits": contents.splits,
        "warnings": contents.warnings,
        "reading": json.dumps([contents.scale.to_json(), contents.account]),
        "attributes": list(attributes),
    }
    for number, values in enumerate(attributes.values()):
        index[f"attribute{number}"] = values
    np.savez(folder / "partial.npz", allow_pickle=False, **index)
    (folder / "partial.npz").replace(folder / "index.npz")
    for earlier in folder.glob("*.pixels"):
        if earlier.stem != key:
            earlier.unlink()


def _keep_first_channel(file: Any, images: int, area: int) -> None:
    step = max(1, _BLOCK_BYTES // (3 * area))
    for start in range(0, images, step):
        file.seek(start * 3 * area)
        block = np.frombuffer(file.read(step * 3 * area), np.uint8).reshape(-1, 3, area)
        file.seek(start * area)
        file.write(block[:, 0].tobytes())
    file.truncate(images * area)
