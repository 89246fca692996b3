"""Images of one object, and copies of one picture, stay on one side of a split."""

import io
import itertools

import numpy as np
import pytest
from helpers import command
from hypothesis import given
from hypothesis import strategies as st
from pictures import png, write
from PIL import Image
from sklearn.datasets import load_digits

from capsweep import InputError
from capsweep.data.folds import fold
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.study.loading import load_study
from capsweep.sweep.loading import load_rows

DIGITS = load_digits()


def views(folder, **columns):
    """Twelve objects of two classes, in four views. A column is a function of those three."""
    files, lines = {}, [",".join(["file", "label", *columns])]
    for label, number, view in itertools.product(range(2), range(12), range(4)):
        name = f"{label}-{number}-{view}.png"
        files[name] = png([label, number, view])
        cells = [str(column(label, number, view)) for column in columns.values()]
        lines.append(",".join([name, "ab"[label], *cells]))
    return write(folder, files | {"metadata.csv": "\n".join(lines)})


def patient(label, number, view):
    return f"P{label}{number:02}"


def split(folder, **settings):
    return load_splits(DataSettings(path=str(folder), size=12, **settings))


def sides(splits, key=lambda file: file.rpartition("-")[0]):
    parts = (splits.train, splits.val, splits.tests["test"])
    return [{key(file) for file in part.attributes["file"]} for part in parts]


def are_apart(sets):
    return all(sets) and all(a.isdisjoint(b) for a, b in itertools.combinations(sets, 2))


@pytest.mark.parametrize(
    "name",
    [
        "patient_id",
        "PatientID",
        "Patient No.",
        "subject",
        "source_video",
        "StudyInstanceUID",
        "lesion_id",
        "specimen",
        "object",
        "case_id",
        "id",
        "tree_id",
        "track",
    ],
)
def test_a_column_that_names_an_object_keeps_its_views_together(tmp_path, name):
    splits = split(views(tmp_path, **{name: patient, "view": lambda *row: row[2]}))
    assert are_apart(sides(splits)) and not splits.warnings
    assert name.lower().replace(" ", "_").rstrip(".") in splits.account["Splits"]


def test_instances_that_are_numbered_within_each_class_split_as_when_that_is_said(tmp_path):
    folder = views(tmp_path, instance=lambda label, number, view: number)
    assert split(folder).digest == split(folder, group_by=["label", "instance"]).digest


def test_a_patient_with_images_of_both_classes_stays_whole(tmp_path):
    splits = split(views(tmp_path, patient=lambda label, number, view: number))
    assert are_apart(sides(splits, key=lambda file: file.split("-")[1]))


@pytest.mark.parametrize("name", ["mouse_id", "cage_id", "track", "PatNum"])
def test_other_numbers_that_are_in_several_classes_stay_whole(tmp_path, name):
    splits = split(views(tmp_path, **{name: lambda label, number, view: number}))
    assert are_apart(sides(splits, key=lambda file: file.split("-")[1]))


def test_images_that_name_no_object_stay_together(tmp_path):
    splits = split(views(tmp_path, lesion_id=lambda *row: patient(*row) if row[1] > 2 else ""))
    assert are_apart(sides(splits))


@pytest.mark.parametrize("folder", ["patient_{c}{n}", "apple{c}{n}", "ductal/B-{c}{n}/40X"])
def test_a_folder_in_a_class_may_hold_one_object(tmp_path, folder):
    rows = itertools.product(range(2), range(6), range(3))
    files = {f"{c}/{folder.format(c=c, n=n)}/{v}.png": png([c, n, v]) for c, n, v in rows}
    assert are_apart(sides(split(write(tmp_path, files)), key=lambda f: f.rpartition("/")[0]))


def test_of_a_patients_videos_the_patient_counts(tmp_path):
    folder = views(tmp_path, video=lambda *row: f"{patient(*row)}v{row[2] // 2}", patient=patient)
    assert split(folder).digest == split(folder, group_by="patient").digest


