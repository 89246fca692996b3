"""Folders of small pictures."""

import io

import numpy as np
from PIL import Image


def png(seed, level=128, size=(12, 10)):
    noise = np.random.default_rng(seed).integers(level - 40, level + 40, (*size[::-1], 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def two_classes(prefix="", count=10, seed=0):
    levels = {"=dark": 50, "très clair": 200}
    return {
        f"{prefix}{name}/n°{n}.PNG": png([seed, level, n], level)
        for name, level in levels.items()
        for n in range(count)
    }
