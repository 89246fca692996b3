"""The floor of reading images: Pillow and NumPy, and nothing else.

As a program, `plain_images.py FOLDER` decodes that folder.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def files_in(folder: Path) -> list[str]:
    files = []
    for parent, _, names in os.walk(folder):
        files += [f"{parent}/{name}" for name in names]
    return sorted(files)


def labels_of(files: list[str]) -> NDArray[np.int64]:
    return np.unique([file.split("/")[-2] for file in files], return_inverse=True)[1]


def decoded(files: list[str]) -> NDArray[np.uint8]:
    """[N, channels, height, width]."""
    images = []
    for file in files:
        with Image.open(file) as picture:
            images.append(np.atleast_3d(np.asarray(picture)))
    return np.stack(images).transpose(0, 3, 1, 2)


def decoded_by_threads(files: list[str]) -> NDArray[np.uint8]:
    threads = os.cpu_count() or 1
    step = -(-len(files) // threads)
    shares = [files[start : start + step] for start in range(0, len(files), step)]
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(decoded, shares)))


if __name__ == "__main__":
    decoded(files_in(Path(sys.argv[1])))
