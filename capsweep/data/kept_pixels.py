"""Keeping images that are slow to make, so that a process makes each of them once."""

import io
import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import numpy as np

from capsweep.data.images import Pixels, Rows
from capsweep.data.own.pixel_file import cache_folder

_LARGEST_IN_MEMORY = 2**25  # bytes
_SHARE_OF_THE_DISK = 0.1  # of its free space, since every worker has a file of its own
_ABSENT = -1


class KeptPixels:
    """Those of `count` images that have been read. A large set goes to a file with no name.

    Where the disk has no room, images are made each time. A pickled copy starts empty.
    """

    def __init__(self, count: int, image_shape: tuple[int, ...]) -> None:
        self._image_shape = image_shape
        self._offsets = np.full(count, _ABSENT)
        self._lock = threading.Lock()
        self._file = _file_for(count * math.prod(image_shape))
        weakref.finalize(self, _close, self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptPixels, (len(self._offsets), self._image_shape)

    def read(self, numbers: Rows, make: Callable[[Rows], Pixels]) -> Pixels:
        """`make` is given the numbers of those images that are not kept yet."""
        pixels = np.empty((len(numbers), *self._image_shape), np.uint8)
        with self._lock:
            if self._file is None:
                return make(numbers)
            offsets = self._offsets[numbers]
            is_new = offsets == _ABSENT
            for row in np.flatnonzero(~is_new):
                self._file.seek(offsets[row])
                content = self._file.read(pixels[row].nbytes)
                pixels[row] = np.frombuffer(content, np.uint8).reshape(self._image_shape)
            if is_new.any():
                new, places = np.unique(numbers[is_new], return_inverse=True)
                made = make(new)
                pixels[is_new] = made[places]
                self._append(self._file, new, made)
        return pixels

    def _append(self, file: IO[bytes], numbers: Rows, pixels: Pixels) -> None:
        try:
            end = file.seek(0, io.SEEK_END)
            file.write(np.ascontiguousarray(pixels).data)
            file.flush()
        except OSError:  # the disk has filled up
            _close(file)
            self._file = None
        else:
            self._offsets[numbers] = end + pixels[0].nbytes * np.arange(len(numbers))


def _file_for(size: int) -> IO[bytes] | None:
    if size <= _LARGEST_IN_MEMORY:
        return io.BytesIO()
    folder = cache_folder()  # the temporary folder may itself be in memory
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if size <= _SHARE_OF_THE_DISK * shutil.disk_usage(folder).free:
            return tempfile.TemporaryFile(dir=folder)
    return None


def _close(file: IO[bytes] | None) -> None:
    if file is not None:
        with suppress(OSError):  # from bytes that still cannot be written
            file.close()
