import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from cases import config_of
from live_bytes import LiveBytes
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss, roc_auc_score

from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import load_splits
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import classification
from capsweep.evaluation.classification import auroc, evaluate
from capsweep.evaluation.inference import entropy, predictor
from capsweep.training.decoys import with_decoys
from capsweep.training.run import train

CPU = WorkerGroup(torch.device("cpu"))


def test_the_figures_equal_scikit_learns_and_the_binned_calibration_error():
    rng = np.random.default_rng(0)
    pixels = np.stack([rng.choice(256, 4, replace=False) for _ in range(500)])  # with no ties
    images = Images(pixels.astype(np.uint8).reshape(-1, 1, 2, 2), rng.integers(4, size=500))

    def predict(batch):
        return 6 * batch.flatten(1).double() + 800

    result = evaluate(predict, Loader(images, Preprocessing(1, 2, 2), CPU), 64)
    p = predict(torch.tensor(images.pixels) / 255).softmax(1).numpy()
    right, bins = p.argmax(1) == images.labels, (15 * p.max(1)).astype(int)
    ece = sum(
        abs(p.max(1)[bins == b].mean() - right[bins == b].mean()) * (bins == b).mean()
        for b in set(bins)
    )
    expected = {
        "error": 100 * (~right).mean(),
        "loss": log_loss(images.labels, p),
        "ece": 100 * ece,
        "f1": 100 * f1_score(images.labels, p.argmax(1), average="macro"),
        "balanced_error": 100 - 100 * balanced_accuracy_score(images.labels, p.argmax(1)),
    }
    assert result.metrics == pytest.approx(expected, rel=1e-5)
    assert result.entropies == pytest.approx(-(p * np.log(p)).sum(1), rel=1e-5)

    familiar, strange = (
        rng.integers(5, size=40).astype(float),
        rng.integers(2, 7, size=30).astype(float),
    )
    assert auroc(familiar, strange) == pytest.approx(
        roc_auc_score([0] * 40 + [1] * 30, [*familiar, *strange])
    )


@pytest.mark.slow
def test_pairs_have_both_errors_and_their_number_adds_no_memory(monkeypatch):
    monkeypatch.setattr(classification, "MOST_KEPT", 50)
    digits, peaks = Images(np.zeros((30, 1, 2, 2), np.uint8), np.arange(30) % 3), []

    def always_the_first_two(batch):
        return torch.tensor([2.0, 1, 0]).log_softmax(0).expand(len(batch), -1)

    for count in (20, 200):
        pairs = Pairs(digits, count, seed=0)
        tracemalloc.start()
        with LiveBytes() as tensors:
            loader = Loader(pairs, Preprocessing(1, 10, 10), CPU)
            result = evaluate(always_the_first_two, loader, 100)
        peaks.append((tracemalloc.get_traced_memory()[1], tensors.peak))
        tracemalloc.stop()
    missed = 100 * (pairs.batch(np.arange(len(pairs)))[1] == 2).any(1).mean()
    assert (result.metrics["exact_error"], result.metrics["error"]) == pytest.approx(
        (missed, missed / 2)
    )
    (few_arrays, few_tensors), (arrays, tensors) = peaks
    assert len(result.kept) == 50 and arrays < 1.5 * few_arrays and tensors == few_tensors > 0


@pytest.mark.slow
def test_decoys_make_a_model_unsure_of_other_things_and_leave_the_images_as_they_are():
    images = torch.rand(8, 2, 9, 9) - 3
    batch = with_decoys(images, 0.25)
    assert (
        len(batch) == 10 and torch.equal(batch[:8], images) and -3 <= batch.min() < batch.max() < -2
    )

    entropies = []
    for share in (0, 0.5):
        config = config_of("cnn", **{"train.epochs": 3, "train.lr": 0.01, "train.decoys": share})
        run = train(config, 0, load_splits(config.data))
        bright = torch.linspace(0.3, 1, 8).view(-1, 1, 1, 1).expand(-1, 1, 17, 17)
        entropies.append(entropy(predictor(run.net, 0)(bright)).mean())
        assert run.history[-1]["val_error"] < 15
    assert entropies[0] + 0.2 < entropies[1] > 2.1  # of at most log 10


@pytest.mark.slow
def test_samples_share_the_primary_capsules_and_use_their_own_statistics():
    config = config_of("beta", **{"train.epochs": 2, "train.eval_samples": 4, "data.ood": "digits"})
    run = train(config, 0, load_splits(config.data))
    net, images, calls = run.net.eval(), next(run.training.in_order(256))[0], []
    net.primary.register_forward_hook(lambda *_: calls.append(1))
    torch.manual_seed(0)
    draws = net.sample_logits(images, 40)
    assert len(calls) == 1 and not torch.equal(draws[0], draws[1])
    torch.testing.assert_close(predictor(net, 40)(images), draws.softmax(2).mean(0).log())
    norm = net.logit_norms[-1]
    assert not torch.allclose(norm.sampled_var, norm.running_var, rtol=0.02)
    net.recalibrate([1 - images])
    torch.manual_seed(0)
    assert torch.equal(net.sample_logits(images, 40), draws)

    results = run.test()
    test, ood = (pd.read_parquet(io.BytesIO(results.predictions[name])) for name in ("test", "ood"))
    assert 100 * (test.label != test.predicted).mean() == pytest.approx(
        results.scores["test_error"]
    )
    assert list(test.entropy) == list(ood.entropy) and results.scores[
        "test_auroc"
    ] == pytest.approx(0.5)
