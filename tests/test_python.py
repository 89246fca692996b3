"""Studies as dicts, results that display, and choosing a model."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import LINEAR, records

import capsweep
from capsweep.records.folder import StudyFolder
from capsweep.study.loading import load_study
from capsweep.study.shipped import shipped_studies


@pytest.mark.parametrize("name", ["quickstart", "mnist-search", "mnist-priors"])
def test_a_dict_from_a_file_is_that_files_study(name):
    path = shipped_studies()[name]
    given = {"name": name} | yaml.safe_load(path.read_bytes())
    assert load_study(given).to_tree() == load_study(path).to_tree()


def test_a_dict_may_hold_pythons_own_types(study_file, monkeypatch):
    path = study_file(
        "{data: {name: digits, root: here}, model.widths: [4, 2, 2, 2], seeds: [0, 1],"
        " matrix: {train.lr: [0.1, 0.01]}, train: {beta: 1e-5, epochs: 3, patience: null},"
        " table: {labels: {0.1: '010'}, bold: none, accuracy: true}}"
    )
    monkeypatch.chdir(path.parent)
    given = {
        "data": {"name": "digits", "root": Path("here")},
        "model.widths": (4, 2, 2, 2),
        "seeds": range(2),
        "matrix": {"train.lr": np.array([0.1, 0.01])},
        "train": {"beta": 1e-5, "epochs": np.int64(3), "patience": None},
        "table": {"labels": {0.1: "010"}, "bold": "none", "accuracy": True},
    }
    assert load_study(given).to_tree() == load_study(path).to_tree()


@pytest.mark.parametrize(
    ("study", "said"),
    [
        ({"train": {"epoch": 3}}, "study: unknown setting train.epoch. Did you mean train.epochs?"),
        ({"model": {"name": torch.nn.Linear}}, "model.name is a type; put your code in a module"),
        ({"seeds": {1, 2}}, "seeds is a set"),
        ({"train.lr": 1, "train": {"lr": 2}}, "train.lr is repeated"),
        ({"name": "../up"}, "cannot name a folder"),
        (["quickstart"], "not a list"),
    ],
)
def test_a_bad_dict_is_refused_before_anything_is_written(tmp_path, study, said):
    with pytest.raises(capsweep.InputError, match=re.escape(said)):
        capsweep.run(study, tmp_path / "out", debug=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_dict_runs_its_results_display_and_any_of_its_models_loads(out):
    variants = {"<b>$x$": {"model.hidden": 1}, "wide": {}}
    study = yaml.safe_load(LINEAR) | {"name": "s", "seeds": [3, 5], "variants": variants}
    results = capsweep.run(study, out, overrides=["train.epochs=2"], debug=True)
    error = f"{results.table.test_error_mean[1]:.2f} ± "
    assert error in repr(results) and repr(results).endswith(str(out / "s"))
    page = pickle.loads(pickle.dumps(results))._repr_html_()
    assert error in page and "&lt;b&gt;$x$" in page and "<b>$x$" not in page

    def weights(*path, **choice):
        return next(capsweep.load_model(*path or [results.folder], **choice).parameters())

    for run in (runs := records(results.folder)):
        stored = weights(StudyFolder(results.folder).checkpoint(run))
        assert weights(variant=run.variant, seed=run.seed).equal(stored)
    narrow = min(runs[:2], key=lambda run: (run.metrics()["val_error"], run.metrics()["val_loss"]))
    assert weights(variant=narrow.variant).equal(weights(variant=narrow.variant, seed=narrow.seed))
    assert results.table.val_error_mean.idxmin() == 1
    assert weights(seed=5).equal(weights(variant="wide", seed=5))
    with pytest.raises(capsweep.InputError, match="no model with the seed 0; it has 3, 5"):
        weights(seed=0)
    with pytest.raises(capsweep.InputError, match="needs a study's folder"):
        weights(StudyFolder(results.folder).checkpoint(narrow), seed=3)


def test_a_missing_checkpoint_near_the_root_is_named():
    with pytest.raises(capsweep.InputError, match="safetensors"):
        capsweep.load_model("/no/such/model.safetensors")
