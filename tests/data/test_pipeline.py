"""With the random draws held still, every entry point shows the model the same pixels."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from capsweep.data.generated_sets import affine, angles
from capsweep.data.images import Images, ImageSet
from capsweep.data.loader import Loader
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import export, prediction
from capsweep.evaluation.classifier import Classifier
from capsweep.fields import Mark
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.configs import build_net, make_config

STORED = 20
VALUES = {
    "size": [9, 14, 27, [9, 14]],
    "resize": [10, 17, 24, [17, 12]],
    "filter": ["box"],
    "shift": [0, 3],
    "rotation": [70],
    "train_rotation": [30],
    "scale": [0.2],
    "shear": [0.2],
    "flip": [True],
    "brightness": [0.3],
    "contrast": [0.3],
    "standardise": [True, "after_crop"],
}
CHOOSE_IMAGES = {"train_size", "redraw", "refit", "pairs", "augment"}
TESTED_APART = {"crops"}  # in test_crops.py, since training sees one crop
CPU = WorkerGroup(torch.device("cpu"))


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    coarse = torch.rand(12, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    images = (255 * torch.nn.functional.interpolate(coarse, STORED, mode="bilinear")).byte()
    path = tmp_path_factory.mktemp("pipeline") / "set.npz"
    np.savez(path, x=images.numpy(), y=np.arange(12) % 2)
    return path


def whole(loader, **options):
    return torch.cat([images for images, *_ in loader.in_order(5, **options)])


def as_in_training(images, preprocessing):
    """No image is moved or changed, but for the angle that it has under `data.rotation`."""
    pixels, _ = Loader(images, preprocessing, CPU, resident=True)._fetch(torch.arange(len(images)))
    draws = torch.zeros_like(preprocessing.draw(len(images), torch.Generator()))
    draws[:, 2] = torch.from_numpy(angles(len(images), preprocessing.rotation))
    return preprocessing.augmented(pixels, draws)


def saved_model(config, splits):
    """Its logits are its input."""
    weights = build_net(config, 3, 2).state_dict()
    model = Classifier(
        Checkpoint(config, ["0", "1"], 3, [], weights, {}, STORED, None, splits.decoding)
    )
    model.net = torch.nn.Identity()
    model.net.weight = torch.nn.Parameter(torch.zeros(1))
    return model


def test_every_setting_that_changes_pixels_is_tried():
    kind = type(make_config({}).data)
    others = {*kind.marked(Mark.LOADING), *CHOOSE_IMAGES, *TESTED_APART}
    assert kind.model_fields.keys() - others <= VALUES.keys()


@pytest.mark.parametrize("pair", list(itertools.combinations(VALUES, 2)), ids="+".join)
@torch.no_grad()
def test_training_validation_predict_and_the_export_see_the_same_pixels(arrays, tmp_path, pair):
    for chosen in itertools.product(*(VALUES[name] for name in pair)):
        data = {"path": str(arrays), "size": STORED, "stored_size": STORED, "val_size": 4}
        data |= dict(zip(pair, chosen, strict=True))
        settings = {f"data.{name}": value for name, value in data.items()}
        config = make_config(settings | {"model.name": "pooled_cnn", "model.filters": [1]})
        splits, preprocessing = load_splits(config.data), Preprocessing.of(config.data, 3)
        upright, model = splits.unrotated_val or splits.val, saved_model(config, splits)
        expected = whole(Loader(splits.val, preprocessing, CPU))
        pixels = np.asarray(splits.val.pixels)
        files = [tmp_path / f"{number}.png" for number in range(len(pixels))]
        for file, image in zip(files, pixels, strict=True):
            Image.fromarray(image.transpose(1, 2, 0)).save(file)
        read = np.stack([image for _, image in prediction.read_inputs(model, files, [])])
        calibrating = Loader(upright, preprocessing, CPU, resident=True)
        seen = {
            "training": as_in_training(upright, preprocessing),
            "calibration": whole(calibrating, rotation=config.data.rotation),
            "predict": model(torch.from_numpy(read) / 255),
            "export": export._Whole(model)(torch.from_numpy(pixels) / 255),
        }
        rounding = 0.03 if config.data.standardise else 0.003  # turned images are stored as bytes
        for name, images in seen.items():
            gap = float((images - expected).abs().max())
            assert gap < (rounding if config.data.rotation else 1e-4), (name, data)


def test_oblong_images_turn_alike():
    from capsweep.data.generated_sets import rotated

    ramp = np.broadcast_to(np.arange(30, dtype=np.uint8) * 8, (4, 1, 12, 30)).copy()
    images, preprocessing = Images(ramp, np.zeros(4, np.int64)), Preprocessing(1, 16, 16, 0, 90)
    expected = whole(Loader(rotated(images, 90), preprocessing, CPU))
    torch.testing.assert_close(as_in_training(images, preprocessing), expected, rtol=0, atol=0.003)


def test_a_set_that_fills_its_canvas_is_resized_alike(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 255, (80, 1, 12, 12), np.uint8)
    images = affine(Images(pixels, np.arange(80) % 10))
    source = ImageSet(list("0123456789"), images, images[:10])
    monkeypatch.setattr("capsweep.data.splits.load_image_set", lambda *_: source)
    data = make_config(
        {"data.name": "generated-affine", "data.resize": 28, "data.val_size": 10}
    ).data
    val, preprocessing = load_splits(data).val, Preprocessing.of(data, 1)
    expected = whole(Loader(val, preprocessing, CPU))
    torch.testing.assert_close(as_in_training(val, preprocessing), expected)
