"""Augmentation, optimisers, targets, stems, and choosing and starting from weights."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from capsweep.data.augmentation import Augmentation
from capsweep.data.loader import Loader
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.errors import InputError
from capsweep.evaluation.scoring import Scorer
from capsweep.models import build
from capsweep.models.settings import UncertainSettings
from capsweep.records.checkpoint import Checkpoint
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.study.train_settings import TrainSettings
from capsweep.training.loss import Targets, class_weights, mixed, supervised
from capsweep.training.optimiser import Optimiser
from capsweep.training.run import Run, train
from capsweep.training.schedules import Schedule

CPU = WorkerGroup(torch.device("cpu"))
TINY = {"data.size": 17, "data.train_size": 70, "model.widths": [4, 2, 2, 2]}
TINY |= {"train.epochs": 3, "train.batch_size": 32}
LINEAR = {"model.name": "own_models:linear", "data.size": 8, "data.shift": 0}
EVERYTHING = {
    **{f"data.{name}": 0.2 for name in ("brightness", "contrast", "scale", "shear")},
    **{"data.flip": True, "data.train_rotation": 15, "data.standardise": "after_crop"},
    **{"train.optimizer": "adamw", "train.weight_decay": 0.1, "train.label_smoothing": 0.1},
    **{"train.mixup": 0.4, "train.class_weights": "balanced", "train.keep": "best"},
    **{"model.stem": "deep", "model.pose_norm": "by_type", "model.matrix_init": "identity"},
    "train.precision": "bfloat16",
}


@pytest.fixture(scope="module")
def data():
    return load_splits(make_config(TINY).data)


def metrics(run):
    return [{k: v for k, v in line.items() if "seconds" not in k} for line in run.history]


def saved(run):
    return Checkpoint.from_bytes(run.checkpoint().to_bytes())


def draw(*placing, angle=0, scales=(0, 0), shears=(0, 0), flip=-1, contrast=0, brightness=0):
    row = [*(placing or (0, 0, 0)), angle, *scales, *shears, flip, contrast, brightness]
    return torch.tensor([row], dtype=torch.float32)


@given(st.integers(4, 9), st.integers(4, 9), st.integers(-2, 2), st.integers(-2, 2))
def test_a_warp_that_changes_nothing_places_an_image_as_a_shift_does(resize, size, down, right):
    shift = (resize - size) // 2 if resize > size else 2
    image = torch.rand(1, 2, resize, resize, generator=torch.Generator().manual_seed(0))
    moves = draw(*np.clip([down, right], -shift, shift), 0)
    plain, warping = (
        Preprocessing(2, size, resize, shift, augmentation=Augmentation(scale=scale))
        for scale in (0, 0.5)
    )
    torch.testing.assert_close(warping.augmented(image, moves), plain.augmented(image, moves))


def test_each_change_does_what_its_name_says():
    every = Preprocessing(1, 9, 9, augmentation=Augmentation(90, 0.5, 1, True, 1, 1))
    image = torch.zeros(1, 1, 9, 9)
    image[0, 0, 2, 5] = 1  # two above the centre, and one to its right

    def brightest(**drawn):
        return divmod(int(every.augmented(image, draw(**drawn)).argmax()), 9)

    assert brightest(flip=1) == (2, 3) and brightest(angle=90) == (3, 2)
    assert brightest(scales=(1, 0)) == (2, 6) and brightest(scales=(0, -0.5)) == (3, 5)
    assert brightest(shears=(1, 0)) == (2, 7) and brightest(shears=(0, 1)) == (1, 5)
    jittered = every.augmented(image, draw(contrast=-0.5, brightness=0.25))
    torch.testing.assert_close(jittered, (image + image.mean()) / 2 + 0.25)


@pytest.mark.parametrize(("name", "sign"), [("smallnorb", 1), ("svhn", -1)])
def test_a_flip_keeps_a_stereo_pairs_disparity_and_a_colour_images_channels(name, sign):
    data = make_config({"data.name": name, "data.flip": True}).data
    pair = torch.zeros(1, 2, 1, 9)
    pair[0, 0, 0, 3] = pair[0, 1, 0, 1] = 1
    left, right = Augmentation.of(data).flipped(pair, draw(flip=1)[:, 3:]).argmax(3).flatten()
    assert left - right == 2 * sign


def test_draws_fill_their_ranges_and_evaluation_has_none_of_them():
    every = Preprocessing(1, 9, 9, augmentation=Augmentation(30, 0.1, 0.2, True, 0.4, 0.5))
    draws = every.draw(5000, torch.Generator().manual_seed(0))[:, 3:]
    ranges = torch.tensor([30, 0.1, 0.1, 0.2, 0.2, 1, 0.4, 0.5])
    for ends in (draws.amax(0), -draws.amin(0)):
        torch.testing.assert_close(ends, ranges, rtol=0.01, atol=0)
    images = torch.rand(3, 1, 9, 9)
    assert torch.equal(every.plain(images), images)


def test_after_the_crop_each_channel_is_standard():
    after, pixels = Preprocessing(2, 4, 8, 2, standardise="after_crop"), torch.rand(1, 2, 8, 8)
    for images in (after.plain(pixels), after.augmented(pixels, draw(2, -1, 0))):
        deviation, mean = torch.std_mean(images, (2, 3), correction=0)
        torch.testing.assert_close([deviation, mean], [torch.ones(1, 2), torch.zeros(1, 2)])


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
@pytest.mark.parametrize("decay", [0, 0.3])
def test_an_optimiser_equals_torchs(name, decay):
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    groups = [{"params": [theirs.weight], "weight_decay": decay}]
    groups += [{"params": [theirs.bias], "weight_decay": 0}]
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[name]
    torchs = kind(
        groups, lr=0.125, **({"momentum": 0.9, "nesterov": True} if name == "sgd" else {})
    )
    mine = Optimiser(ours, TrainSettings(optimizer=name, weight_decay=decay))
    for _ in range(5):
        for first, second in zip(ours.parameters(), theirs.parameters(), strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        mine.step(torch.tensor(0.125))
        torchs.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9")
@pytest.mark.parametrize("filters", [4, 40])
def test_muon_equals_torchs_on_flattened_filters_and_adamw_on_the_rest(filters):
    torch.manual_seed(0)
    ours = nn.Conv2d(2, filters, 3)
    weight, bias = (
        nn.Parameter(one.detach().clone()) for one in (ours.weight.flatten(1), ours.bias)
    )
    torchs = [
        torch.optim.Muon([weight], lr=0.125, weight_decay=0.3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], lr=0.125, weight_decay=0),
    ]
    mine = Optimiser(ours, TrainSettings(optimizer="muon", weight_decay=0.3))
    for _ in range(5):
        weight.grad, bias.grad = torch.randn_like(weight), torch.randn_like(bias)
        ours.weight.grad, ours.bias.grad = weight.grad.view_as(ours.weight), bias.grad.clone()
        mine.step(torch.tensor(0.125))
        for one in torchs:
            one.step()
    torch.testing.assert_close(ours.weight.flatten(1), weight, atol=0.005, rtol=0)  # its bfloat16
    torch.testing.assert_close(ours.bias, bias)


def test_weight_decay_leaves_posteriors_and_normalisations_alone():
    net = build("uncertain", channels=1, size=17, classes=3, weight_posterior="gaussian")
    decays = zip(
        dict(net.named_parameters()),
        Optimiser(net, TrainSettings(weight_decay=1)).decays,
        strict=True,
    )
    assert {name for name, decay in decays if decay} == {
        *(f"primary.{name}.weight" for name in ("conv", "to_logits", "to_poses")),
        *(f"layers.{number}.weights" for number in range(3)),
    }


def test_mixup_smoothing_and_weights_give_torchs_cross_entropy():
    logits, labels, own = torch.randn(6, 3), torch.tensor([0, 0, 0, 0, 1, 2]), torch.rand(6)
    weights = class_weights("balanced", labels.numpy(), 3)
    assert weights.tolist() == [0.5, 2, 2] == class_weights([1, 4, 4], labels.numpy(), 3).tolist()

    def loss(*targets):
        return supervised(
            nn.Identity(), logits, Targets(labels, *targets), 3, Schedule(*torch.ones(4))
        )[0]

    blend = mixed(F.one_hot(labels).float()[..., None, None], own)[..., 0, 0]
    expected = F.cross_entropy(logits, blend, label_smoothing=0.2)
    torch.testing.assert_close(loss(labels.roll(1), own, None, 0.2), expected)
    torch.testing.assert_close(loss(None, None, weights), F.cross_entropy(logits, labels, weights))


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_the_whole_recipe_resumes_exactly_and_runs_from_a_graph(data, optimizer):
    config = make_config(TINY | EVERYTHING | {"train.optimizer": optimizer})
    whole, run = train(config, 1, data), Run(config, 1, data, CPU)
    while not run.finished:
        checkpoint = saved(run)
        run = Run(config, 1, data, CPU, resources=Resources(cuda_graph=True))
        run.restore(checkpoint)
        run.train_epoch()
    assert metrics(run) == metrics(whole) and run.test() == whole.test()


@pytest.mark.slow
@pytest.mark.parametrize("key", [key for key in EVERYTHING if key != "train.keep"])
def test_every_setting_changes_the_training(data, key):
    base = TINY | {"train.epochs": 1, "train.weight_decay": 0.5}
    base |= {"train.class_weights": list(range(1, 11))}
    runs = [train(make_config(given), 0, data) for given in (base, base | {key: EVERYTHING[key]})]
    assert runs[0].history[0]["loss"] != runs[1].history[0]["loss"]


def test_patience_stops_a_run_and_the_best_epoch_is_the_model(data):
    unsteady = LINEAR | {"train.lr": 3, "train.schedule": "constant", "train.epochs": 50}
    run = train(make_config(unsteady | {"train.keep": "best", "train.patience": 2}), 0, data)
    errors, last = [line["val_error"] for line in run.history], run.history[-1]
    assert len(errors) == last["kept_epoch"] + 2 < 50
    assert last["kept_val_error"] == min(errors) < last["val_error"]
    assert Scorer(run.net, run.config, data, CPU).validation()["val_error"] == min(errors)
    assert not saved(run).snapshots


@pytest.mark.slow
def test_a_run_is_matched_on_half_of_the_test_images_and_goes_on_to_its_end():
    plain = LINEAR | {"train.lr": 3e-3, "train.epochs": 6, "train.batch_size": 16}
    plain |= {"data.refit": True}
    config = make_config(plain | {"data.match_on_test": True, "train.target_error": 25})
    data, whole = load_splits(config.data), load_splits(make_config(plain).data).tests["test"]
    halves = [
        {one.tobytes() for one in half.pixels} for half in (data.matching, data.tests["test"])
    ]
    assert len(data.matching) == 180 and not halves[0] & halves[1]
    assert halves[0] | halves[1] == {one.tobytes() for one in whole.pixels}

    run, scores = train(config, 0, data), train(make_config(plain), 0, data).test().scores
    matched = run.history[-1]["match_error"]
    assert 22 < matched <= 25 and len(run.history) == 6 and run.history[-1]["reached_target"]
    resumed = Run(config, 0, data, CPU)
    resumed.restore(saved(run))
    found = resumed.test().scores
    assert found.pop("matched_test_balanced_error") > found["test_balanced_error"] + 3
    assert found.pop("matched_test_error") > found["test_error"] + 3 and found == scores

    trial = Run(config, 0, data.without_test(), CPU, final=False)
    trial.train_epoch()
    assert not {"match_error", "reached_target"} & trial.history[0].keys()


def test_a_run_starts_from_a_checkpoint_and_gets_a_new_class_layer_for_other_classes(data):
    config, earlier = make_config(TINY), train(make_config(TINY), 0, data)
    content, run = earlier.checkpoint().to_bytes(), Run(config, 1, data, CPU)
    run.start_from(content)
    torch.testing.assert_close(run.net.state_dict(), earlier.net.state_dict())

    letters = type(data)(list("abcdefghij"), data.train, data.val)
    run = Run(config, 1, letters, CPU)
    run.start_from(content)
    taken = [
        torch.equal(a.weights, b.weights)
        for a, b in zip(run.net.layers, earlier.net.layers, strict=True)
    ]
    assert taken == [True, True, False]
    with pytest.raises(InputError, match=r"primary.conv.weight is \[4, 1, 5, 5\] and here \[6,"):
        Run(make_config(TINY | {"model.widths.0": 6}), 1, data, CPU).start_from(content)
    with pytest.raises(InputError, match=r"trained with model\.stem=conv$"):
        Run(make_config(TINY | {"model.stem": "deep"}), 1, data, CPU).start_from(content)


@pytest.mark.parametrize("stem", ["conv", "deep", "own_stems:pooling"])
@pytest.mark.parametrize("pose_norm", [True, "by_type"])
def test_a_folded_model_gives_the_same_logits_with_any_stem(stem, pose_norm):
    settings = {"stem": stem, "pose_norm": pose_norm, "widths": [6, 2, 3, 2]}
    net, images = (
        build("uncertain", channels=2, size=18, classes=3, **settings),
        torch.rand(9, 2, 18, 18),
    )
    net.recalibrate([images])
    torch.testing.assert_close(net.folded()(images), net.eval()(images), atol=1e-3, rtol=0)
    assert net.pose_norms[2].num_features == (2 if pose_norm == "by_type" else 32)


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["deeper", "strided"])
@given(st.integers(1, 3), st.integers(0, 2), st.integers(1, 2))
def test_a_halving_stem_fits_from_the_size_that_its_refusal_names(stem, stride, padding, depth):
    settings = {"stem": stem, "widths": [6, 2, 2], "depth": depth}
    settings |= {"strides": [stride, 1], "padding": [padding, 0]}
    smallest = UncertainSettings(**settings).smallest_input()
    with pytest.raises(ValueError, match=f"at least {smallest} pixels"):
        build("uncertain", channels=1, size=smallest - 1, classes=3, **settings)
    for size in (smallest, smallest + 5):
        net = build("uncertain", channels=1, size=size, classes=3, **settings)
        images = torch.rand(2, 1, size, size)
        assert net.primary.stem(images).shape == (2, 6, *net.primary.grid)
        assert net(images).shape == (2, 3)


@pytest.mark.parametrize(
    ("stem", "filters", "downsample"),
    [("strided", [16, 32, 32, 32, 64, 64], [1, 2, 5]), ("deeper", [32, *[64] * 6], [1, 2])],
)
def test_the_pooled_cnn_can_have_a_stems_convolutions(stem, filters, downsample):
    def convolutions(name, **settings):
        net = build(name, channels=1, size=40, classes=3, **settings)
        return [repr(one) for one in net.modules() if isinstance(one, nn.Conv2d)]

    assert convolutions(
        "uncertain", stem=stem, depth=1, strides=[2, 1], padding=[2, 0]
    ) == convolutions("pooled_cnn", filters=filters, downsample=downsample)


def test_the_pooled_cnn_has_five_convolutions_and_no_dense_layer():
    net = build("pooled_cnn", channels=2, size=32, classes=5)
    convolutions = 2 * 24 * 25 + 9 * (24 * 32 + 32 * 48 + 2 * 48 * 48)
    assert sum(p.numel() for p in net.parameters()) == convolutions + 2 * 200 + 49 * 5
    assert net(torch.rand(2, 2, 40, 40)).shape == (2, 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.scale": 1}, "data.scale is 1, but should be less than 1"),
        ({"data.standardise": "before"}, "should be true, false or after_crop"),
        ({"model.pose_norm": "type"}, "should be true, false or by_type"),
        ({"model.stem": "shallow"}, "should be conv, fitted, deep, deeper, strided, timm:NAME, or"),
        ({"model.stem": "nowhere:build"}, "cannot import the stem nowhere:build"),
        ({"train.class_weights": [1, 2]}, "has 2 weights, but needs one for each of the 10"),
        ({"train.class_weights": [0] * 10}, "not all of them 0"),
        ({"train.class_weights": "even"}, "should be balanced, or"),
        ({"train.keep": "best", "data.refit": True}, "validation images, which train.keep"),
        ({"train.patience": 2, "data.folds": 3}, "after data.folds .*patience needs; set data.ref"),
        ({"data.match_on_test": True}, "needs a train.target_error"),
        ({"model.name": "em", "train.label_smoothing": 0.1}, "not the spread loss"),
        ({"model.name": "vae", "train.mixup": 1}, "train.mixup needs labels"),
        ({"model.name": "vae", "train.recipe": "strong"}, "sees. train.recipe: strong sets it"),
        ({"model.name": "vae", "data.brightness": 1}, "outside 0 to 1"),
        ({"train.optimizer": "adamw", "train.weight_decay": 100}, "erases the weights"),
        ({"train.optimizer": "muon", "train.weight_decay": 100}, "erases the weights"),
        ({"model.stem": "strided"}, "try model.depth=1 model.strides=2,1"),
        ({"model.stem": "deeper"}, "deeper stem, try model.depth=1 model.strides=2,1"),
        ({"model.name": "vae", "train.precision": "bfloat16"}, "vae trains in float32"),
        ({"model.name": "pooled_cnn", "model.downsample": [1, 6]}, "only 5 convolutions"),
    ],
)
def test_an_impossible_value_or_pairing_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_config(settings)


def test_images_that_are_resized_once_give_the_same_batches(data):
    preprocessing = Preprocessing(1, 3, 4, standardise=True)
    loaders = [Loader(data.val, preprocessing, CPU, resident) for resident in (True, False)]
    once, anew = (next(loader.shuffled(9, seed=0)) for loader in loaders)
    assert (once[0].shape[-1], anew[0].shape[-1]) == (4, 8) and torch.equal(once[1], anew[1])
    assert torch.equal(*(preprocessing.augmented(*batch[::2]) for batch in (once, anew)))
