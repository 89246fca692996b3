"""Every entry point gets all that a file holds, or refuses it."""

import io
import itertools

import imagecodecs
import numpy as np
import pytest
import tifffile
from pictures import write
from PIL import Image

from capsweep import InputError
from capsweep.data.own.decoding import decode
from capsweep.data.own.loading import load_path
from capsweep.data.own.torch_dataset import load_dataset
from capsweep.data.scale import Meter, Scale
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.records.as_stored import splits_as_stored

SIDE = 8
MODULES = itertools.count()


def values(channels, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (SIDE, SIDE, channels), np.uint8)


def twelve_bits(pixels):
    return np.round(pixels * (4095 / 255)).astype(np.uint16)


def tiff(*pages, **options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            writer.write(page, **{"metadata": None} | options)
    return file.getvalue()


def saved(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(pixels):
    exif = Image.Exif()
    exif[274] = 6
    return saved(Image.fromarray(np.rot90(pixels)), exif=exif)


def pages(pixels):
    first, *others = (Image.fromarray(plane) for plane in pixels.transpose(2, 0, 1))
    return saved(first, "TIFF", save_all=True, append_images=others)


def with_a_preview(pixels):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(pixels, metadata=None)
        writer.write(pixels[::2, ::2], subfiletype=1, metadata=None)
    return file.getvalue()


OPAQUE = np.full((SIDE, SIDE, 1), 65535, np.uint16)
FILES = {  # the channels, the suffix, and the file of these pixels
    "deep png": (3, "png", lambda p: imagecodecs.png_encode(twelve_bits(p))),
    "with opacity": (
        3,
        "png",
        lambda p: imagecodecs.png_encode(np.dstack([twelve_bits(p), OPAQUE])),
    ),
    "deep grey": (1, "png", lambda p: imagecodecs.png_encode(twelve_bits(p[..., 0]))),
    "deep ppm": (3, "ppm", lambda p: b"P6 8 8 65535\n" + twelve_bits(p).astype(">u2").tobytes()),
    "deep tiff": (3, "tif", lambda p: tiff(twelve_bits(p), compression="lzw")),
    "float tiff": (3, "tif", lambda p: tiff(p / 255, photometric="rgb")),
    "planes": (3, "tif", lambda p: tiff(twelve_bits(p).transpose(2, 0, 1), photometric="rgb")),
    "inverted": (1, "tif", lambda p: tiff(twelve_bits(255 - p[..., 0]), photometric="miniswhite")),
    "turned tiff": (
        3,
        "tif",
        lambda p: tiff(twelve_bits(np.rot90(p)), extratags=[(274, "H", 1, 6)]),
    ),
    "turned png": (3, "png", turned),
    "preview": (3, "tif", with_a_preview),
    "three pages": (3, "tif", pages),
    "two pages": (2, "tif", pages),
    "five series": (5, "tif", lambda p: tiff(*p.transpose(2, 0, 1), metadata={})),
    "four bands": (4, "tif", lambda p: tiff(p, photometric="rgb", extrasamples=["unspecified"])),
}


def a_set(folder, kind):
    channels, suffix, encode = FILES[kind]
    images = np.stack([values(channels, seed) for seed in range(4)])
    write(folder, {f"{n // 2}/{n}.{suffix}": bytes(encode(one)) for n, one in enumerate(images)})
    return images.transpose(0, 3, 1, 2)


@pytest.mark.parametrize("kind", FILES)
def test_training_and_predict_get_what_the_file_holds(tmp_path, kind):
    expected = a_set(tmp_path, kind)
    source = load_path(tmp_path, SIDE)
    np.testing.assert_array_equal(np.asarray(source.train.pixels), expected)
    alone = decode(min(tmp_path.glob("0/*")).read_bytes(), SIDE, None, Meter(Scale(**source.scale)))
    np.testing.assert_array_equal(alone[: expected.shape[1]], expected[0])


DATASETS = {
    "folder": "ImageFolder(ROOT)",
    "tensors": "Subset(ImageFolder(ROOT, to_tensor), range(4))",
    "opened": "[(Image.open(file), int(file.parent.name)) for file in FILES]",
    "converted": "[(to_tensor(Image.open(f).convert('RGB')), int(f.parent.name)) for f in FILES]",
}


def dataset(folder, monkeypatch, expression):
    module = f"decoding_{next(MODULES)}"
    (folder / f"{module}.py").write_text(
        "from pathlib import Path\nfrom PIL import Image\nfrom torch.utils.data import Subset\n"
        "from torchvision.datasets import ImageFolder\n"
        "from torchvision.transforms.functional import to_tensor\n"
        f"ROOT = Path({str(folder / 'set')!r})\nFILES = sorted(ROOT.glob('*/*'))\n"
        f"def make():\n    return {expression}\n"
    )
    monkeypatch.syspath_prepend(folder)
    return load_dataset(f"{module}:make", SIDE)


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        *itertools.product(["turned png", "deep png", "turned tiff"], DATASETS),
        *itertools.product(["deep grey", "three pages"], ["folder", "tensors", "opened"]),
    ],
)
def test_a_dataset_gets_the_same_pixels(tmp_path, monkeypatch, kind, how):
    expected = a_set(tmp_path / "set", kind)
    source = dataset(tmp_path, monkeypatch, DATASETS[how])
    np.testing.assert_array_equal(np.asarray(source.train.pixels), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(values(1)[..., 0], values(1)[:4, :, 0]), "pages differ in size"),
        (tiff(*values(17).transpose(2, 0, 1)), "17 pages or channels"),
        (
            saved(Image.new("L", (8, 8)), "GIF", append_images=[Image.new("L", (8, 8), 99)]),
            "an animation",
        ),
        (tiff(twelve_bits(values(3)))[:200], "."),
    ],
    ids=["sizes", "stack", "animation", "cut off"],
)
def test_a_file_that_is_no_one_image_is_refused(content, cause):
    with pytest.raises(ValueError, match=cause):
        decode(content, SIDE)


