"""One scale for a set, its further test sets and its models; and Datasets' class names."""

import io
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import png, two_classes, write
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

from capsweep import InputError
from capsweep.data.own import pictures, torch_dataset
from capsweep.data.own.loading import load_path
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.reading import Reading
from capsweep.data.scale import Meter, Scale
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.prediction import read_inputs
from capsweep.planning.spec import RowSpec
from capsweep.records.as_stored import splits_as_stored
from capsweep.records.checkpoint import Checkpoint
from capsweep.records.manifest import Manifest
from capsweep.study.configs import build_net, make_config

BYTES = np.random.default_rng(0).integers(256, size=(20, 8, 8)).astype(np.uint8)
BYTES[0], BYTES[1, 0, 0] = BYTES[0] // 200, 255  # the first is all but black
LABELS = np.arange(20) % 2


def as_files(images, suffix="png", prefix=""):
    files = {}
    for n, image in enumerate(images):
        Image.fromarray(image).save(file := io.BytesIO(), suffix)
        files[f"{prefix}{'ab'[n % 2]}/{n:02}.{suffix}"] = file.getvalue()
    return files


def in_order(images):
    numbers = [int(name[-7:].strip("/.tifpng")) for name in images.attributes["file"]]
    return np.asarray(images.pixels)[np.argsort(numbers), 0]


@pytest.fixture
def from_code(monkeypatch):
    def load(made, **settings):
        monkeypatch.setattr(torch_dataset, "import_own", lambda *_: (made, None))
        return torch_dataset.load_dataset("mine:make", 8, Reading(**settings))

    return load


def deep(white, kind):
    return np.round(BYTES * (white / 255)).astype(kind)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (BYTES, BYTES),
        ((BYTES > 127).astype(np.uint8), 255 * (BYTES > 127)),
        *((deep(white, np.uint16), BYTES) for white in (255, 1023, 4095, 16383, 65535)),
        (deep(255, np.float32), BYTES),
        (BYTES / np.float32(255), BYTES),
    ],
)
def test_pictures_arrays_and_datasets_have_one_scale(tmp_path, from_code, values, expected):
    files = as_files(values, "tiff" if values.dtype.kind == "f" else "png")
    source = load_path(write(tmp_path / "set", files), 8)
    assert np.array_equal(in_order(source.train), expected) and not source.warnings
    np.savez(tmp_path / "set.npz", images=values, labels=LABELS)
    for other in (
        load_path(tmp_path / "set.npz", 8),
        from_code(list(zip(values, LABELS, strict=True))),
        from_code(list(zip(map(Image.fromarray, values), LABELS, strict=True))),
    ):
        assert np.array_equal(np.asarray(other.train.pixels)[:, 0], expected)
        assert other.scale == source.scale


@given(st.integers(0, 65535), st.integers(0, 65535))
def test_the_scale_that_fits_a_set_clips_none_of_it_and_serves_every_part(highest, part):
    meter = Meter(Scale.fitting({"integer": highest}))
    assert meter.white("integer", part % (highest + 1), picture=True) == meter.scale.integer
    assert meter.scale.integer >= highest and not list(meter.clipping())


