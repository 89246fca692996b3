"""A file of decoded images, one after another. It is written and read a few images at a time."""

import hashlib
import math
import os
import shutil
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from capsweep.data.images import Pixels, Rows, are_grey, image_hash
from capsweep.errors import InputError

_BLOCK_BYTES = 2**24
_SEEKING = threading.Lock()


def cache_folder() -> Path:
    return platformdirs.user_cache_path("capsweep") / "images"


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
    """Its name is the images' hash, so another node's copy can be trusted.

    It is read and not mapped, since a map counts as memory under `ulimit -v` and in `top`.
    """

    path: Path
    image_shape: tuple[int, ...]

    @property
    def key(self) -> str:
        return self.path.stem

    @property
    def size(self) -> int:
        """In bytes."""
        return os.fstat(self._file.fileno()).st_size

    @cached_property
    def _file(self) -> FileIO:
        """It stays open, so the images outlast a change to the cache."""
        file = self.path.open("rb", buffering=0)
        weakref.finalize(self, file.close)
        return file

    def __call__(self, numbers: Rows) -> Pixels:
        length = math.prod(self.image_shape)
        images = np.empty((len(numbers), length), np.uint8)
        for image, number in zip(images, numbers.tolist(), strict=True):
            if _read_into(image.data, self._file, number * length) < length:
                raise OSError(f"{self.path} is cut off")
        return images.reshape(-1, *self.image_shape)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "image_shape": self.image_shape}


def _read_into(buffer: memoryview, file: FileIO, start: int) -> int:
    if hasattr(os, "preadv"):  # forked processes share a file's position
        return os.preadv(file.fileno(), [buffer], start)
    with _SEEKING:
        file.seek(start)
        return file.readinto(buffer) or 0


def _keep_first_channel(file: Any, images: int, area: int) -> None:
    step = max(1, _BLOCK_BYTES // (3 * area))
    for start in range(0, images, step):
        file.seek(start * 3 * area)
        block = np.frombuffer(file.read(step * 3 * area), np.uint8).reshape(-1, 3, area)
        file.seek(start * area)
        file.write(block[:, 0].tobytes())
    file.truncate(images * area)
