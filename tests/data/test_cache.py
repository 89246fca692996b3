"""A change to a set decodes only what changed, and a large set is never held whole."""

import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from capsweep.data.folds import fold
from capsweep.data.images import digest
from capsweep.data.loader import Loader
from capsweep.data.own import pictures
from capsweep.data.own.loading import load_path
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup


@pytest.fixture
def decodings(monkeypatch):
    calls = []
    decode_file = pictures.decode_file

    def counted(*arguments):
        calls.append(1)
        return decode_file(*arguments)

    monkeypatch.setattr(pictures, "decode_file", counted)
    return calls


def add(folder, number, white=255, channels=()):
    values = np.random.default_rng(number).integers(white + 1, size=(9, 6 + number % 5, *channels))
    path = folder / "ab"[number % 2] / f"{number}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values.astype(np.uint8 if white < 256 else np.uint16)).save(path)
    return path


def described(source):
    attributes = {name: values.tolist() for name, values in source.train.attributes.items()}
    return digest(source.train), attributes, source.scale, source.account, source.warnings


def decoded_after_a_change(folder, decodings):
    """Also checks that the set is as if it had never been in the cache."""
    decodings.clear()
    source = load_path(folder, 8)
    count = len(decodings)
    copy = folder.with_name(f"copy-{len(list(folder.parent.iterdir()))}")
    assert described(source) == described(load_path(shutil.copytree(folder, copy), 8))
    return count


@pytest.mark.parametrize("white", [1, 255, 4095])
def test_only_new_and_changed_files_are_decoded(tmp_path, decodings, white):
    folder = tmp_path / "set"
    files = [add(folder, number, white) for number in range(1, 9)]
    load_path(folder, 8)
    add(folder, 0, white)
    assert decoded_after_a_change(folder, decodings) == 1
    files[0].write_bytes(files[2].read_bytes())
    assert decoded_after_a_change(folder, decodings) == 1
    files[3].unlink()
    (folder / "metadata.csv").write_text("file,label\na/0.png,x\nb/1.png,y\na/2.png,y\n")
    assert decoded_after_a_change(folder, decodings) == 0


def test_an_image_may_change_the_channels_or_the_scale_of_the_others(tmp_path, decodings):
    folder = tmp_path / "set"
    for number in range(6):
        add(folder, number, 1023)
    load_path(folder, 8)
    colour = add(folder, 6, channels=[3])
    assert decoded_after_a_change(folder, decodings) == 1
    colour.unlink()
    assert decoded_after_a_change(folder, decodings) == 0
    deeper = add(folder, 7, 4095)
    assert decoded_after_a_change(folder, decodings) == 1 + 7  # the first try shows the new scale
    deeper.unlink()
    assert decoded_after_a_change(folder, decodings) == 6


def test_a_change_that_fails_loses_nothing(tmp_path, decodings):
    folder = tmp_path / "set"
    for number in range(6):
        add(folder, number)
    load_path(folder, 8)
    (folder / "a" / "6.png").write_bytes(b"not yet copied")
    with pytest.raises(Exception, match="cannot be read"):
        load_path(folder, 8)
    add(folder, 6)
    assert decoded_after_a_change(folder, decodings) == 1


@pytest.mark.slow
def test_a_large_set_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("capsweep.data.own.pictures._MOST_THREADS", 2)
    monkeypatch.setattr("capsweep.data.own.copies._BLOCK_VALUES", 2**18)
    for number in range(400):
        add(tmp_path, number, channels=[3])
    settings = DataSettings(path=str(tmp_path), size=[288, 256], folds=2, tests={"same": {}})
    load_splits(settings.model_copy(update={"size": 8}))  # so that every import is done
    tracemalloc.start()
    try:
        splits = load_splits(settings)
        parts = [splits.training(settings, 0, True), *fold(splits.train, splits.val, settings, 0)]
        for images in parts:
            loader = Loader(images, Preprocessing.of(settings, 3), WorkerGroup(torch.device("cpu")))
            assert sum(len(batch[0]) for batch in loader.shuffled(4, seed=0)) > len(images) - 4
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400 * 3 * 288 * 256 / 8
