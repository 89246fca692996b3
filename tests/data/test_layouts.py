"""Which split and which class each picture gets, in the layouts that people keep."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import png, write

from capsweep import InputError
from capsweep.data.overview import overview
from capsweep.data.own.loading import load_path
from capsweep.data.own.name_pattern import Pattern
from capsweep.data.reading import Reading
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.records.as_stored import splits_as_stored

LEVELS = {"cat": 50, "dog": 125, "fox": 200}
NUMBERS = {"train": range(4), "val": range(4, 6), "test": range(6, 9)}
TRAIN, TWO, THREE = {"train": 12}, {"train": 12, "test": 9}, {"train": 12, "val": 6, "test": 9}


def each(form, split="train", classes=LEVELS):
    """`c` is a class, `k` its number, `n` the picture's number in it, and `id` its own."""
    for name in classes:
        for n in NUMBERS[split]:
            k = list(LEVELS).index(name)
            hot = ", ".join(str(int(name == other)) for other in LEVELS)
            yield form.format(c=name, k=k, n=n, id=10 * n + k + 1, hot=hot), name, n


def pictures(form, split="train", classes=LEVELS):
    return {name: png([LEVELS[c], n], LEVELS[c]) for name, c, n in each(form, split, classes)}


def table(header, **forms):
    rows = [row for split, form in forms.items() for row, _, _ in each(form, split)]
    return "\n".join([header] * bool(header) + rows) + "\n"


def splits(**forms):
    return {k: v for split, form in forms.items() for k, v in pictures(form, split).items()}


FLAT = splits(train="{id}.png", test="{id}.png")
CLASSES = splits(train="{c}/{n}.png", test="{c}/{n}.png")
NAMED = {"name_pattern": "{label}.{number}"}

