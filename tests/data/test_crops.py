"""`data.crops` and `data.filter`: the same in scores, `predict` and an exported model."""

import numpy as np
import official_files as files
import pytest
import torch
from PIL import Image

from capsweep.data.crops import for_prediction
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import load_splits
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.export import export
from capsweep.evaluation.prediction import from_array, predict, read_inputs
from capsweep.records.notes import protocol_notes
from capsweep.study.configs import make_config
from capsweep.study.sections import SettingError
from capsweep.training.run import train

NORB = {"data.name": "smallnorb", "data.size": 80, "data.resize": 96}


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


def test_five_crops_of_80_from_96_are_each_standardised_by_channel():
    config = make_config(NORB | {"data.standardise": "after_crop", "data.crops": 5})
    images = noise(3, 2, 96, 96)
    crops = for_prediction(config.data, 2).plain(images)
    corners = [(8, 8), (0, 0), (0, 16), (16, 0), (16, 16)]
    for crop, (top, left) in zip(crops.unbind(1), corners, strict=True):
        expected = torch.nn.functional.instance_norm(
            images[:, :, top : top + 80, left : left + 80], eps=0
        )
        torch.testing.assert_close(crop, expected, atol=1e-4, rtol=0)
    assert protocol_notes(config.flat()) == [
        "The model sees 80×80 pixels, cropped from 96×96.",
        "Predictions are averaged over 5 crops of each image.",
    ]


def test_the_box_filter_takes_the_mean_of_each_block():
    config = make_config({"data.name": "smallnorb", "data.filter": "box"})
    images = noise(2, 2, 96, 96)
    resized = Preprocessing.of(config.data, 2).resized(images, 48)
    torch.testing.assert_close(resized, images.view(2, 2, 48, 2, 48, 2).mean((3, 5)))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"data.crops": 5, "data.shift": 0}, "needs a data.shift"),
        ({"data.crops": 4}, "5 or 9"),
        ({"data.crops": 5, "model.name": "vae"}, "a classifier's"),
        ({"data.path": "pets", "data.filter": "box"}, "stored_size"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(settings, problem):
    with pytest.raises(SettingError, match=problem):
        make_config(settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    files.write_mnist(root / "mnist")
    data = {"name": "mnist", "root": str(root), "size": 10, "resize": 14, "val_size": 20}
    data |= {"crops": 9, "filter": "box"}
    settings = {f"data.{key}": value for key, value in data.items()}
    settings |= {"model.name": "pooled_cnn", "model.filters": [4, 4, 4], "train.epochs": 1}
    config = make_config(settings)
    return train(config, 0, load_splits(config.data))


def test_scores_predict_and_the_loaded_model_average_the_same_crops(run, tmp_path):
    model = Classifier(run.checkpoint())
    test = run.data.tests["test"].loaded()
    images = torch.tensor(test.pixels) / 255
    with torch.no_grad():
        crops = model.prepare(images, every_crop=True).unbind(1)
        expected = torch.stack([model.net(crop).softmax(1) for crop in crops]).mean(0)
        torch.testing.assert_close(model(images).softmax(1), expected)
        assert not torch.allclose(model.net(crops[0]).softmax(1), expected, atol=1e-4)
    loss = -expected[np.arange(len(test)), test.labels].log().mean()
    assert run.test().scores["test_loss"] == pytest.approx(float(loss), rel=1e-5)

    Image.fromarray(test.pixels[0, 0]).save(tmp_path / "first.png")
    inputs = [*read_inputs(model, [tmp_path], []), *from_array(model, test.pixels[1:], "rest")]
    confidences = [one.confidence for one in predict(model, inputs, None)]
    assert confidences == pytest.approx(expected.max(1).values.tolist(), rel=1e-5)


@pytest.mark.slow
def test_an_exported_model_averages_them_too(run, tmp_path):
    assert export(Classifier(run.checkpoint()), tmp_path / "model.pt2") < 1e-5
