"""A study with a past: edits, an earlier winner, a dropped row, and a test set from `eval`.

`stored/format-2-changed` is as a72b104 left it, and `stored/format-4` as the first release of that
format did. Never regenerate them.
"""

import json
import shutil
from contextlib import suppress

import pandas as pd
import pytest
import yaml
from helpers import ROOT, assert_numbers_are_kept, command, edit_run, numbers, records
from killing import Killed, Killer

import capsweep
from capsweep.data.settings import DataSettings
from capsweep.models.catalog import MODELS
from capsweep.records.convergence import NEAR_CHANCE
from capsweep.study.dotted import flatten
from capsweep.study.train_settings import TrainSettings
from capsweep.tracking import writer
from capsweep.training.run import Run
from capsweep.user_code import forget_edited, import_own

STORED = ROOT / "tests" / "stored"
FORMATS = ["format-2-changed", "format-4"]
# They lack these notes.
MARK = f"\nAll rows: {NEAR_CHANCE}.\n"
SPENT = "\nWhole runs that each search spent: searched, 8.5 on 5 trials. No search tuned fixed.\n"


@pytest.fixture
def trained(monkeypatch):
    """The seed of each epoch that is trained. MLflow is left out."""
    seeds, train_epoch = [], Run.train_epoch
    monkeypatch.setattr(Run, "train_epoch", lambda run: (seeds.append(run.seed), train_epoch(run)))
    monkeypatch.setattr(writer.Experiment, "write", lambda *_: iter(()))
    return seeds


def resume(folder, *overrides):
    return capsweep.run(folder / "study.yaml", folder.parent, overrides=overrides, debug=True)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def with_sorted_columns(frame):
    return frame.drop(columns="mlflow_run_id", errors="ignore").sort_index(axis=1)


@pytest.mark.parametrize("name", FORMATS)
def test_reading_gives_the_stored_table_and_writes_nothing(name, tmp_path, capsys):
    folder = shutil.copytree(STORED / name, tmp_path / "past")
    before = contents(folder)
    stored = (folder / "table.md").read_text()
    assert command(capsys, "table", folder, "--format", "md").replace(MARK, "") == stored + SPENT
    assert "past: finished" in command(capsys, "status", folder)
    assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_running_gives_the_same_files_and_one_more_seed_trains_only_itself(name, out, trained):
    folder = shutil.copytree(STORED / name, out / "past")
    models = contents(folder / "state" / "checkpoints")
    resume(folder)
    assert not trained and models.items() <= contents(folder).items()
    assert (folder / "table.md").read_text().replace(MARK, "") == (
        STORED / name / "table.md"
    ).read_text() + SPENT
    now, then = (yaml.safe_load((one / "best.yaml").read_text()) for one in (folder, STORED / name))
    assert flatten(then).items() <= flatten(now).items()  # it also states the newer settings
    now, then = (pd.read_csv(one / "table.csv", dtype=str) for one in (folder, STORED / name))
    now["note"] = now.note.str.removeprefix(NEAR_CHANCE).str.removeprefix(" | ").replace("", None)
    assert now[list(then)].equals(then) and now.test_auc_n.equals(now.n)
    now, then = (pd.read_csv(one / "runs.csv") for one in (folder, STORED / name))
    assert {"superseded", "final", "search"} == set(then.stage) and "pruned" in set(then.status)
    same = [column for column in then if "baseline" not in column and column != "notes"]
    pd.testing.assert_frame_equal(with_sorted_columns(now[same]), with_sorted_columns(then[same]))

    assert list(resume(folder, "seeds=2").table.n) == [2, 2] and set(trained) == {1}


@pytest.mark.slow
def test_what_was_superseded_before_the_upgrade_comes_back_after_it(out, trained):
    folder = shutil.copytree(STORED / "format-2-changed", out / "past")
    wider = "variants.searched.search.space.train.lr.low=0.001"
    runs = resume(folder, wider, "variants.fixed.train.lr=0.02", "search.finalists=1").runs
    assert not trained and runs.query("stage == 'search'")["train.lr"].min() < 0.003


@pytest.mark.slow
def test_an_upgrade_that_is_killed_at_any_write_loses_nothing(out, trained, monkeypatch):
    folder = shutil.copytree(STORED / "format-2-changed", out / "past")
    before, stored, killer = records(folder), numbers(folder), Killer(monkeypatch)
    for writes in range(1, 100):
        killer.left = writes
        with suppress(Killed):
            resume(folder)
        assert_numbers_are_kept(stored, numbers(folder))
        assert [run.stage for run in records(folder)] == [run.stage for run in before]
        if killer.left > 0:
            break
    assert writes > len(before) and not trained
    assert len(list((folder / "state" / "before-format-4").glob("*.json"))) == len(before)