# The files, the settings, the pictures in each split, and a part of each warning.
READ = {
    "split names": (splits(train="training_set/{c}/{n}.png", test="test_set/{c}/{n}.png"), {}, TWO),
    "joined names": (
        splits(
            train="TrainSet/{c}/{n}.png", val="val2017/{c}/{n}.png", test="testdata/{c}/{n}.png"
        ),
        {},
        THREE,
    ),
    "intel scenes": (
        splits(
            train="seg_train/seg_train/{c}/{n}.png",
            test="seg_test/seg_test/{c}/{n}.png",
            val="seg_pred/seg_pred/{id}.png",
        ),
        {},
        TWO,
        "6 pictures with no label",
    ),
    "one split nested": (splits(train="train/train/{c}/{n}.png", test="test/{c}/{n}.png"), {}, TWO),
    "splits in classes": (splits(train="{c}/train/{n}.png", test="{c}/test/{n}.png"), {}, TWO),
    "folds": (splits(train="fold_0/{c}/{n}.png", test="fold_1/{c}/{n}.png"), {}, {"train": 21}),
    "folds in train": (
        splits(train="train/Fold {n}/{c}/1.png", test="holdout/{c}/{n}.png"),
        {},
        TWO,
    ),
    "objects in classes": (pictures("{c}/{c}{n}/1.png"), {}, TRAIN),
    "sites": (
        splits(train="north/{c}/{n}.png", test="south/{c}/{n}.png"),
        {"name_pattern": "{site}/{label}/*"},
        {"train": 21},
    ),
    "masks": (
        pictures("{c}/images/{n}.png") | pictures("{c}/masks/{n}.png"),
        {},
        TRAIN,
        "12 pictures left out as masks",
    ),
    "tiny imagenet": (
        splits(
            train="train/{c}/images/{n}.png",
            val="val/images/v{id}.png",
            test="test/images/{id}.png",
        )
        | {"val/val_annotations.txt": table("", val="v{id}.png\t{c}\t0\t0\t9\t9")}
        | {"train/cat/cat_boxes.txt": "0.png\t0\t0\t9\t9\n", "words.txt": "cat\ta cat\n"},
        {},
        {"train": 12, "val": 6},
        "9 pictures",
    ),
    "gtsrb": (
        splits(train="Train/0000{k}/{n}.png", test="Test/{id}.png")
        | {"Test.csv": table("Width;ClassId;Path", test="{n};{k};Test/{id}.png")},
        {},
        TWO,
    ),
    "gtsrb on kaggle": (
        splits(train="Train/{k}/{n}.png", test="Test/{id}.png", val="Meta/{k}.png")
        | {"Train.csv": table("Width,ClassId,Path", train="{n},{k},Train/{k}/{n}.png")}
        | {"Test.csv": table("Width,ClassId,Path", test="{n},{k},Test/{id}.png")}
        | {"Meta.csv": "Path,ClassId\nMeta/0.png,0\nMeta/1.png,1\nMeta/2.png,2\n"},
        {},
        TWO,
        "3 pictures in no split",
    ),
    "ham10000": (
        splits(train="HAM_images_part_1/ISIC_{id}.png", test="HAM_images_part_2/ISIC_{id}.png")
        | {
            "HAM_metadata.csv": table(
                "lesion_id,image_id,dx", train="L{k},ISIC_{id},{c}", test="M{k},ISIC_{id},{c}"
            ),
            "hmnist_8_8_L.csv": "pixel0,pixel1,label\n3,4,0\n",
        },
        {"label_column": "dx"},
        {"train": 21},
    ),
    "cub": (
        {f"images/{name}": content for name, content in CLASSES.items()}
        | {"images.txt": table("", train="{id} {c}/{n}.png", test="{id} {c}/{n}.png")}
        | {"train_test_split.txt": table("", train="{id} 1", test="{id} 0")}
        | {"image_class_labels.txt": table("", train="{id} {k}", test="{id} {k}")},
        {},
        TWO,
    ),
    "food-101": (
        {f"images/{name}": content for name, content in CLASSES.items()}
        | {"meta/train.txt": table("", train="{c}/{n}"), "meta/test.txt": table("", test="{c}/{n}")}
        | {"meta/classes.txt": "cat\ndog\nfox\n", "meta/train.json": '{"cat": ["cat/0"]}'},
        {},
        TWO,
    ),
    "lists with labels": (
        FLAT
        | {
            "train.txt": table("", train="{id}.png {c}"),
            "test.txt": table("", test="{id}.png {c}"),
        },
        {},
        TWO,
    ),
    "ids without a suffix": (
        splits(train="train/{id}.png", test="test/{id}.png")
        | {"labels.csv": table("id,breed", train="{id},{c}")}
        | {"sample_submission.csv": table("id,breed", test="{id},cat")},
        {"label_column": "breed"},
        TRAIN,
        "9 pictures not in labels.csv",
    ),
    "one name in two splits": (
        splits(train="train/{k}{n}.png", test="test/{id}.png")
        | {"trainLabels.csv": table("id,label", train="{k}{n},{c}")}
        | {"test.csv": table(",id,label", test="{n},{id},{c}"), "test/00.png": png(0)},
        {},
        TWO,
        "1 picture not in",
    ),
    "label column": (
        pictures("images/{id}.png")
        | {"metadata.csv": table("patientid,label,Finding,filename", train="{n},x,{c},{id}.png")},
        {"label_column": "finding"},
        TRAIN,
    ),
    "json lines": (
        pictures("{id}.png")
        | {"metadata.jsonl": table("", train='{{"file_name": "{id}.png", "label": {k}}}')},
        {},
        TRAIN,
    ),
    "json": (
        pictures("{id}.png") | {"labels.json": json.dumps({f: c for f, c, _ in each("{id}.png")})},
        {},
        TRAIN,
    ),
    "roboflow": (
        splits(train="train/{id}.png", val="valid/{id}.png", test="test/{id}.png")
        | {
            f"{folder}/_classes.csv": table("filename, cat, dog, fox", **{split: "{id}.png, {hot}"})
            for folder, split in (("train", "train"), ("valid", "val"), ("test", "test"))
        },
        {},
        THREE,
    ),
    "labels in names": (pictures("{c}.00{n}.jpg"), NAMED, TRAIN),
    "dogs against cats": (
        splits(train="train/train/{c}.{n}.jpg", test="test1/test1/{id}.jpg"),
        NAMED,
        TRAIN,
        "9 pictures with no label",
    ),
    "splits in names": (
        splits(train="{c}/train_{n}.png", test="{c}/test_{n}.png"),
        {"name_pattern": "{split}_{number}"},
        TWO,
    ),
    "splits in names, unread": (
        splits(train="{c}/train_{n}.png", test="{c}/test_{n}.png"),
        {},
        {"train": 21},
        "data.name_pattern reads them",
    ),
    "lists, unread": (CLASSES | {"splits.json": '{"a": []}'}, {}, {"train": 21}, "splits.json may"),
    "files with no suffix": (
        pictures("{id}") | {"metadata.csv": table("file,label", train="{id},{c}")},
        {},
        TRAIN,
    ),
    "a table of boxes": (
        CLASSES | {"boxes.csv": "file,x\ncat/0.png,1\ncat/0.png,2\ngone.png,3\n"},
        {},
        {"train": 21},
    ),
    "a table beside deeper splits": (
        splits(train="images/train/{id}.png", test="images/test/{id}.png")
        | {"metadata.csv": table("file,label", train="{id}.png,{c}", test="{id}.png,{c}")},
        {},
        TWO,
    ),
    **{
        f"the column {name}": (
            FLAT
            | {
                "metadata.csv": table(
                    f"file,label,{name}",
                    train=f"{{id}}.png,{{c}},{train}",
                    test=f"{{id}}.png,{{c}},{test}",
                )
            },
            {},
            TWO,
        )
        for name, train, test in [
            ("set", "train", "test"),
            ("Usage", "Training", "PublicTest"),
            ("which", "TRAIN", "Testing"),
            ("is_test", "False", "True"),
            ("is_training_image", "1", "0"),
        ]
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", READ)
def test_each_picture_gets_its_split_and_its_class(tmp_path, layout):
    files, settings, sizes, *said = READ[layout]
    source = load_path(write(tmp_path, files), 4, Reading(**settings))
    parts = {name: part for name in NUMBERS if (part := getattr(source, name))}
    assert {name: len(part) for name, part in parts.items()} == sizes
    assert source.classes == list(LEVELS) or list(map(int, source.classes)) == [0, 1, 2]
    for part in parts.values():
        levels = np.asarray(part.pixels).mean((1, 2, 3))
        assert np.round((levels - 50) / 75).tolist() == part.labels.tolist()
    assert len(source.warnings) == len(said), source.warnings
    assert all(part in warning for part, warning in zip(said, source.warnings, strict=True))
    assert not any(str(tmp_path) in warning for warning in source.warnings)


def with_column(name, train, test):
    rows = {"train": f"{{id}}.png,{{c}},{train}", "test": f"{{id}}.png,{{c}},{test}"}
    return FLAT | {"metadata.csv": table(f"file,label,{name}", **rows)}


REFUSED = {
    "sites": (
        splits(train="north/{c}/{n}.png", test="south/{c}/{n}.png"),
        {},
        r"cat, dog, fox in each of north, south.*name_pattern='\{group\}/\{label\}/\*'",
    ),
    "splits in folds": (
        splits(train="fold1/train/{c}/{n}.png", test="fold1/test/{c}/{n}.png")
        | splits(train="fold2/train/{c}/{n}.png", test="fold2/test/{c}/{n}.png"),
        {},
        "several sets, fold1, fold2.*data.path",
    ),
    "test beside the classes": (
        splits(train="{c}/{n}.png", test="test/{c}/{n}.png"),
        {},
        "put the training images in train",
    ),
    "test inside the classes": (
        splits(train="{c}/{n}.png", test="{c}/test/{n}.png"),
        {},
        "looks like a split",
    ),
    "two test folders": (
        splits(train="train/{c}/{n}.png", test="test/{c}/{n}.png", val="test_dark/{c}/{n}.png"),
        {},
        "several test folders.*data.tests",
    ),
    "other class names": (
        splits(train="train/{c}/{n}.png", test="test/{c}s/{n}.png"),
        {},
        r"test classes \(cats, dogs, foxs\) are not the training classes",
    ),
    "labels in names": (pictures("{c}.00{n}.jpg"), {}, r"name_pattern='\{label\}.\{number\}'"),
    "flat splits": (
        splits(train="training_set/{c}_{n}.png", test="test_set/{c}_{n}.png"),
        {},
        r"name_pattern='\{label\}_\{number\}'",
    ),
    "a name that does not fit": (
        pictures("{c}.{n}.jpg") | {"logo.png": png(0)},
        NAMED,
        "1 picture that it does not fit: logo.png",
    ),
    "a name that fits twice": (pictures("{c}.{n}.a.jpg"), NAMED, "could be 'cat' or 'cat.0'"),
    **{
        name: (READ[name][0], {}, said)
        for name, said in [
            ("ham10000", "data.label_column; it has lesion_id, image_id, dx"),
            ("ids without a suffix", "data.label_column; it has id, breed"),
        ]
    },
    "no label column": (
        pictures("images/{id}.png")
        | {"metadata.csv": table("male,female,finding,filename", train="1,0,{c},{id}.png")},
        {},
        "data.label_column",
    ),
    "a misspelled column": (READ["label column"][0], {"label_column": "findings"}, "mean finding"),
    "a column and no table": (CLASSES, {"label_column": "breed"}, "has no table"),
    "folders against a table": (
        pictures("shelf{n}/{id}.png") | {"labels.csv": table("id,label", train="{id},{c}")},
        {},
        "data.label_column.*data.name_pattern",
    ),
    "two classes in a row": (
        FLAT | {"_classes.csv": "filename,cat,dog\n1.png,1,0\n2.png,1,1\n"},
        {},
        "_classes.csv:3 marks 2 classes",
    ),
    "a picture in two lists": (
        CLASSES | {"train.txt": "cat/0.png\n", "test.txt": "cat/0.png\n"},
        {},
        "is test in test.txt, but train in train.txt",
    ),
    "a list of bare names": (CLASSES | {"test.txt": "6.png\n"}, {}, "give its folder too"),
    "coded splits": (with_column("partition", 0, 2), {}, "partition looks like a split"),
    "an unknown split": (with_column("set", "train", "extra"), {}, ":14: the split is 'extra'"),
    "two split columns": (
        with_column("a,b", "train,test", "test,train"),
        {},
        "Rename the right one to split",
    ),
    "groups in two cases": (
        with_column("animal", "{c}{n}", "Cat3"),
        {"group_by": "animal"},
        "'Cat3' and 'cat3'",
    ),
    "a cut picture": (CLASSES | {"cat/0.png": png(0)[:90]}, {}, "data.skip_unreadable"),
}


@pytest.mark.parametrize("layout", REFUSED)
def test_an_unclear_layout_is_refused_with_the_mend(tmp_path, layout):
    files, settings, said = REFUSED[layout]
    with pytest.raises(InputError, match=said):
        load_splits(DataSettings(path=str(write(tmp_path, files)), size=4, **settings))


@pytest.mark.parametrize(
    "names",
    [
        ["steam_train", "test_tube", "zebra"],
        ["car", "train"],
        ["invalid", "valid"],
        ["control", "test"],
        ["part_1", "part_2"],
        ["mask", "no_mask"],
    ],
)
def test_classes_may_sound_like_splits_or_folds(tmp_path, names):
    files = {f"{name}/{n}.png": png(n) for name in names for n in range(2)}
    rows = "".join(f"{file},{file.partition('/')[0]}\n" for file in files)
    for folder, more in (("alone", {}), ("listed", {"metadata.csv": "file,label\n" + rows})):
        source = load_path(write(tmp_path / folder, files | more), 4)
        assert (source.classes, len(source.train), source.warnings) == (names, len(files), [])


def test_folds_fields_and_tables_give_attributes(tmp_path):
    def attributes(name, files, **settings):
        source = load_path(write(tmp_path / name, files), 4, Reading(**settings))
        assert source.classes == list(LEVELS)
        return {key: Counter(v.tolist()) for key, v in source.train.shown_attributes().items()}

    assert attributes("folds", READ["folds"][0])["fold"] == {"fold_0": 12, "fold_1": 9}
    assert attributes("names", pictures("{c}.00{n}.jpg"), **NAMED)["number"] == dict.fromkeys(
        range(4), 3
    )
    files = pictures("{c}/{n}.png") | {
        "metadata.csv": table("file_name,azimuth", train="{c}/{n}.png,{n}0")
    }
    assert attributes("table", files)["azimuth"] == dict.fromkeys((0, 10, 20, 30), 3)


def test_a_column_that_may_be_a_split_is_named_unless_it_is_used(tmp_path):
    folder = str(write(tmp_path, with_column("fold", "{n}", "{n}")))
    (warning,) = load_splits(DataSettings(path=folder)).warnings
    assert "the attribute fold looks like a split" in warning
    assert not load_splits(DataSettings(path=folder, group_by="fold")).warnings


def test_unreadable_and_missing_pictures_are_skipped_if_asked(tmp_path):
    files = with_column("view", 1, 2) | {"1.png": png(0)[:90]}
    (write(tmp_path, files) / "2.png").unlink()
    source = load_path(tmp_path, 4, Reading(skip_unreadable=True))
    levels = np.asarray(source.train.pixels).mean((1, 2, 3))
    assert len(levels) == 19 and (np.round((levels - 50) / 75) == source.train.labels).all()
    missing, cut = source.warnings
    assert "1 missing file: 2.png" in missing and cut == "1 unreadable picture skipped: 1.png"
    with pytest.raises(InputError, match=r"data\.skip_unreadable"):
        load_path(tmp_path, 4)


def test_a_table_may_be_chosen_by_its_path(tmp_path):
    tables = {
        "labels.csv": table("id,label", train="{id},{c}"),
        "old_labels.csv": "id,label\n1,x\n",
    }
    with pytest.raises(InputError, match=r"Give the right table as data\.path"):
        load_path(write(tmp_path, pictures("{id}.png") | tables), 4)
    assert load_path(tmp_path / "labels.csv", 4).classes == list(LEVELS)


def test_the_overview_says_how_the_set_was_read(tmp_path):
    settings = DataSettings(path=str(write(tmp_path, READ["tiny imagenet"][0])))
    splits, labels, scale = overview(settings, settings)[0].splitlines()[-3:]
    assert "the folders train, val; test held out from the training images" in splits
    assert "class folders" in labels and "val/val_annotations.txt" in labels
    assert scale.startswith("Scale: 255 is white")


@pytest.mark.slow
@given(st.from_regex(r"[a-zé]+(_[a-z]+){0,2}", fullmatch=True), st.integers(0, 999))
def test_a_label_may_hold_the_separator(label, number):
    fields = {"label": label, "n": str(number)}
    for form in ("{label}_{n}", "{n}_{label}", "{label}{n}", "x/{label}/{n}.png"):
        name = form.format(**fields).removesuffix(".png")
        assert Pattern(form).read(f"set/{name}.png") == fields


def test_a_stored_study_keeps_the_outer_folders_as_its_classes(tmp_path):
    """Its images are in the same order as if the inner folders were part of the files' names."""
    for root, between in (("nested", "/"), ("flat", "-")):
        names = itertools.product(("cat", "dog"), ("day", "night"), range(6))
        images = {
            f"{label}/{light}{between}{n}.png": png(place)
            for place, (label, light, n) in enumerate(names)
        }
        write(tmp_path / root, images)
    nested, flat = (DataSettings(path=str(tmp_path / root)) for root in ("nested", "flat"))
    digest = load_splits(flat).digest
    assert splits_as_stored(nested, stored=digest).digest == digest
    for stored in (None, "another"):
        with pytest.raises(InputError, match="either could be the classes"):
            splits_as_stored(nested, stored=stored)