@pytest.mark.parametrize(
    "columns",
    [
        {"view": lambda *row: row[2], "camera_id": lambda *row: row[1] % 3},
        {"patient_age": lambda *row: 30 + row[1], "has_lesion": lambda *row: row[1] % 2},
        {"class_id": lambda *row: row[0], "image_id": lambda *row: "-".join(map(str, row))},
        {
            "object": lambda *row: "ab"[row[0]],
            "breed": lambda *row: "ab"[row[0]] + "xyz"[row[2] % 3],
        },
    ],
)
def test_other_columns_leave_the_split_as_it_is(tmp_path, columns):
    assert split(views(tmp_path / "a", **columns)).digest == split(views(tmp_path / "b")).digest


@pytest.mark.parametrize(
    ("columns", "choices"),
    [
        ({"patient": patient, "writer": lambda *row: row[2]}, "=patient or data.group_by=writer"),
        ({"cow": lambda *row: "abcdefghijkl"[row[1]] + "xy"[row[0]]}, "data.group_by=cow; or"),
        ({"paciente": patient}, "data.group_by=paciente; or data.group_by=none"),
    ],
)
def test_two_readings_are_refused_and_named(tmp_path, columns, choices):
    folder = views(tmp_path, **columns)
    with pytest.raises(InputError, match=choices):
        split(folder)
    assert are_apart(sides(split(folder, group_by=next(iter(columns)))))


@pytest.mark.parametrize("name", [patient, lambda label, number, view: 100 * label + number])
def test_an_object_that_is_named_only_in_its_first_row_is_refused(tmp_path, name):
    folder = views(tmp_path, patient=lambda *row: "" if row[2] else name(*row))
    with pytest.raises(InputError, match="patient identifies an object, but is empty for 72"):
        split(folder)


def test_none_opts_out_but_an_empty_value_does_not(tmp_path, study_file):
    views(tmp_path / "set", patient_id=patient)

    def loaded(text, *overrides):
        study = load_study(study_file(f"data: {{path: ../set, size: 17, {text}}}"), overrides)
        return load_splits(study.variants[0].first_config().data)

    assert are_apart(sides(loaded("group_by: ")))
    for splits in (loaded("group_by: none"), loaded("shift: 0", "data.group_by=none")):
        assert not are_apart(sides(splits))
        assert any("objects, by patient_id" in warning for warning in splits.warnings)


def test_images_that_the_table_leaves_without_a_patient_are_counted(tmp_path):
    table = views(tmp_path, patient=patient) / "metadata.csv"
    assert not split(tmp_path).warnings
    header, *rows = table.read_text().splitlines()
    blank = [f"{row.rpartition(',')[0]}," for row in rows[:3]]
    table.write_text("\n".join([header, *blank, *rows[3:]]))
    (warning,) = split(tmp_path).warnings
    assert warning.startswith("patient is missing for 3 images, such as ")


def test_a_users_own_test_split_is_kept_and_its_shared_objects_are_told(tmp_path):
    folder = views(tmp_path, patient=patient, split=lambda *row: "train" if row[2] else "test")
    splits = split(folder)
    train, val, test = sides(splits)
    assert len(test) == 24 and train.isdisjoint(val)
    assert f"the training and test splits share {len(train)} objects, by patient" in splits.warnings


def test_val_size_beside_a_users_own_validation_split_is_refused(tmp_path, study_file):
    views(tmp_path / "set", split=lambda *row: ("train", "val", "test")[row[1] % 3])
    with pytest.raises(InputError, match=r"data\.val_size has no effect"):
        load_rows(load_study(study_file("data: {path: ../set, val_size: 0.3}")), None, True)


