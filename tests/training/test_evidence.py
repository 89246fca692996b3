"""Corruptions, attacks, FLOPs, the mutual information and the routing diagnostics."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from cases import config_of
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch.utils.flop_counter import FlopCounterMode

from capsweep.data import settings
from capsweep.data.corruptions import corrupted
from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import diagnostics
from capsweep.evaluation.attacks import attack
from capsweep.evaluation.classification import evaluate
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.cost import flops
from capsweep.evaluation.inference import mutual_information
from capsweep.metrics import usual_errors
from capsweep.models import build
from capsweep.study.configs import make_config
from capsweep.training.run import train

CPU = WorkerGroup(torch.device("cpu"))
TESTS = {
    "same": {"noise": 0},
    "fgsm": {"attack": "fgsm", "epsilon": 0.05},
    "pgd": {"attack": "pgd", "epsilon": 0.05, "steps": 4},
    "test_balanced": {"occlusion": 1},
}


@pytest.fixture(scope="module")
def scored():
    more = {"data.train_size": 500, "data.test_size": 100, "data.val_size": 50, "train.epochs": 3}
    more |= {"data.tests": TESTS, "data.ood": {"name": "digits", "noise": 1, "test_size": 50}}
    more |= {"data.standardise": True, "metrics": ["routing", "latency", "mutual_information"]}
    config = config_of("dirichlet", **more)
    run = train(config, 0, load_splits(config.data))
    return run, run.test()


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 99))
def test_the_balanced_error_is_scikit_learns_and_own_metrics_get_every_image(count, present, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.permuted(np.tile(np.arange(4, dtype=np.uint8), (count, 1)), axis=1)
    images = Images(pixels.reshape(-1, 1, 2, 2), rng.integers(present, size=count))
    own = {"theirs": lambda p, labels: 100 - 100 * balanced_accuracy_score(labels, p.argmax(1))}
    loader = Loader(images, Preprocessing(1, 2, 2), CPU)
    found = evaluate(lambda batch: batch.flatten(1), loader, 7, own).metrics
    expected = 100 - 100 * balanced_accuracy_score(images.labels, pixels.argmax(1))
    assert [found["balanced_error"], found["theirs"]] == pytest.approx([expected] * 2)


def changed(pixels, rows=slice(None), **change):
    images = Images(pixels, np.zeros(len(pixels), int))
    return np.asarray(corrupted(images, settings.TestSet(**change)).pixels[rows]).astype(int)


def test_each_corruption_has_the_strength_that_it_is_given():
    grey = np.full((40, 2, 20, 20), 128, np.uint8)
    assert (changed(grey, noise=0.1) - 128).std() == pytest.approx(25.5, rel=0.02)
    covered = changed(grey, occlusion=0.25) == 0
    assert set(covered.mean((1, 2, 3))) == {0.25} and len(np.unique(covered, axis=0)) > 20
    square, line = np.zeros((2, 40, 1, 21, 21), np.uint8)
    square[..., 7:14, 7:14] = line[..., 10] = 255
    for factor in (0.6, 2):
        area = changed(square, scale=factor).sum() / square.sum()
        assert area == pytest.approx(factor**2, rel=0.1)
    ends = changed(line, shear=0.3)[:, 0, [0, 10, 20]].argmax(2)
    assert {*map(tuple, ends)} == {(7, 10, 13), (13, 10, 7)}


@pytest.mark.parametrize("change", [{"scale": 0.5}, {"shear": 0.3}])
def test_new_pixels_have_the_colour_of_the_background(change):
    light = np.full((4, 2, 21, 21), 200, np.uint8)
    light[:, 1], light[..., 9:12, 9:12] = 90, 0
    corners = changed(light, **change)[..., ::20, ::20]
    assert (corners[:, 0] == 200).all() and (corners[:, 1] == 90).all()


@given(
    st.sampled_from(["noise", "scale", "shear", "occlusion"]), st.floats(0.1, 1), st.integers(0, 9)
)
def test_a_corrupted_image_does_not_depend_on_its_batch(kind, strength, row):
    pixels = np.random.default_rng(0).integers(256, size=(10, 3, 6, 9), dtype=np.uint8)
    before, change = pixels.copy(), {kind: strength}
    assert (changed(pixels, np.array([row]), **change) == changed(pixels, **change)[row]).all()
    assert (changed(pixels, **{kind: int(kind == "scale")}) == before).all()


@pytest.mark.parametrize("name", ["fgsm", "pgd"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_the_attacks_agree_with_foolbox(scored, name):
    foolbox = pytest.importorskip("foolbox")
    run, results = scored
    model, images = Classifier(run.checkpoint()), run.data.tests["test"]
    pixels, labels = torch.tensor(np.asarray(images.pixels)) / 255, torch.tensor(images.labels)
    theirs = foolbox.attacks.FGSM()
    if name == "pgd":
        theirs = foolbox.attacks.LinfPGD(rel_stepsize=2.5 / 4, steps=4, random_start=False)
    wrapped = foolbox.PyTorchModel(model, (0, 1), device="cpu")
    _, attacked, fooled = theirs(wrapped, pixels, labels, epsilons=0.05)
    ours = attack(model, pixels, labels, run.config.data.tests[name])
    assert ((ours - attacked).abs() < 1e-6).float().mean() > 0.995
    assert results.scores[f"{name}_error"] == pytest.approx(100 * fooled.numpy().mean(), abs=1.01)
    assert results.scores[f"{name}_error"] > results.scores["test_error"] + 10


@pytest.mark.slow
def test_flops_equal_a_count_by_hand():
    image, shape = torch.rand(1, 1, 17, 17), {"channels": 1, "size": 17, "classes": 10}
    stem = 7 * 7 * (5 * 5 * 6 + 6 * 2 * 17)  # six filters, then a pose and a logit for two types
    votes = 3 * 3 * 9 * 2 * 3 + 9 * 3 * 4 + 4 * 10  # positions, window, part and parent types
    # A vote is a product of 4×4 matrices. It then adds to a support, a mean and a variance.
    net = build("uncertain", **shape, widths=[6, 2, 3, 4])
    for form in ("auto", "factored"):
        assert flops(net.use_form(form), image) == 2 * (stem + votes * (64 + 1 + 16 + 16))
        assert net.layers[0].form == form

    cnn = build("cnn", **shape, filters=[4], hidden=8)
    with FlopCounterMode(display=False) as counter:
        cnn.eval()(image)
    by_hand = 2 * (17 * 17 * 9 * (4 + 4 * 4) + 8 * 8 * 4 * 8 + 8 * 10)
    assert flops(cnn, image) == by_hand == counter.get_total_flops()


@pytest.mark.slow
def test_a_final_run_has_its_training_error_and_each_set_its_own_columns(scored):
    run, results = scored
    scores, images = results.scores, run.data.train[:500]
    said = Classifier(run.checkpoint())(torch.tensor(np.asarray(images.pixels)) / 255).argmax(1)
    assert scores["train_error"] == pytest.approx(100 * (said.numpy() != images.labels).mean())
    assert scores["same_error"] == scores["test_error"] and 0 < scores["latency"] < 1000
    assert scores["test_balanced_error"] > 80  # of the set with that name
    sets = ["test", *TESTS, "test_uniform_routing"]
    assert usual_errors(scores) == [f"{name}_error" for name in sets]
    assert len(set(results.digests.values())) == len(results.digests)


@pytest.mark.slow
def test_the_mutual_information_tells_disagreement_from_doubt(scored):
    class Draws(torch.nn.Module):
        def sample_logits(self, images, samples):
            return torch.tensor([[[50.0, 0], [0, 0], [50, 0]], [[0, 50], [0, 0], [50, 0]]])

    found = mutual_information(Draws(), torch.zeros(3), 2).tolist()
    assert found == pytest.approx([np.log(2), 0, 0], abs=1e-6)
    _, results = scored
    test, ood = (pd.read_parquet(io.BytesIO(results.predictions[name])) for name in ("test", "ood"))
    both = pd.concat([test, ood])
    expected = roc_auc_score(both.label.isna(), both.mutual_information)
    assert results.scores["test_mi_auroc"] == pytest.approx(expected) != 0.5
    assert (both.mutual_information > 0).all() and "val_mi_auroc" in results.scores


@pytest.mark.slow
def test_the_diagnostics_see_planted_dead_capsules_and_routing_that_changes(scored):
    run, results = scored
    assert [results.scores[f"layer{n}_routing_change"] for n in (1, 2, 3)] == [0, 0, 0]
    assert results.scores["test_uniform_routing_error"] < 60
    torch.manual_seed(0)
    net = build("self_routing", channels=1, size=17, classes=10, widths=[8, 4, 4, 4])
    with torch.no_grad():
        net.primary.norm.bias.fill_(1)
        net.primary.to_logits.weight[0] = -5
        net.layers[0].router *= 50
        net.layers[1].router.zero_()
    found = diagnostics.routing_diagnostics(
        net, run.data.val, run.learner.preprocessing, CPU.device
    )
    assert found["layer0_dead_capsules"] == 25
    assert found["layer1_routing_change"] > 1 and found["layer2_routing_change"] == 0


def test_a_model_that_cannot_take_one_image_is_still_scored():
    config = make_config(
        {"model.name": "own_metrics:Squeezing", "data.train_size": 64, "train.epochs": 1}
    )
    scores = train(config, 0, load_splits(config.data)).test().scores
    assert "flops" not in scores and {"test_error", "train_error"} <= scores.keys()


def test_linearity_is_high_only_for_a_linear_relation_within_each_class():
    rng = np.random.default_rng(0)
    labels, angle = np.arange(300) % 3, rng.uniform(-1, 1, (300, 1))
    directions, noise = rng.normal(size=(3, 16))[labels], rng.normal(size=(300, 16))
    assert diagnostics.linearity(angle * directions + 0.01 * noise, angle, labels) > 0.99
    for features in (angle**2 * directions, noise, 0 * noise):
        assert abs(diagnostics.linearity(features, angle, labels)) < 0.1
    assert diagnostics.linearity(noise, labels[:, None] * 1.0, labels) is None


@pytest.mark.slow
def test_a_pretrained_stem_is_the_published_network_and_its_checkpoint_needs_no_download(
    monkeypatch,
):
    timm = pytest.importorskip("timm")
    more = {"data.size": 28, "data.train_size": 32, "data.val_size": 10, "train.epochs": 1}
    more |= {"model.stem": "timm:resnet18.a1_in1k"}
    config = config_of("dirichlet", **more)
    data = load_splits(config.data)
    run, images = train(config, 0, data), torch.rand(2, 1, 28, 28)
    published = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    normalise = timm.data.create_transform(**timm.data.resolve_model_data_config(published))
    inputs = normalise.transforms[-1](images.expand(-1, 3, -1, -1))
    expected = published.forward_intermediates(inputs, [1], intermediates_only=True)[0]
    torch.testing.assert_close(run.net.primary.stem(images), expected, atol=1e-4, rtol=1e-4)
    assert run.params < 200_000  # the later stages are left out

    tuned = train(config_of("dirichlet", **more, **{"model.stem_frozen": False}), 0, data)
    assert not torch.allclose(tuned.net.primary.stem(images), expected, atol=1e-2)
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    torch.testing.assert_close(Classifier(tuned.checkpoint())(images), tuned.net.eval()(images))
    with pytest.raises(ValueError, match=r"size 14, 7, 4, 2, 1.*stem_stage to 1"):
        build("em", channels=3, size=28, classes=2, stem=more["model.stem"], stem_stage=3)
    with pytest.raises(ValueError, match=r"Did you mean resnet18\.a1_in1k"):
        build("em", channels=3, size=28, classes=2, stem="timm:resnet18.a1_in1")