def test_files_of_different_channels_are_refused(tmp_path):
    write(tmp_path, {"a/1.tif": pages(values(2)), "b/2.tif": pages(values(5))})
    with pytest.raises(InputError, match=r"b/2\.tif and a/1\.tif differ in their number of pages"):
        load_path(tmp_path, SIDE)


@pytest.mark.parametrize(("ink", "ground"), [(255, 0), (240, 0), (0, 255)])
def test_strokes_on_a_clear_ground_are_seen(ink, ground):
    opacity = np.eye(SIDE, dtype=np.uint8) * 255
    content = saved(Image.fromarray(np.dstack([np.full((SIDE, SIDE, 3), ink, np.uint8), opacity])))
    np.testing.assert_array_equal(decode(content, SIDE)[0], np.where(opacity, ink, ground))


@pytest.mark.parametrize("suffix", ["npz", "tif"])
@pytest.mark.parametrize(
    ("where", "said"),
    [
        ((0, 0, 0), r"Set data\.white=40\d\d to clip"),
        ((slice(None), 0, 0), r"Set data\.white=40\d\d to clip"),
        ((..., 1), "channel 1 of most images reaches only 25"),
    ],
    ids=["hot pixel", "stuck pixel", "bright channel"],
)
def test_a_bright_part_does_not_blacken_the_rest(tmp_path, suffix, where, said):
    images = np.stack([values(2, seed) for seed in range(20)]).astype(np.uint16)
    images = images if "channel" in said else twelve_bits(images)
    images[where] = 65535
    np.savez(tmp_path / "npz", x=images, y=np.arange(20) % 2)
    files = {f"{n % 2}/{n}.tif": tiff(*one.transpose(2, 0, 1)) for n, one in enumerate(images)}
    paths = {"npz": tmp_path / "npz.npz", "tif": write(tmp_path / "tif", files)}
    with pytest.raises(InputError, match=said):
        load_path(paths[suffix], SIDE)


def labelled(folder, train, test=(), **more):
    arrays = {}
    for seed, (split, labels) in enumerate({"train": train, "test": test}.items()):
        if labels:
            arrays[f"y_{split}"] = np.array(labels)
            arrays[f"x_{split}"] = values(len(labels), seed).transpose(2, 0, 1)
    np.savez(folder / "set.npz", **arrays, **more)
    source = load_path(folder / "set.npz", SIDE)
    return [source.classes[n] for n in source.train.labels], source


@pytest.mark.parametrize(
    ("train", "test", "kept", "left_out"),
    [
        ([0, -1, 1, 2], [], ["0", "1", "2"], 1),
        ([1, -100, 2, -100], [], ["1", "2"], 2),
        (["cat", "-1", "dog", "nan"], [], ["cat", "dog"], 2),
        ([0, 1, 0], [-1, -1], ["0", "1", "0"], 2),
        ([-1, 1, -1], [], ["-1", "1", "-1"], 0),
        ([-2, -1, 0, 1], [], ["-2", "-1", "0", "1"], 0),
    ],
)
def test_a_mark_of_no_label_is_left_out_and_counted(tmp_path, train, test, kept, left_out):
    labels, source = labelled(tmp_path, train, test)
    assert labels == kept and set(source.classes) == set(kept) and source.test is None
    assert [warning[:10] for warning in source.warnings] == [f"left out {left_out}"] * bool(
        left_out
    )


def test_minus_one_beside_zero_and_one_is_refused_unless_the_classes_are_named(tmp_path):
    with pytest.raises(InputError, match="-1 may be a class or stand for no label"):
        labelled(tmp_path, [0, -1, 1])
    assert labelled(tmp_path, [0, -1, 1], classes=["cat", "dog"])[0] == ["cat", "dog"]


def test_a_stored_study_keeps_minus_one_beside_zero_and_one(tmp_path):
    images, labels = values(30).transpose(2, 0, 1), np.arange(30) % 3
    np.savez(tmp_path / "a.npz", x=images, y=labels)
    np.savez(tmp_path / "b.npz", x=images, y=np.where(labels == 2, -1, labels))
    stored = load_splits(DataSettings(path=str(tmp_path / "a.npz"))).digest
    splits = splits_as_stored(DataSettings(path=str(tmp_path / "b.npz")), stored=stored)
    assert splits.classes == ["0", "1", "-1"]


def test_a_dataset_keeps_its_class_names_beside_minus_one(tmp_path, monkeypatch):
    a_set(tmp_path / "set", "turned png")
    items = "[{'image': Image.open(f), 'label': n - 1, 'Patient': n} for n, f in enumerate(FILES)]"
    source = dataset(tmp_path, monkeypatch, f"type('S', (list,), {{'classes': 'xyz'}})({items})")
    assert source.classes == ["x", "y", "z"] and list(source.train.labels) == [0, 1, 2]
    assert list(source.train.attributes["patient"]) == [1, 2, 3]
