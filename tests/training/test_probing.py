"""Unsupervised models in runs and studies."""

import copy
import dataclasses
import re

import pytest
import torch
from helpers import mlflow_runs
from sklearn.linear_model import LogisticRegression

import capsweep
from capsweep.data import settings
from capsweep.data.images import digest
from capsweep.data.splits import load_splits
from capsweep.data.test_sets import changed_alike
from capsweep.models.unsupervised.probed import Probe
from capsweep.records.folder import StudyFolder
from capsweep.study.configs import make_config
from capsweep.sweep.status import status
from capsweep.training.run import train

SMALL = {"data.size": 17, "data.train_size": 200, "train.epochs": 2, "train.batch_size": 32}


@pytest.mark.parametrize("seen", [[0, 1, 2, 3], [1, 3]])
def test_a_probe_equals_scikit_learns_regression(seen):
    torch.manual_seed(0)
    labels = torch.tensor(seen).repeat(50)
    latents = 10 + 3 * torch.randn(len(labels), 5) + labels[:, None]
    probe = Probe(5, classes=4)
    probe.fit(latents, labels)
    standard = ((latents - latents.mean(0)) / latents.std(0, correction=0)).numpy()
    expected = LogisticRegression().fit(standard, labels).predict_proba(standard)
    assert probe(latents).softmax(1)[:, seen].numpy() == pytest.approx(expected, abs=0.02)


def test_a_vae_keeps_the_batch_statistics_of_the_shifted_images_that_it_trained_on():
    shifted = {"model.name": "vae", "data.size": 24, "data.resize": 12, "data.shift": 6}
    config = make_config(SMALL | shifted | {"data.train_size": 640, "train.epochs": 1})
    run = train(config, 0, load_splits(config.data))
    pixels, _, draws = next(run.training.shuffled(640, seed=1))
    *layers, norm = run.net.model.encoder.eval()[:-2]
    with torch.no_grad():
        hidden = torch.nn.Sequential(*layers)(run.training.preprocessing.augmented(pixels, draws))
    errors = (hidden.mean(0) - norm.running_mean) / hidden.std(0)
    assert errors.abs().mean() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["generative", "scae", "vae"])
def test_labels_reach_the_probes_alone(name):
    config = make_config(SMALL | {"model.name": name})
    data = load_splits(config.data)
    blind = dataclasses.replace(data.train, labels=data.train.labels[::-1] % 2)
    true, false = (train(config, 0, one) for one in (data, dataclasses.replace(data, train=blind)))
    torch.testing.assert_close(
        true.net.model.state_dict(), false.net.model.state_dict(), rtol=0, atol=0
    )
    assert true.history[-1]["val_elbo"] == false.history[-1]["val_elbo"]
    assert true.history[-1]["val_error"] < 75 < false.history[-1]["val_error"]


@pytest.mark.slow
def test_a_search_on_the_elbo_logs_pictures_and_gives_a_classifier(study_file, out):
    path = study_file(
        "data: {size: 17, train_size: 96, val_size: 40, test_size: 50, tests.turned.rotation: 90}\n"
        "model: {name: generative, objects: 4}\ntrain: {epochs: 3, batch_size: 32}\nseeds: 1\n"
        "resources.gpus_per_worker: 0\n"
        "search: {objective: val_elbo, finalists: 1, pruner: none, space: {model.parts: [3, 5]}}"
    )
    results = capsweep.run(path, out, debug=True)
    *trials, final = results.runs.to_dict("records")
    assert final["model.parts"] == max(trials, key=lambda run: run["val_elbo"])["model.parts"]
    best = max(run["val_elbo"] for run in (*trials, final))
    shown = re.search(r"best run so far (\S+) val_elbo", status(StudyFolder(results.folder)))
    assert float(shown[1]) == pytest.approx(best, rel=1e-4)
    columns = [
        "test_presences_error",
        "turned_presences_error",
        "shift_parts_kept",
        "template_symmetry",
    ]
    assert results.table[[f"{column}_mean" for column in columns]].notna().all().all()
    client, *_ = mlflow_runs(out, "study")
    assert {file.path for file in client.list_artifacts(final["mlflow_run_id"], "pictures")} == {
        f"pictures/{kind}-epoch000{epoch}.png"
        for kind in ("samples", "templates", "reconstructions")
        for epoch in (1, 2, 3)
    }
    assert capsweep.load_model(results.folder)(torch.rand(2, 1, 8, 8)).shape == (2, 10)


@pytest.mark.slow
def test_a_refitted_probe_reads_turned_images_and_leaves_the_model_alone():
    tests = {"turned": {"rotation": 180}, "fewer": {"test_size": 20}}
    tests["named"] = {"name": "digits", "rotation": 180, "test_size": 20}
    config = make_config(SMALL | {"model.name": "vae", "data.train_size": 600, "data.tests": tests})
    run = train(config, 0, load_splits(config.data))
    before = copy.deepcopy(run.net.state_dict())
    scores = run.test().scores
    assert scores["test_error"] < scores["turned_refitted_error"] < scores["turned_error"] - 5
    refitted = {name.removesuffix("_refitted_error") for name in scores if "refitted" in name}
    assert refitted == {"turned", "named"}
    torch.testing.assert_close(run.net.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("wanted", "of_mnist", "changed"),
    [
        ({"rotation": 45}, False, True),
        ({"noise": 0.1}, False, True),
        ({"name": "generated-affine"}, True, True),
        ({"name": "generated-affine"}, False, False),
        ({"name": "affnist"}, True, False),
        ({"path": "other.zip", "rotation": 45}, False, False),
        ({"test_size": 10}, False, False),
    ],
)
def test_a_probe_is_refitted_only_where_training_images_can_be_changed_alike(
    wanted, of_mnist, changed
):
    images = load_splits(make_config(SMALL).data).train[:8]
    alike = changed_alike(images, of_mnist, settings.TestSet(**wanted))
    assert (alike is not None) == changed
    if changed:
        assert (alike.labels == images.labels).all() and digest(alike) != digest(images)
