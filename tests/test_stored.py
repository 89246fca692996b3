"""What 58f8176 left in `stored/every-model`, with the logits that it gave. Never regenerate it."""

import json
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT, command, numbers
from ray.autoscaler._private.providers import _get_node_provider_cls
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.node_provider import NodeProvider
from sklearn.datasets import load_digits

import capsweep
from capsweep.report.figures import style

STORED = ROOT / "tests" / "stored" / "every-model"
LOGITS = json.loads((STORED / "logits.json").read_text())
IMAGES = torch.tensor(load_digits().images[:4, None] / 16).float()


@pytest.mark.parametrize("name", LOGITS)
@torch.no_grad()
def test_a_checkpoint_predicts_the_same(name):
    model = capsweep.load_model(STORED / "every-model" / "state" / "checkpoints" / name)
    torch.testing.assert_close(model(IMAGES), torch.tensor(LOGITS[name]), rtol=0, atol=1e-3)


@pytest.mark.slow
def test_the_study_takes_another_seed_and_gives_its_report(out, capsys, monkeypatch):
    folder = shutil.copytree(STORED / "every-model", out / "every-model")
    stored, before = pd.read_csv(folder / "table.csv"), numbers(folder)
    table = capsweep.load_table(folder)
    assert list(table.config) == list(stored.config) and len(table) == 11
    assert list(table.test_error_mean) == pytest.approx(list(stored.test_error_mean))

    results = capsweep.run(folder / "study.yaml", out, overrides=["seeds=2"], debug=True)
    assert list(results.table.n) == [2] * 11 and not results.problems
    after = numbers(folder)
    assert len(after) == 22
    for key, (status, history, scores) in before.items():  # they gain the metrics that they lacked
        assert after[key][:2] == (status, history) and scores.items() < after[key][2].items()

    monkeypatch.setattr(style.Plot, "files", lambda _: {"png": b"", "pdf": b""})
    command(capsys, "report", folder)
    drawn = {file.stem for file in folder.glob("figures/*.png")}
    assert drawn >= {"methods", "reliability", "routing", "generative-scae-c2433b7d"}
    assert "inverted_attention" in (folder / "report.html").read_text()


def test_an_mlflow_model_loads_and_predicts_the_same():
    predictions = mlflow.pyfunc.load_model(STORED / "mlflow-model").predict(IMAGES.numpy())
    (logits,) = (value for name, value in LOGITS.items() if name.startswith("uncertain"))
    assert list(predictions.label) == [str(index) for index in np.argmax(logits, 1)]
    released = [0.552767, 0.578376, 0.150820, 0.167876]  # it rounds the pixels to 8 bits
    np.testing.assert_allclose(predictions.confidence, released, atol=1e-4)


@pytest.mark.parametrize("name", ["gpu", "lab", "loopback"])
def test_a_cluster_file_finds_its_provider(name):
    config = prepare_config(yaml.safe_load((STORED / "cluster" / f"{name}.yaml").read_text()))
    validate_config(config)
    provider = _get_node_provider_cls(config["provider"])
    assert issubclass(provider, NodeProvider) and provider.__module__.startswith("capsweep.")
    validate_config(prepare_config(object.__new__(provider).prepare_for_head_node(config)))
