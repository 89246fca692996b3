"""Decoded images on disk: one file of pixels, and one of the rest."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from capsweep.data.images import Images, ImageSet, LazyPixels
from capsweep.data.own.contents import Contents
from capsweep.data.own.copies import find_copies
from capsweep.data.own.decoded_files import DecodedFiles, to_bytes
from capsweep.data.own.pixel_file import PixelFile, PixelWriter, cache_folder
from capsweep.errors import InputError
from capsweep.locks.files import file_lock

_VERSION = 5  # of the decoding and of these files
_MISSING_OR_DAMAGED = (OSError, ValueError, KeyError, BadZipFile, EOFError)

# It writes the pixels, and may take those of unchanged files from the entry that it replaces.
Read = Callable[[PixelWriter, DecodedFiles], Contents]


def cached(origin: str, stamp: str | None, read: Read) -> ImageSet:
    """The set from the cache, or else from `read`.

    Each `origin` has one entry, which is made again when its `stamp` changes or is `None`.
    """
    folder = cache_folder() / hashlib.sha256(os.fsencode(origin)).hexdigest()[:20]
    wanted = f"{_VERSION}/{stamp}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with file_lock(folder / ".lock"):
            if stamp is not None:
                try:
                    return _open(folder, wanted)
                except _MISSING_OR_DAMAGED:
                    pass  # or it is stale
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
        index = {name: stored[name] for name in stored.files if name != "files"}
    file = _pixel_file(folder, index)
    labels = index["labels"]
    attributes = {}
    for number, name in enumerate(index["attributes"].tolist()):
        attributes[name] = index[f"attribute{number}"]
    images = Images(LazyPixels(file, np.arange(len(labels))), labels, attributes)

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


def _pixel_file(folder: Path, index: Mapping[str, Any]) -> PixelFile:
    file = PixelFile(folder / f"{index['key']}.pixels", tuple(index["image_shape"].tolist()))
    if file.size != len(index["labels"]) * math.prod(file.image_shape):
        raise ValueError("the pixels are cut off")
    return file


def _decoded_earlier(folder: Path) -> DecodedFiles:
    with suppress(*_MISSING_OR_DAMAGED), np.load(folder / "index.npz") as stored:
        if str(stored["stamp"]).startswith(f"{_VERSION}/"):
            return DecodedFiles.from_bytes(stored["files"].tobytes(), _pixel_file(folder, stored))
    return DecodedFiles()


def _write(folder: Path, stamp: str, read: Read) -> None:
    pixels = PixelWriter(folder / "pixels.partial")
    try:
        contents = read(pixels, _decoded_earlier(folder))
        key = pixels.key
        shape = pixels.image_shape
        pixels.path.replace(folder / f"{key}.pixels")
    finally:
        pixels.path.unlink(missing_ok=True)
    written = LazyPixels(PixelFile(folder / f"{key}.pixels", shape), np.arange(len(pixels.hashes)))
    attributes = {**contents.attributes, "_hash": pixels.hashes}
    attributes |= find_copies(written, pixels.hashes, contents.labels, contents.filled)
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
        "files": np.frombuffer(to_bytes(contents.files), np.uint8),
    }
    for number, values in enumerate(attributes.values()):
        index[f"attribute{number}"] = values
    np.savez(folder / "partial.npz", allow_pickle=False, **index)
    (folder / "partial.npz").replace(folder / "index.npz")
    for earlier in folder.glob("*.pixels"):
        if earlier.stem != key:
            earlier.unlink()
