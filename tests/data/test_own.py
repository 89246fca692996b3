import io
import struct
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
from pictures import png, two_classes, write
from PIL import Image

from capsweep import InputError
from capsweep.data.images import digest
from capsweep.data.own import file_tree, loading
from capsweep.data.own.columns import attribute
from capsweep.data.own.decoding import decode
from capsweep.data.own.loading import load_path
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits

FILES = {"a/é 1.png": png(1), "a/2.png": png(2), "b/3.png": png(3)}
TABLE = "file,label,view\na/é 1.png,crème,1.5\na/2.png,crème,20\nb/3.png,tea,-3\n"


def saved(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def summary(source):
    shown = {name: values.tolist() for name, values in source.train.shown_attributes().items()}
    return source.classes, digest(source.train), shown


def test_a_folder_and_its_zip_give_the_same_images(tmp_path):
    clutter = {
        ".DS_Store": "x",
        "=dark/._n°1.PNG": "x",
        "__MACOSX/a/b.png": "x",
        "=dark/Thumbs.db": "x",
    }
    files = two_classes() | clutter | {"README.md": "x"}
    source = load_path(write(tmp_path / "set", files), 8)
    assert (source.classes, source.train.pixels.shape, source.warnings) == (
        ["=dark", "très clair"],
        (20, 3, 8, 8),
        [],
    )
    assert (np.asarray(source.train.pixels).mean((1, 2, 3)) > 128).tolist() == [0] * 10 + [1] * 10
    wrapped = {
        unicodedata.normalize("NFD", f"set/{name}"): content for name, content in files.items()
    }
    assert summary(load_path(zipped(tmp_path / "set.zip", wrapped), 8))[:2] == summary(source)[:2]


def test_split_folders_are_kept_and_leaks_and_gaps_are_told(tmp_path):
    files = two_classes("Train/") | two_classes("valid/", 2, seed=1) | {"Train/=dark/raw.cr2": "x"}
    files["test/=dark/copy.png"] = files["Train/=dark/n°3.PNG"]
    splits = load_splits(DataSettings(path=str(write(tmp_path, files))))
    assert [len(part) for part in splits.parts()] == [20, 4, 1]
    passed, gap, leak = splits.warnings
    assert "raw.cr2" in passed and gap == "the test images have none of the class très clair"
    assert "1 identical image, such as Train/=dark/n°3.PNG and test/=dark/copy.png" in leak


def test_a_class_may_be_called_train(tmp_path):
    assert load_path(write(tmp_path, {"train/1.png": png(1), "car/1.png": png(2)}), 8).classes == [
        "car",
        "train",
    ]


def test_every_kind_of_picture_gives_the_same_grey():
    ramp = np.tile(np.arange(8, dtype=np.uint8) * 32, (8, 1))
    grey, exif = Image.fromarray(ramp), Image.Exif()
    exif[0x0112] = 6
    kinds = [
        *(saved(grey.convert(mode)) for mode in ("L", "RGB", "RGBA", "LA", "P")),
        *(saved(Image.fromarray(ramp.astype(np.uint16) * 257), kind) for kind in ("PNG", "TIFF")),
        *(saved(grey, kind) for kind in ("BMP", "GIF")),
        saved(grey.convert("CMYK"), "JPEG", quality=100),
        saved(Image.fromarray(ramp / np.float32(255)), "TIFF"),
        saved(grey.rotate(90), "JPEG", exif=exif, quality=100),
    ]
    for content in kinds:
        assert np.abs(decode(content, 8).astype(int) - ramp).max() <= 2
    assert decode(saved(Image.new("RGBA", (3, 30))), 8).min() == 255


def test_the_cache_is_used_and_notices_every_change(tmp_path, monkeypatch):
    folder = write(tmp_path, FILES | {"metadata.csv": TABLE})
    seen = [summary(load_path(folder, 8))]
    with monkeypatch.context() as patch:
        patch.setattr(loading, "Pictures", None)
        assert summary(load_path(folder, 8)) == seen[0]
    for change in ({"a/2.png": png(9)}, {"metadata.csv": TABLE.replace("20", "21")}):
        seen.append(summary(load_path(write(folder, change), 8)))
        assert seen[-1] != seen[-2]
    pixels = load_path(folder, 8).train.pixels.maker.path
    assert len(list(pixels.parent.glob("*.pixels"))) == 1
    pixels.write_bytes(b"cut")
    assert summary(load_path(folder, 8)) == seen[-1]


SAVED_AS = {
    "semicolons": TABLE.replace(",", ";").replace("1.5", "1,5"),
    "tabs in utf-16": TABLE.replace(",", "\t").encode("utf-16"),
    "bare utf-16": TABLE.encode("utf-16-le"),
    "excel": ("sep=,\n" + TABLE).replace("\n", "\r\n").encode("utf-8-sig"),
    "windows": TABLE.replace("/", "\\").encode("cp1252"),
    "old mac": TABLE.replace("\n", "\r").encode("mac_roman"),
    "decomposed": unicodedata.normalize("NFD", TABLE),
    "capitals": TABLE.replace("file,label,view", " File Name , LABEL,View").replace(
        "b/3.png", "B/3.PNG"
    ),
    "title": "My pictures, 2026,,\n,,\n" + TABLE.replace("\n", ",,\n\n,,,,\n"),
    "quoted": "\n".join(",".join(f'"{c}"' for c in line.split(",")) for line in TABLE.splitlines()),
    "other paths": TABLE.replace("b/3", "C:\\Users\\me\\b\\3")
    .replace("a/2", "2")
    .replace("a/é", "./a/é"),
    "reordered": "view,class,path\n-3,tea,b/3.png\n20,crème,a/2.png\n1.5,crème,a/é 1.png",
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_gives_the_same_however_it_was_saved(tmp_path, way):
    clean = summary(load_path(write(tmp_path / "clean", FILES | {"metadata.csv": TABLE}), 8))
    assert (clean[0], clean[2]["view"]) == (["crème", "tea"], [20, 1.5, -3])
    assert (
        summary(load_path(write(tmp_path / "other", FILES | {"Metadata.CSV": SAVED_AS[way]}), 8))
        == clean
    )


@pytest.mark.parametrize(
    ("cells", "values", "doubted"),
    [
        (["\uff11\uff12", "−3", "1e2"], [12, -3, 100], None),
        (["1,500", "2,5"], [1.5, 2.5], None),
        (["1.500", "2"], [1.5, 2], None),
        (["1,500", "2"], ["1,500", "2"], "1,500"),
        (["1.200", "2,5"], ["1.200", "2,5"], "1.200"),
        (["(45)", "2"], ["(45)", "2"], "(45)"),
        (["left", "na"], ["left", "na"], None),
    ],
)
def test_a_column_is_numbers_only_if_that_is_beyond_doubt(cells, values, doubted):
    warnings = []
    assert attribute("view", cells, warnings.append).tolist() == values
    assert [repr(doubted) in warning for warning in warnings] == [True] * bool(doubted)


def huge_png():
    header = b"IHDR" + struct.pack(">2I5B", 10_000, 10_000, 8, 0, 0, 0, 0)
    return png(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(0)[33:]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"a/2.png": png(2)[:90], "b/3.png": ""},
            r"2 pictures.*\n  a/2.png: .*\n  b/3.png: it is empty",
        ),
        ({"a/4.heic": "x"}, "a/4.heic: it is not one of JPEG"),
        ({"a/2.png": huge_png()}, "more than 80 megapixels"),
        ({"5.png": png(5)}, "outside the class folders: 5.png"),
        ({"metadata.xlsx": "x"}, "save it as metadata.csv"),
        ({"metadata.csv": b"PK\x03\x04"}, "is a workbook"),
        ({"metadata.csv": TABLE + "b/4.png,tea,1"}, r"1 missing file: b/4.png \(line 5\)"),
        ({"metadata.csv": TABLE + "../x.png,tea,1"}, "1 missing file"),
        ({"metadata.csv": TABLE + "b/3.png,tea,1"}, "5 lists b/3.png again, after line 4"),
        ({"metadata.csv": TABLE.replace("tea", "tea\0")}, "control character"),
        ({"metadata.csv": TABLE.replace("tea", "")}, ":4: the label is empty"),
        ({"metadata.csv": TABLE.replace("tea", "Crème")}, "classes Crème and crème"),
        ({"metadata.csv": TABLE.replace("tea", "crème.")}, "classes crème and crème."),
        ({"metadata.csv": TABLE.replace("tea", "\uff43rème")}, "classes crème and \uff43rème"),
        ({"metadata.csv": TABLE.replace("1.5", "1,5")}, ":2 has 4 cells under 3 columns"),
        ({"metadata.csv": TABLE.replace("1.5", '"1.5')}, "quote that was never closed"),
        ({"metadata.csv": TABLE.partition("\n")[2]}, "has no header"),
        ({"metadata.csv": TABLE.replace("view", "split")}, "the split is '1.5'"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_what_cannot_be_used_is_named(tmp_path, change, said):
    with pytest.raises(InputError, match=said):
        load_path(write(tmp_path, FILES | change), 8)


def test_a_picture_that_the_table_leaves_out_is_named(tmp_path):
    source = load_path(write(tmp_path, FILES | {"metadata.csv": TABLE, "b/4.png": png(4)}), 8)
    assert "1 picture not in metadata.csv: b/4.png" in source.warnings[0]


def test_a_label_that_stands_for_none_is_named(tmp_path):
    source = load_path(write(tmp_path, FILES | {"metadata.csv": TABLE.replace("tea", "#N/A")}), 8)
    assert source.warnings == ["left out 1 image whose label #N/A stands for no label: b/3.png"]
    assert "#N/A" not in source.classes and len(source.train) == len(FILES) - 1


def test_archives_past_the_limits_or_pointing_outside_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="points outside"):
        load_path(zipped(tmp_path / "out.zip", {"../a/1.png": png(1)}), 8)
    monkeypatch.setattr(file_tree, "LARGEST_ARCHIVE", 100)
    with pytest.raises(InputError, match="unpacks to more than"):
        load_path(zipped(tmp_path / "big.zip", FILES), 8)


def test_arrays_in_any_usual_layout_give_the_same(tmp_path):
    x, y = (
        np.random.default_rng(0).integers(256, size=(6, 3, 9, 7), dtype=np.uint8),
        np.arange(6) % 2,
    )
    layouts = [
        {"images": x, "labels": y},
        {"X": x.transpose(0, 2, 3, 1) / 255, "y": y[:, None].astype(float)},
        {
            "x_train": np.asfortranarray(x.astype(int)),
            "y_train": y.astype(str),
            "x_test": x,
            "y_test": y,
        },
        {"data": x.astype(np.uint16) * 257, "targets": y, "classes": ["0", "1"], "view": 10 * y},
    ]
    for number, arrays in enumerate(layouts):
        np.savez_compressed(tmp_path / f"{number}.npz", **arrays)
        source = load_path(tmp_path / f"{number}.npz", [18, 14])
        assert np.array_equal(np.asarray(source.train.pixels), x)
        assert (source.classes, source.train.labels.tolist()) == (["0", "1"], y.tolist())
        assert (source.test is not None) == ("x_test" in arrays)
    assert source.train.attributes["view"].tolist() == (10 * y).tolist()
    packed = zipped(tmp_path / "set.zip", {"in/set.npz": (tmp_path / "3.npz").read_bytes()})
    assert summary(load_path(packed, [18, 14])) == summary(source)


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"images": np.full((2, 4, 4), -1.5), "labels": [0, 1]}, "run from -1.5 to -1.5"),
        ({"images": np.zeros((2, 4, 4)), "labels": np.array([0, None])}, "is pickled"),
        ({"images": np.zeros((2, 4, 4)), "labels": [0]}, r"shape \(1,\), not \(2,\)"),
        ({"images": np.zeros((2, 16)), "labels": [0, 1]}, "not N×H×W"),
        ({"pictures": np.zeros((2, 4, 4))}, "It holds pictures"),
    ],
)
def test_arrays_that_cannot_be_used_are_explained(tmp_path, arrays, said):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=said):
        load_path(tmp_path / "set.npz", 8)


def test_a_torch_dataset_is_named_by_its_import_path():
    splits = load_splits(DataSettings(name="own_models:pictures", size=6))
    assert [part.pixels.shape for part in splits.parts()] == [(n, 3, 6, 6) for n in (34, 6, 10)]
    assert ((np.asarray(splits.train.pixels).mean((1, 2, 3)) > 128) == splits.train.labels).all()
    with pytest.raises(InputError, match="raised TypeError"):
        load_splits(DataSettings(name="own_models:linear"))
