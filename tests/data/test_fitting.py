"""Images that are not square, or not of the model's proportions."""

import io
import sys
import types

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError

from capsweep.data.augmentation import Augmentation
from capsweep.data.fitting import fitted_array
from capsweep.data.overview import overview
from capsweep.data.own.decoding import decode
from capsweep.data.own.loading import load_path
from capsweep.data.own.survey import survey
from capsweep.data.preprocessing import Preprocessing, fitted_batch
from capsweep.data.reading import Reading
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.evaluation import export, prediction
from capsweep.evaluation.classifier import Classifier
from capsweep.records import as_stored
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.configs import build_net, make_config
from capsweep.study.loading import load_study
from capsweep.study.schema import Config
from capsweep.sweep.specs import manifest_of, spec_without_data

SMALL_MODEL = {"model.name": "pooled_cnn", "model.filters": [1]}


def disc(height, width, radius, ground=200, ink=20):
    rows, columns = np.mgrid[:height, :width]
    distances = np.hypot(rows - (height - 1) / 2, columns - (width - 1) / 2)
    return np.where(distances <= radius, ink, ground).astype(np.uint8)


def extent(marked):
    """The height and width of what is marked."""
    marked = np.asarray(marked)
    return int(marked.any(1).sum()), int(marked.any(0).sum())