@pytest.mark.slow
def test_a_study_of_format_1_keeps_its_fast_paths_off(out, trained, tmp_path):
    """Its user's file does not name them, and their default has become `auto`."""
    folder = shutil.copytree(STORED / "every-model" / "every-model", out / "every-model")
    lines = (folder / "study.yaml").read_text().splitlines()
    paths = ("cuda_graph:", "triton:", "tf32:", "pack_gpus:")
    own = [line for line in lines if not line.strip().startswith(paths)]
    assert len(own) < len(lines)
    (tmp_path / "own.yaml").write_text("\n".join(own))
    capsweep.run(tmp_path / "own.yaml", out, test=False, debug=True)
    assert not trained


@pytest.mark.slow
def test_another_search_of_the_same_space_inherits_nothing_from_format_1(out, trained):
    folder = shutil.copytree(STORED / "format-1", out / "format-1")
    results = resume(folder, "name=other", "train.lr=0.5", "seeds=1")
    assert "look" not in str(results.table.note[0]) and results.runs.reused.isna().all()


def test_a_run_from_before_a_correction_is_in_no_table(tmp_path):
    folder = shutil.copytree(STORED / "every-model" / "every-model", tmp_path / "every-model")
    (file,) = folder.glob("state/runs/cnn-*")
    record = json.loads(file.read_text())
    record["config"]["data"]["rotation"] = 30
    file.write_text(json.dumps(record))
    table = capsweep.load_table(folder).set_index("config")
    assert table.n["cnn"] == 0 and table.n.sum() == 10


@pytest.mark.slow
def test_a_declared_correction_retrains_just_its_runs(out, trained, capsys):
    folder = shutil.copytree(STORED / "format-4", out / "past")
    resume(folder, "variants.fixed.data.rotation=30")
    (run,) = [run for run in records(folder) if run.config.data.rotation]
    edit_run(folder, run, corrections=[])
    trained.clear()
    assert list(resume(folder).table.n) == [1, 1] and trained == [0] * 4
    assert "before a correction are trained again" in capsys.readouterr().err


MODEL = """\
from torch import nn
def build(channels, size, classes):
    from stored_helper import GAIN
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, classes))
"""


@pytest.mark.slow
def test_an_upgrade_learns_what_an_old_run_read_and_what_its_code_means(
    out, trained, tmp_path, monkeypatch
):
    """Format 1 knew a model's code by every byte, and knew nothing of its helpers."""
    folder = shutil.copytree(STORED / "format-1", out / "format-1")
    model, helper = tmp_path / "stored_model.py", tmp_path / "stored_helper.py"
    model.write_text(MODEL)
    helper.write_text("GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    own = {"name": "stored_model:build"}
    manifest = json.loads((folder / "state" / "manifest.json").read_text())
    entry = manifest["variants"]["format-1"]
    entry["sources"] = {own["name"]: import_own(own["name"], "model")[1].file_digest}
    entry["settings"] |= {"model": own, "seeds": [0]}
    del entry["settings"]["search"]
    (folder / "state" / "manifest.json").write_text(json.dumps(manifest))
    for file in list(folder.glob("state/runs/*")):
        record = json.loads(file.read_text())
        file.unlink()
        if record["stage"] == "final" and record["seed"] == 0:  # a divergence needs no model
            record |= {"trial": None, "chosen": {}, "status": "failed", "lasting": True}
            record["config"]["model"] = own
            file.with_name(file.name.replace("-trial0", "")).write_text(json.dumps(record))
    study = {"name": "format-1", **entry["settings"]}
    try:
        for comment in ("", "# A remark."):
            model.write_text(MODEL + comment)
            assert list(capsweep.run(study, out, debug=True).runs.status) == ["failed"]
        assert not trained
        helper.write_text("GAIN = 22")
        assert list(capsweep.run(study, out, debug=True).table.n) == [1]
    finally:
        model.unlink()
        forget_edited()


def defaults():
    sections = {"data": DataSettings, "train": TrainSettings}
    sections |= {f"model {name}": model.settings for name, model in MODELS.items()}
    return {name: settings().model_dump(mode="json") for name, settings in sections.items()}


def test_no_default_has_changed_since_the_keys_of_this_format_were_made():
    """A key leaves defaults out. To change one, raise the format, and make the keys again."""
    now = defaults()
    for section, stored in json.loads((STORED / "format-4-defaults.json").read_text()).items():
        assert stored.items() <= now[section].items(), section
