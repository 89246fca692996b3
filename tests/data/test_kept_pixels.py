"""Rotated and affine images are warped once, and are the same as if they were not kept."""

import pickle
import tracemalloc

import numpy as np
import pytest

from capsweep.data import generated_sets, kept_pixels
from capsweep.data.generated_sets import rotated
from capsweep.data.images import Images
from capsweep.data.splits import Splits
from capsweep.study.configs import make_config
from capsweep.training.run import train


def noise(count, side=20):
    pixels = np.random.default_rng(count).integers(256, size=(count, 1, side, side), dtype=np.uint8)
    return Images(pixels, np.arange(count) % 2)


@pytest.fixture
def warped(monkeypatch):
    """The number of each image that is warped."""
    numbers = []
    make = generated_sets._Warp._make

    def counted(self, given):
        numbers.extend(given)
        return make(self, given)

    monkeypatch.setattr(generated_sets._Warp, "_make", counted)
    return numbers


def test_a_run_warps_each_validation_image_once(warped, monkeypatch):
    monkeypatch.setenv("CAPSWEEP_KERNEL", "off")  # nothing needs compiling
    val, left_out = noise(5), noise(7)
    data = Splits(["a", "b"], noise(8), rotated(val, 30), unrotated_val=val, left_out=left_out)
    settings = {"data.name": "mnist", "data.size": 28, "data.rotation": 30}
    settings |= {"data.affine_val": True, "model.widths": [2, 2, 2, 2], "train.epochs": 3}
    history = train(make_config(settings), 0, data).history
    assert len(history) == 3
    assert {"val_error", "val_affine_error", "val_novel_error"} <= history[-1].keys()
    assert len(warped) == 2 * len(val) + len(left_out)


@pytest.mark.parametrize("place", ["memory", "file", "no room", "a disk that fills"])
def test_kept_images_are_those_that_were_made(place, warped, monkeypatch):
    images = rotated(noise(9), 90)
    expected = images.pixels.maker._make(np.arange(9))
    warped.clear()
    if place != "memory":
        monkeypatch.setattr(kept_pixels, "_LARGEST_IN_MEMORY", 0)
    if place == "no room":
        monkeypatch.setattr(kept_pixels, "_SHARE_OF_THE_DISK", 0)
    batches = [[7, 2, 7], [2, 3, 8], [], list(range(9))]
    for index, batch in enumerate(batches):
        rows = np.array(batch, np.int64)
        pixels, _ = images.batch(rows)
        np.testing.assert_array_equal(pixels, expected[rows])
        pixels.fill(0)  # the caller's own copy
        if place == "a disk that fills" and index == 0:
            monkeypatch.setattr(images.pixels.maker._kept._file, "write", full_disk)
    is_kept = place in ("memory", "file")
    assert (sorted(warped) == list(range(9))) == is_kept
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(images)).pixels, expected)


def full_disk(content):
    raise OSError("No space left on device")


def test_a_large_set_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(kept_pixels, "_LARGEST_IN_MEMORY", 2**20)
    shape = (1, 256, 256)
    kept = kept_pixels.KeptPixels(64, shape)
    tracemalloc.start()
    try:
        for numbers in np.arange(64).reshape(-1, 2):
            kept.read(numbers, lambda new: np.ones((len(new), *shape), np.uint8))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20
    assert kept.read(np.arange(64), make=None).all()