def test_arrays_name_objects_too(tmp_path):
    arrays = {}
    for number, part in enumerate(("train", "test")):
        arrays[f"x_{part}"] = np.random.default_rng(number).integers(0, 255, (36, 8, 8), np.uint8)
        arrays[f"y_{part}"] = np.arange(36) // 18
        arrays[f"subject_{part}"] = np.arange(36) // 3 + 100 * number
    np.savez(tmp_path / "set.npz", **arrays)
    splits = split(tmp_path / "set.npz")
    assert are_apart([set(part.attributes["subject"]) for part in (splits.train, splits.val)])


def test_the_command_says_which_column_kept_images_together(tmp_path, capsys):
    folder = views(tmp_path / "set", patient_id=patient)
    printed = command(capsys, "data", folder, "--sheet", tmp_path / "sheet.png")
    assert "held out from the training images by patient_id" in printed


def digit(index, side=24, kind="PNG", **options):
    picture = Image.fromarray((DIGITS.images[index] * 15).astype(np.uint8))
    picture = picture.resize((24, 24), Image.Resampling.BILINEAR).resize((side, side))
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def digits(folder, *copies, prefix=""):
    files = {}
    for index in np.flatnonzero(DIGITS.target < 3)[:60]:
        for number, change in enumerate([{}, *copies]):
            files[f"{prefix}{DIGITS.target[index]}/{index}-{number}.png"] = digit(index, **change)
    return write(folder, files)


@pytest.mark.parametrize(
    "copies",
    [
        [{}, {}],
        [{"side": 60}],
        [{"side": 14}],
        [{"kind": "JPEG", "quality": 40}],
        [{"side": 16}, {"side": 40, "kind": "JPEG"}, {"kind": "WEBP"}],
    ],
)
def test_copies_stay_together_in_splits_and_folds(tmp_path, copies):
    settings = DataSettings(path=str(digits(tmp_path, *copies)), size=24, folds=3)
    splits = load_splits(settings)
    assert are_apart(sides(splits)) and not splits.warnings
    assert len(splits.tests["test"]) == 12 * (1 + len(copies))
    assert f"keeping {60 * len(copies)} images with those" in splits.account["Splits"]
    for number in range(3):
        parts = fold(splits.train, splits.val, settings, number)
        assert are_apart([{f.rpartition("-")[0] for f in p.attributes["file"]} for p in parts])


def test_a_copy_under_another_patients_name_joins_the_two(tmp_path):
    folder = views(tmp_path, patient=patient)
    for number in range(0, 12, 2):
        (folder / f"0-{number}-0.png").write_bytes((folder / f"0-{number + 1}-0.png").read_bytes())
    splits = split(folder)
    assert are_apart([set(part.attributes["_hash"]) for part in splits.parts()])


def test_images_that_all_look_alike_are_no_copies(tmp_path):
    noise, files = np.random.default_rng(0), {}
    for label, number in itertools.product(range(2), range(12)):
        pixels = 20 + DIGITS.images[label] * 12 + noise.normal(0, 3, (8, 8))
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        files[f"{label}/{number}.png"] = file.getvalue()
    assert split(write(tmp_path, files)).account["Splits"].endswith("at random")


def test_a_resized_copy_in_a_users_test_split_is_told(tmp_path):
    write(digits(tmp_path, prefix="train/"), {f"test/{n}/x.png": digit(n, 50) for n in range(3)})
    told = " ".join(split(tmp_path).warnings)
    assert "and test splits share" in told and "nearly identical image" in told


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=4), st.integers(0, 99))
def test_holding_out_copies_loses_no_image_and_splits_no_group(rows, seed):
    from capsweep.data.sampling import hold_out_copies

    labels, groups = np.array(rows).T
    groups = np.unique(groups, return_inverse=True)[1]
    kept, held = hold_out_copies(labels, len(rows) // 4, seed, groups)
    assert sorted([*kept, *held]) == list(range(len(rows)))
    assert set(groups[kept]).isdisjoint(groups[held]) and set(labels[kept]) == set(labels)
