"""What commands leave out when a study is finished, and what they still notice."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import CAPSULES, environment, mlflow_runs, wait_for
from PIL import Image

import capsweep
from capsweep.records.folder import StudyFolder
from capsweep.sweep import driver
from capsweep.tracking import receipt, store

HEAVY = {"torch", "ray", "mlflow", "optuna", "pandas", "sklearn", "matplotlib", "scipy.stats"}
COMMANDS = """
import contextlib, json, sys
from capsweep.cli import main

run = ["run", "study.yaml", "--out", "."]
for arguments in (run, [*run, "--dry-run"], ["status", "study"], ["table", "study"]):
    with contextlib.suppress(SystemExit):
        main(arguments)
print(json.dumps(list(sys.modules)))
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def out(tmp_path_factory, empty_database):
    """Each test leaves its study finished."""
    out = tmp_path_factory.mktemp("finished")
    shutil.copy(empty_database, out)
    search = "search: {sampler: grid, finalists: 1, space: {train.lr: {values: [0.01, 0.02]}}}"
    (out / "study.yaml").write_text(f"{CAPSULES}seeds: 1\n{search}")
    run(out)
    return out


def run(out):
    return capsweep.run(out / "study.yaml", out, debug=True)


def test_a_finished_study_loads_no_heavy_library(out):
    (out / "study" / "table.md").unlink()
    command = [sys.executable, "-c", COMMANDS]
    done = subprocess.run(command, cwd=out, env=environment(), capture_output=True, text=True)
    assert not HEAVY & set(json.loads(done.stdout.splitlines()[-1]))
    assert "Runs: 0," in done.stdout and "study: finished" in done.stdout
    assert done.stdout.count("Errors are percent") == 2 and (out / "study" / "table.md").exists()
    (answer,) = run(out).answers
    assert answer in done.stderr


def test_what_mlflow_has_lost_since_is_still_mended(out):
    copy = next((out / store.ARTIFACTS).rglob("model.safetensors"))
    whole = copy.read_bytes()
    copy.write_bytes(bytes(len(whole)))
    run(out)
    assert copy.read_bytes() == whole

    client, _, children = mlflow_runs(out, "study")
    client.set_terminated(children[0].info.run_id, "FAILED")
    run(out)
    assert client.get_run(children[0].info.run_id).info.status == "FINISHED"


def test_a_table_that_mlflow_did_not_get_is_sent_again(out, monkeypatch):
    folder = StudyFolder(out / "study")
    (out / store.DATABASE).touch()
    with monkeypatch.context() as patch:
        patch.setattr("capsweep.tables.outputs.attach", lambda *_: "the disk is full")
        run(out)
    assert receipt.answers_if_current(folder, folder.records()) is None
    run(out)
    assert receipt.answers_if_current(folder, folder.records()) is not None


def test_a_file_that_is_lost_while_the_study_runs_is_mended(out, monkeypatch):
    file = next((out / store.ARTIFACTS).glob("*/*/artifacts/model/MLmodel"))
    file.unlink()

    def lose_it_again(*_):
        wait_for(file.exists)
        file.unlink()

    monkeypatch.setattr(driver, "_train", lose_it_again)
    run(out)
    assert file.exists()


def test_a_look_at_a_folder_of_images_loads_no_model(tmp_path):
    for number in range(20):
        path = tmp_path / "images" / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 12 * number).save(path)
    command = [sys.executable, "-X", "importtime", "-m", "capsweep", "data", "images"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Contact sheet" in done.stdout and "capsweep.data.overview" in loaded
    assert not loaded & {*HEAVY, "capsweep.models", "chardet", "tifffile"}