def saved(values, kind="PNG", orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    file = io.BytesIO()
    Image.fromarray(values).save(file, kind, exif=exif)
    return file.getvalue()


def folder_of(path, images):
    for number, image in enumerate(images):
        (path / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (path / "ab"[number % 2] / f"{number:03}.png").write_bytes(saved(image))
    return path


def patches(count, height, width):
    coarse = torch.rand(count, 1, 5, 5, generator=torch.Generator().manual_seed(0))
    smooth = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")
    return (255 * smooth[:, 0]).byte().numpy()


@pytest.mark.parametrize("given", [[24, 16], (24, 16), "24x16", "24 × 16", "24,16"])
def test_a_size_is_read_as_people_type_it(given):
    assert DataSettings(size=given).size == [24, 16]


@pytest.mark.parametrize("given", [[24], [24, 16, 3], "24x", [0, 16], [24, 2000], True, 2.5])
def test_other_sizes_are_refused(given):
    with pytest.raises(ValidationError, match=r"two as \[height, width\]"):
        DataSettings(size=given)


def test_a_square_has_one_spelling():
    assert DataSettings(size=[24, 24]) == DataSettings(size=24)


@pytest.mark.parametrize(
    ("size", "fit", "expected"),
    [
        (40, "pad", (10, 10)),
        (40, "crop", (20, 20)),
        (40, "stretch", (20, 10)),
        ([60, 80], "pad", (20, 20)),
        ([80, 40], "pad", (10, 10)),
    ],
)
def test_only_stretching_changes_a_disc(size, fit, expected):
    pixels = decode(saved(disc(80, 160, 20)), size, fit=fit)
    assert extent(pixels[0] < 110) == expected
    assert pixels[0, 0, 0] == 200


def test_padding_keeps_the_corners():
    image = np.zeros((8, 32), np.uint8)
    image[[0, 0, -1, -1], [0, -1, 0, -1]] = 255
    np.testing.assert_array_equal(decode(saved(image), 32)[0], np.pad(image, [(12, 12), (0, 0)]))


@pytest.mark.parametrize("fit", ["pad", "crop", "stretch"])
def test_files_arrays_and_tensors_are_fitted_alike(fit):
    for height, width, *shape in np.random.default_rng(0).integers(1, 8, (20, 4)).tolist():
        image = patches(1, 16 * height, 16 * width)
        shape = (8 * shape[0], 8 * shape[1])
        expected = decode(saved(image[0]), shape, fit=fit)[:1]
        np.testing.assert_array_equal(fitted_array(image, shape, fit), expected)
        floats = 255 * fitted_batch(torch.from_numpy(image)[None], shape, fit)[0]
        gap = np.abs(floats.numpy() - expected).max()
        assert gap < (40 if fit == "crop" else 1.5)  # a crop may lie half a pixel off


def test_standardising_removes_brightness_and_contrast_from_a_padded_image():
    dim = patches(1, 8, 24) // 3
    both = np.stack([fitted_array(image, (24, 24), "pad") for image in (dim, 2 * dim + 60)])
    first, second = Preprocessing(1, 24, 24, standardise=True).plain(torch.from_numpy(both))
    torch.testing.assert_close(first, second, rtol=0, atol=1e-5)


def test_copies_are_found_by_what_lies_within_the_padding(tmp_path):
    strips = patches(40, 12, 120).copy()
    strips[:, [0, -1]] = 255
    larger = np.asarray(Image.fromarray(strips[0]).resize((240, 24)))
    images = load_path(folder_of(tmp_path, [*strips, larger]), 48).train
    for name in ("_copy", "_likely_copy"):
        groups = images.attributes[name]
        twins = images.attributes["file"][np.bincount(groups)[groups] > 1]
        assert twins.tolist() == ["a/000.png", "a/040.png"]


def test_every_kind_of_set_is_padded_alike(tmp_path, monkeypatch):
    images = np.stack([disc(16, 32, 3 + number / 2) for number in range(10)])
    labels = np.arange(10) % 2
    np.savez(tmp_path / "set.npz", x=images, y=labels)
    module = types.ModuleType("oblong")
    module.__file__ = __file__
    module.make = lambda: list(zip(images, labels, strict=True))
    monkeypatch.setitem(sys.modules, "oblong", module)
    origins = [
        {"path": str(folder_of(tmp_path / "set", images))},
        {"path": str(tmp_path / "set.npz")},
        {"name": "oblong:make"},
    ]
    for origin in origins:
        splits = load_splits(DataSettings(size=32, **origin))
        image = np.asarray(splits.train.pixels)[0, 0]
        assert image.shape == (32, 32)
        assert any(np.array_equal(image[8:24], one) for one in images)
        assert (image[:8] == 200).all()
        assert splits.warnings[0].startswith("padding fills 50% of the typical image")


def test_images_of_the_right_proportions_have_one_digest_under_every_fit(tmp_path):
    images = patches(12, 30, 20)
    np.savez(tmp_path / "set.npz", x=images, y=np.arange(12) % 2)
    for path in (tmp_path / "set.npz", folder_of(tmp_path / "set", images)):
        for size, expected in (([12, 8], 1), (12, 3)):
            fits = ("pad", "crop", "stretch")
            every = [DataSettings(path=str(path), size=size, fit=fit) for fit in fits]
            assert len({load_splits(settings).digest for settings in every}) == expected


def test_stretching_is_told(tmp_path):
    source = load_path(folder_of(tmp_path, patches(4, 8, 12)), 8, Reading(fit="stretch"))
    assert source.warnings == ["4 images stretched to 8×8; data.fit=pad keeps their proportions"]


def model_of(config, stored):
    """Its logits are its input."""
    weights = build_net(config, 1, 2).state_dict()
    decoding = {"canvas": not config.data.own_origins()}
    model = Classifier(Checkpoint(config, ["a", "b"], 1, [], weights, {}, stored, None, decoding))
    model.net = torch.nn.Identity()
    model.net.weight = torch.nn.Parameter(torch.zeros(1))
    return model


def as_predicted(model, image, folder):
    """What the network gets from a picture, an array and a tensor."""
    (folder / "one.png").write_bytes(saved(image))
    np.save(folder / "one.npy", image)
    read = prediction.read_inputs(model, [folder / "one.png", folder / "one.npy"], [])
    inputs = [*(pixels for _, pixels in read), image[None]]
    return [model(torch.tensor(pixels)[None] / 255)[0, 0] for pixels in inputs]


@pytest.mark.parametrize("fit", ["pad", "crop", "stretch"])
def test_predict_fits_as_training_did(tmp_path, fit):
    images = patches(12, 32, 64)
    path = folder_of(tmp_path / "set", images)
    settings = {"data.path": str(path), "data.size": [24, 16], "data.fit": fit}
    config = make_config(settings | SMALL_MODEL)
    val = load_splits(config.data).val
    trained_on = torch.from_numpy(np.asarray(val.pixels))[0, 0] / 255
    image = images[int(val.attributes["file"][0][2:5])]
    for seen in as_predicted(model_of(config, [24, 16]), image, tmp_path):
        torch.testing.assert_close(seen, trained_on, rtol=0, atol=0.006)


def test_a_model_of_a_named_set_sees_every_input_as_in_training(tmp_path):
    config = make_config({"data.size": [16, 24]} | SMALL_MODEL)
    model = model_of(config, 8)
    image = patches(1, 8, 8)
    batch = torch.from_numpy(image)[None] / 255
    expected = Preprocessing.of(config.data, 1).plain(batch)[0, 0]
    for seen in (*as_predicted(model, image[0], tmp_path), export._Whole(model)(batch)[0, 0]):
        torch.testing.assert_close(seen, expected, rtol=0, atol=0.006)


def test_a_model_that_was_stored_without_a_fit_goes_on_stretching(tmp_path):
    stored = make_config({"data.size": 16} | SMALL_MODEL).model_dump(mode="json")
    del stored["data"]["fit"]
    image = patches(1, 20, 50)[0]
    stretched = np.array(Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR))
    for seen in as_predicted(model_of(Config.model_validate(stored), 8), image, tmp_path):
        torch.testing.assert_close(seen, torch.from_numpy(stretched) / 255, rtol=0, atol=0.006)


def test_a_study_that_was_stored_without_a_fit_goes_on_stretching(tmp_path):
    tree = {"name": "old", "data": {"path": str(tmp_path)}}
    study = load_study(tree)
    rows = {"old": spec_without_data(study.variants[0])}

    def resumed(*overrides):
        variants = as_stored.as_it_ran(
            load_study(tree, overrides), manifest_of(study, rows)
        ).variants
        return variants[0].first_config()

    assert resumed().data.fit == "pad"
    del rows["old"].settings["data"]["fit"]
    assert resumed().data.fit == "stretch"
    assert resumed().identity() == study.variants[0].first_config().identity()
    assert resumed("data.fit=pad").data.fit == "pad"


def test_a_search_of_sizes_decodes_at_one_that_holds_them_all(tmp_path):
    space = {"data.size": [[40, 24], 32]}
    study = load_study({"name": "s", "data": {"path": str(tmp_path)}, "search": {"space": space}})
    assert study.variants[0].first_config().data.stored_side == (40, 32)


def test_a_named_set_is_not_stretched():
    preprocessing = Preprocessing.of(DataSettings(size=[16, 40]), 1)
    images = preprocessing.plain(torch.ones(1, 1, 8, 8))
    assert images.shape[2:] == (16, 40)
    assert extent(images[0, 0] > 0) == (16, 16)


def test_a_turn_is_a_true_one_on_oblong_images():
    image = torch.zeros(1, 1, 20, 40)
    image[..., 8:12, 14:26] = 1
    turning = Preprocessing(1, (20, 40), (20, 40), shift=3, augmentation=Augmentation(90))
    draws = torch.zeros(1, 11)
    draws[0, :4] = torch.tensor([2, -3, 0, 90])
    expected = torch.zeros(1, 1, 20, 40)
    expected[..., 4 + 2 : 16 + 2, 18 - 3 : 22 - 3] = 1
    torch.testing.assert_close(turning.augmented(image, draws), expected, rtol=0, atol=1e-5)
    moved = Preprocessing(1, (20, 40), (20, 40), shift=3).augmented(image, draws)
    torch.testing.assert_close(moved, image.roll((2, -3), (2, 3)))


def test_the_contact_sheet_keeps_proportions(tmp_path):
    images = [disc(64, 32, 8, ground=200 + number) for number in range(10)]
    settings = DataSettings(path=str(folder_of(tmp_path, images)), size=[64, 32])
    sheet = np.asarray(Image.open(io.BytesIO(overview(settings, settings)[1])))
    assert extent(sheet[:64, 130:194, 0] < 110) == (16, 16)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_survey_gives_the_upright_shape(tmp_path, kind):
    for number, height in enumerate([100, 120, 400]):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        file = tmp_path / "ab"[number % 2] / f"{number}.{kind.lower()}"
        file.write_bytes(saved(disc(height, 300, 9), kind, orientation=6))
    found = survey(tmp_path)
    assert (found.count, found.class_counts) == (3, {"a": 2, "b": 1})
    assert (found.channels, found.shape) == (1, (300, 120))


def test_a_survey_of_arrays(tmp_path):
    np.savez(tmp_path / "set.npz", x=np.zeros((4, 9, 7, 3), np.uint8), y=[3, 3, 4, -100])
    found = survey(tmp_path / "set.npz")
    assert (found.class_counts, found.channels, found.shape) == ({"3": 2, "4": 1}, 3, (9, 7))
