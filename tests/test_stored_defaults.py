"""What a72b104 left in `stored/format-2`, under defaults that have changed. Never regenerate it."""

import shutil
import sys

import pandas as pd
import pytest
import yaml
from helpers import ROOT, assert_numbers_are_kept, command, numbers

import capsweep
from capsweep.training.run import Run
from capsweep.user_code import import_own

STORED = ROOT / "tests" / "stored" / "format-2"


@pytest.fixture
def trained(tmp_path, out, monkeypatch):
    """The user's folder is the current one. Gives the seeds of the epochs that are trained."""
    for name in ("lab.yaml", "stored_lab.py"):
        shutil.copy(STORED / name, tmp_path)
    shutil.copytree(STORED / "lab", out / "lab")
    for file in [*out.glob("lab/*.yaml"), *out.glob("lab/state/**/*.json")]:
        file.write_text(file.read_text().replace("/tmp/lab", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    import_own("stored_lab:write_images", "writer")[0]("scans.npz")
    seeds, train_epoch = [], Run.train_epoch
    monkeypatch.setattr(Run, "train_epoch", lambda run: (seeds.append(run.seed), train_epoch(run)))
    yield seeds
    (tmp_path / "stored_lab.py").unlink()
    del sys.modules["stored_lab"]


@pytest.mark.slow
@pytest.mark.parametrize("file", ["lab.yaml", "results/lab/study.yaml"])
@pytest.mark.usefixtures("without_mlflow")
def test_it_keeps_its_split_and_its_direction_and_takes_one_more_seed(trained, out, file):
    before, table = numbers(out / "lab"), pd.read_csv(out / "lab" / "table.csv")
    assert list(capsweep.load_table(out / "lab").test_error_mean) == list(table.test_error_mean)
    for name in (file, "lab.yaml"):
        results = capsweep.run(name, out, overrides=["seeds=2"], debug=True)
    after = numbers(out / "lab")
    assert trained == [1] * 4
    assert_numbers_are_kept(before, after)
    assert list(results.table.n) == [2, 2] and "superseded" not in set(results.runs.stage)
    assert "objects, by patient" in results.table.note[0]
    row = yaml.safe_load((out / "lab" / "study.yaml").read_text())["variants"]["searched"]
    assert row["data"]["group_by"] == [] and row["metrics"][0]["direction"] == "maximize"


@pytest.mark.slow
def test_the_upgrade_step_keeps_patients_together_from_then_on(trained, out, capsys):
    first = capsweep.run("lab.yaml", out, overrides=["data.group_by=auto"], debug=True)
    assert "by patient" in capsys.readouterr().err
    assert first.table.note.dropna().str.fullmatch(r"not converged[^|]*").all()
    assert list(first.runs.stage).count("superseded") == 4 and len(trained) == 8
    assert capsweep.run("lab.yaml", out, debug=True).table.equals(first.table)


@pytest.mark.slow
def test_its_models_predict_and_take_a_test_set(trained, out, capsys):
    assert command(capsys, "predict", out / "lab", "scans.npz").count("\n") == 121
    assert "noisy_error" in command(capsys, "eval", out / "lab", "data.tests.noisy.noise=0.1")
    assert "finished" in command(capsys, "status", out / "lab") and not trained