def test_a_dark_set_is_told_and_white_can_be_set(tmp_path):
    folder = str(write(tmp_path, as_files(BYTES // 17)))
    (warning,) = load_splits(DataSettings(path=folder, size=8)).warnings
    assert "nearly black" in warning and "data.white" in warning
    splits = load_splits(DataSettings(path=folder, size=8, white=15))
    assert np.asarray(splits.train.pixels).max() == 255 and not splits.warnings


def test_a_stored_study_keeps_the_pixels_that_it_began_with(tmp_path):
    settings = DataSettings(path=str(write(tmp_path, as_files(deep(4095, np.uint16)))), size=8)
    dark = load_splits(settings.model_copy(update={"white": 65535})).digest
    kept = splits_as_stored(settings, stored=dark)
    assert (kept.digest, kept.decoding["scale"]) == (dark, {})
    assert "nearly black" in kept.warnings[0]
    assert splits_as_stored(settings, stored="other").digest == load_splits(settings).digest != dark


def stored_model(**data):
    settings = {f"data.{key}": value for key, value in data.items()}
    config = make_config(settings | {"model.name": "own_models:linear"})
    splits = load_splits(config.data)
    weights = build_net(config, splits.channels, len(splits.classes)).state_dict()
    checkpoint = Checkpoint(
        *(config, list(splits.classes), splits.channels, [], weights, {}),
        stored_side=splits.train.pixels.shape[-1],
        decoding=dict(splits.decoding),
    )
    return Checkpoint.from_bytes(checkpoint.to_bytes()), splits


def seen_by(model, *paths):
    pixels = np.stack([image for _, image in read_inputs(model, paths, [])])
    return model.prepare(model.preprocessing.with_channels(torch.from_numpy(pixels) / 255))


def seen_in_a_run(checkpoint, images):
    preprocessing = Preprocessing.of(checkpoint.config.data, checkpoint.channels)
    return preprocessing.plain(torch.tensor(np.asarray(images.pixels)))


def test_further_sets_and_predictions_take_the_training_sets_scale(tmp_path):
    folder = write(tmp_path / "set", as_files(deep(4095, np.uint16)))
    dim = write(tmp_path / "dim", as_files(deep(4095, np.uint16)[2:6] // 5))
    bright = write(tmp_path / "bright", as_files(deep(4095, np.uint16)[2:6] * 2))
    tests = {"dim": {"path": str(dim)}, "bright": {"path": str(bright)}}
    checkpoint, splits = stored_model(path=str(folder), size=8, tests=tests)
    model = Classifier(checkpoint)
    assert model.white == 4095
    assert np.abs(in_order(splits.tests["dim"]) - BYTES[2:6] / 5).max() <= 1
    torch.testing.assert_close(seen_by(model, dim), seen_in_a_run(checkpoint, splits.tests["dim"]))
    assert any("the test set bright" in w and "clipped at 4,095" in w for w in splits.warnings)
    with pytest.warns(UserWarning, match="clipped at 4,095"):
        seen = seen_by(model, bright)
    torch.testing.assert_close(seen, seen_in_a_run(checkpoint, splits.tests["bright"]))
    earlier = Classifier(replace(checkpoint, decoding={}))
    with pytest.warns(UserWarning, match="nearly black"):
        assert seen_by(earlier, folder).max() == pytest.approx(16 / 255)


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383])
def test_a_depth_that_no_training_image_tells_is_refused_and_never_read_as_dark(tmp_path, white):
    folder = str(write(tmp_path / "set", as_files(BYTES)))
    shallow = write(tmp_path / "shallow", as_files(deep(white, np.uint16)[2:6]))
    tests = {"more": {"path": str(shallow)}}
    with pytest.raises(InputError, match=r"fewer than 16 bits.*data\.white"):
        stored_model(path=folder, size=8, tests=tests)
    checkpoint, splits = stored_model(path=folder, size=8, tests=tests, white=white)
    assert np.array_equal(in_order(splits.tests["more"]), BYTES[2:6])
    assert len(list(read_inputs(Classifier(checkpoint), [shallow], []))) == 4

    named = replace(stored_model(name="digits")[0], decoding={"scale": {}})
    full = write(tmp_path / "full", as_files(deep(65535, np.uint16)[2:6]))
    for checkpoint in (stored_model(path=folder, size=8)[0], named):
        problems = []
        read = list(read_inputs(Classifier(checkpoint), [shallow, full], problems))
        assert len(read) == 4 and all(name.startswith(str(full)) for name, _ in read)
        assert len(problems) == 4 and "fewer than 16 bits" in problems[0]


@pytest.mark.parametrize("key", ["tests", "ood"])
def test_a_stored_study_keeps_such_a_set_but_gains_none(tmp_path, key):
    data = {"path": str(write(tmp_path / "set", as_files(BYTES))), "size": 8}
    shallow = {"path": str(write(tmp_path / "shallow", as_files(deep(4095, np.uint16)[2:12])))}
    more = data | {key: {"more": shallow} if key == "tests" else shallow}
    digest = load_splits(DataSettings(**data)).digest

    def read_after(earlier):
        study = Manifest.model_construct(variants={"row": RowSpec(settings={"data": earlier})})
        return splits_as_stored(DataSettings(**more), digest, earlier=study)

    assert any("nearly black" in line for line in read_after(more).warnings)
    with pytest.raises(InputError, match="fewer than 16 bits"):
        read_after(data)


def test_predict_tells_of_dark_images(tmp_path):
    checkpoint, _ = stored_model(path=str(write(tmp_path / "set", as_files(BYTES))), size=8)
    with pytest.warns(UserWarning, match="nearly black"):
        seen_by(Classifier(checkpoint), write(tmp_path / "dark", as_files(BYTES // 17)))
    with pytest.raises(TypeError, match="torch tensor, not ndarray"):
        Classifier(checkpoint)(BYTES[:, None] / 255)


@pytest.mark.parametrize("brightest", [None, 3])
def test_the_guess_of_white_saves_a_second_decoding_and_decides_nothing(
    tmp_path, monkeypatch, brightest
):
    values = np.concatenate([deep(1023, np.uint16)] * 2)
    if brightest:
        values[brightest, 0, :2] = 4095  # in a file that the guess does not see
    decode_file = Mock(wraps=pictures.decode_file)
    monkeypatch.setattr(pictures, "decode_file", decode_file)
    source = load_path(write(tmp_path, as_files(values)), 8)
    white = 4095 if brightest else 1023
    assert source.scale == {"integer": white}
    assert np.array_equal(in_order(source.train), np.round(values * (255 / white)))
    assert (decode_file.call_count > 2 * len(values)) == bool(brightest)


def test_a_picture_of_the_models_size_is_prepared_as_in_the_run(tmp_path):
    folder = write(tmp_path, as_files(BYTES))
    checkpoint, splits = stored_model(path=str(folder), size=8, resize=12)
    files = [folder / name for name in splits.tests["test"].attributes["file"]]
    expected = seen_in_a_run(checkpoint, splits.tests["test"])
    torch.testing.assert_close(seen_by(Classifier(checkpoint), *files), expected)
    assert Classifier(replace(checkpoint, decoding={})).canvas_side == 8


def test_images_shared_with_any_test_set_are_told(tmp_path):
    folder = write(
        tmp_path / "set",
        as_files(BYTES[:16], prefix="train/")
        | as_files(BYTES[14:18], prefix="test/")
        | as_files(BYTES[18:], prefix="val/"),
    )
    mixed = write(tmp_path / "mixed", as_files(BYTES[2:3]) | {"a/colour.png": png(0)})
    np.savez(tmp_path / "more.npz", x=BYTES[2:5], y=["a", "b", "a"])
    tests = {"mixed": {"path": str(mixed)}, "more": {"path": str(tmp_path / "more.npz")}}
    assert load_splits(DataSettings(path=str(folder), size=12, tests=tests)).warnings == [
        "the training and test splits share 2 identical images, such as train/a/14.png and "
        "test/a/00.png (50% of the test images)",
        "the training split and the test set mixed share 1 identical image, such as "
        "train/a/02.png and a/00.png (50% of the latter's images)",
        "the test set mixed has none of the class b",
        "the training split and the test set more share 3 identical images, such as "
        "train/a/02.png and x[0] (100% of the latter's images)",
    ]
    digits = load_splits(DataSettings()).train[:10]
    np.savez(tmp_path / "digits.npz", x=digits.pixels, y=digits.labels)
    (warning,) = load_splits(
        DataSettings(tests={"own": {"path": f"{tmp_path}/digits.npz"}})
    ).warnings
    assert "share 10 identical images" in warning


def test_arrays_give_their_splits_or_say_what_was_not_used(tmp_path):
    tested = np.arange(20) >= 15
    for arrays in (
        {"x": BYTES, "y": LABELS, "set": np.where(tested, "Test", "Train")},
        {"x": BYTES, "y": np.eye(2)[LABELS], "is_test": tested},
        {"trainX": BYTES[:15], "trainY": LABELS[:15], "testX": BYTES[15:], "testY": LABELS[15:]},
    ):
        np.savez(tmp_path / "set.npz", **arrays)
        source = load_path(tmp_path / "set.npz", 8)
        assert source.test.labels.tolist() == LABELS[15:].tolist() and not source.warnings
    np.savez(tmp_path / "set.npz", x=BYTES, fine=LABELS, test_idx=[1, 2])
    source = load_path(tmp_path / "set.npz", 8, Reading(label_column="fine"))
    assert source.warnings == ["1 array not used: test_idx"]


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def test_the_classes_of_datasets_are_matched_by_name(tmp_path, from_code):
    files = two_classes(count=3)
    both = ImageFolder(write(tmp_path / "both", files))
    light = write(tmp_path / "light", {k: v for k, v in files.items() if "clair" in k})
    for train, test in [
        (both, ImageFolder(light)),
        (Subset(both, [0, 5]), Subset(Subset(ImageFolder(light), [0, 1]), [1])),
        (ConcatDataset([both, ImageFolder(light)]), Wrapper(ImageFolder(light))),
        (both, ImageFolder(light, target_transform=lambda label: label + 1)),
        (both, TensorDataset(torch.ones(2, 3, 8, 8), torch.ones(2, dtype=torch.int64))),
    ]:
        source = from_code({"Train": train, "test_set": test})
        assert source.classes == ["=dark", "très clair"]
        for part in (source.train, source.test):
            assert ((np.asarray(part.pixels).mean((1, 2, 3)) > 128) == part.labels).all()
    assert from_code(Subset(both, range(0, 6, 2))).classes == ["=dark", "très clair"]
    write(tmp_path / "both", {"=dark/n°0.PNG": "x"})
    source = from_code(both, skip_unreadable=True)
    assert len(source.train) == 5 and source.warnings == ["1 unreadable item skipped: train[0]"]
