"""A store that studies share, and one that has to catch up with a folder from elsewhere."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from helpers import LINEAR, assert_mlflow_matches, environment, mlflow_runs, records

import capsweep
from capsweep.records.folder import StudyFolder
from capsweep.sweep import browsing
from capsweep.tracking import mirror, rebuilding, store

SHORT = LINEAR.replace("epochs: 4", "epochs: 1")


@pytest.mark.slow
def test_a_folder_that_comes_alone_is_logged_without_its_code_being_run(
    study_file, out, tmp_path, empty_database, monkeypatch
):
    path = study_file(SHORT + "seeds: 1")
    folder = capsweep.run(path, out, debug=True).folder
    there = tmp_path / "there"
    shutil.copytree(folder, there / "study")
    shutil.copy(empty_database, there)
    served = []
    monkeypatch.setattr(browsing, "serve_ui", lambda out, _: served.append(out))
    with monkeypatch.context() as patch:
        patch.setattr("capsweep.models.catalog.own_sources", None)
        browsing.browse(there / "study", 0)
    assert served == [there] and not rebuilding.is_behind(StudyFolder(there / "study"))
    assert_mlflow_matches(there, "study")
    client, parents, _ = mlflow_runs(there, "study")
    assert "|1,242&emsp;" in client.get_experiment("1").tags["mlflow.note.content"]
    assert list((there / store.ARTIFACTS).rglob("model/code/own_models.py"))

    client.set_tag(parents["study"].info.run_id, "mlflow.note.content", "my note")
    capsweep.run(path, out, overrides=["seeds=2"], debug=True)
    assert not rebuilding.is_behind(StudyFolder(folder))
    shutil.copytree(folder, there / "study", dirs_exist_ok=True)
    browsing.browse(there, 0)
    row = mlflow_runs(there, "study")[1]["study"]
    assert (row.data.metrics["n"], row.data.tags["mlflow.note.content"]) == (2, "my note")


def test_a_read_only_folder_is_shown_from_a_copy(tmp_path, monkeypatch):
    (tmp_path / "study" / "state").mkdir(parents=True)
    (tmp_path / "study" / "state" / "manifest.json").touch()
    seen = []
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(browsing, "catch_up", lambda out, folders: seen.append(folders[0].exists()))
    monkeypatch.setattr(browsing, "serve_ui", lambda out, _: seen.append(out))
    browsing.browse(tmp_path / "study", 0)
    assert seen[0] and not seen[1].exists() and len(list(tmp_path.iterdir())) == 1


def test_a_busy_store_is_tried_again_at_the_end(out):
    other = sqlite3.connect(out / store.DATABASE, check_same_thread=False)
    other.execute("BEGIN EXCLUSIVE")
    refusals = []

    class Impatient:
        def write(self, _, stopped):
            if len(refusals) == 2:
                other.rollback()
            refusals.extend(["at the end"] * stopped)
            with closing(sqlite3.connect(out / store.DATABASE, timeout=0)) as database:
                database.execute("SELECT * FROM runs")
            return iter(())

    with closing(other), mirror.mirrored("MLflow", Impatient, []) as running:
        pass
    assert running.caught_up and len(refusals) == 3


@pytest.mark.long
def test_studies_that_start_together_make_one_store_and_lose_no_run(study_file, tmp_path):
    """Each process waits, with its libraries loaded, until all can start in the same instant."""
    out, names = tmp_path / "new", ["a", "b", "c", "d"]
    program = (
        "import sys, capsweep.tracking.writer, capsweep.executors.inline\n"
        "print(flush=True); sys.stdin.read()\n"
        "capsweep.run(sys.argv[1], sys.argv[2], overrides=sys.argv[3:], debug=True)"
    )
    path = study_file(LINEAR + "seeds: 5")
    processes = []
    for number, name in enumerate(names, 1):
        command = [
            sys.executable,
            "-c",
            program,
            path,
            out,
            f"name={name}",
            f"train.lr={number}e-3",
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, env=environment(), text=True, **pipes))
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    for process in processes:
        said = process.stderr.read()
        assert process.wait() == 0 and "MLflow" not in said, said
    for name in names:
        assert len(records(out / name)) == 5
        assert_mlflow_matches(out, name)
        client, parents, _ = mlflow_runs(out, name)
        experiment = client.get_experiment_by_name(name)
        assert parents[name].data.metrics["n"] == 5 and store.ATTACHED_TAG in experiment.tags
        assert len(client.search_logged_models([experiment.experiment_id])) == 5
    assert not list(out.glob("*damaged*"))
