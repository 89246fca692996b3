"""The generated images, and the model, that features are timed on."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from capsweep.bench.plain import BATCH, EPOCH_IMAGES
from capsweep.data.splits import Splits, load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.study.configs import GENERAL, make_config
from capsweep.study.schema import Config
from capsweep.training.run import Run

_PATCHES = 6  # along a side
_NOISE = 8  # grey levels


@dataclass(frozen=True)
class Size:
    """`images` has the count of each split."""

    side: int
    channels: int
    classes: int
    suffix: str
    images: dict[str, int]


SMALL = Size(28, 1, 10, ".png", {"train": 1400, "val": 100, "test": 500})
LARGE = Size(96, 3, 100, ".jpg", {"train": 4400, "val": 100, "test": 500})


class Example:
    """Each part is made in `folder` when it is first needed."""

    def __init__(self, folder: Path, size: Size) -> None:
        self.folder = folder
        self.size = size
        self._cache_entry: Path | None = None

    def described(self, images: int | None = None) -> str:
        """As in "500 of 96×96×3, 100 classes"."""
        size = self.size
        kind = f"{size.side}×{size.side}×{size.channels}, {size.classes} classes"
        return kind if images is None else f"{images:,} of {kind}"

    @cached_property
    def images(self) -> Path:
        """A folder of files such as train/class7/12.jpg."""
        root = self.folder / "images"
        _write_images(root, self.size)
        return root

    @property
    def settings(self) -> dict[str, Any]:
        """The capsule network that `capsweep run FOLDER` would choose."""
        return {
            "data.path": str(self.images),
            "data.size": self.size.side,
            "data.train_size": EPOCH_IMAGES,
            "model.widths": [64, 8, 16],
            "model.depth": 1,
            "model.strides": [1, 1],
            "train.recipe": GENERAL,
            "train.batch_size": BATCH,
            "train.epochs": 1,
        }

    def config(self, more: dict[str, Any] | None = None) -> Config:
        return make_config(self.settings | (more or {}))

    def load(self, config: Config) -> Splits:
        splits = load_splits(config.data)
        pixels: Any = splits.train.pixels
        self._cache_entry = pixels.maker.path.parent
        return splits

    def clear_cache(self) -> None:
        """Remove these images, and no others, from the user's cache."""
        if self._cache_entry:
            shutil.rmtree(self._cache_entry, ignore_errors=True)

    def new_run(self, more: dict[str, Any] | None = None) -> Run:
        config = self.config(more)
        return Run(config, 0, self.load(config), WorkerGroup(torch.device("cpu")))

    @cached_property
    def trained(self) -> Run:
        """A step is enough, since no time depends on what a model has learnt."""
        run = self.new_run({"data.train_size": BATCH})
        run.train_epoch()
        return run

    @cached_property
    def checkpoint(self) -> Path:
        file = self.folder / "model.safetensors"
        file.write_bytes(self.trained.checkpoint().to_bytes())
        return file


def _write_images(root: Path, size: Size) -> None:
    """Smooth patches, half of them the class's own, under a little noise."""
    rng = np.random.default_rng(0)
    patches = (_PATCHES, _PATCHES, size.channels)
    patterns = rng.integers(128, size=(size.classes, *patches), dtype=np.uint8)
    for split, count in size.images.items():
        for number in range(count):
            label = number % size.classes
            coarse = patterns[label] + rng.integers(128 - _NOISE, size=patches, dtype=np.uint8)
            picture = Image.fromarray(coarse.squeeze())
            smooth = np.asarray(picture.resize((size.side, size.side), Image.Resampling.BILINEAR))
            noisy = smooth + rng.integers(_NOISE, size=smooth.shape, dtype=np.uint8)
            file = root / split / f"class{label}" / f"{number}{size.suffix}"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(noisy).save(file)
