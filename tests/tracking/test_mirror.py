"""What MLflow holds after an interruption."""

import signal
import subprocess
import sys
import time
from functools import partial

import pytest
from helpers import LINEAR, assert_mlflow_matches, environment, mlflow_runs, wait_for

import capsweep
from capsweep.records.folder import StudyFolder
from capsweep.tracking import mirror, model, store, writer


@pytest.fixture
def folder(study_file, out):
    """Six finished runs, under a new id, so that MLflow has yet to hear of them."""
    path = study_file(LINEAR.replace("epochs: 4", "epochs: 2") + "seeds: 6")
    folder = StudyFolder(capsweep.run(path, out, debug=True).folder)
    folder.save_manifest(folder.manifest().model_copy(update={"id": "new"}))
    return folder


def statuses(out):
    _, parents, children = mlflow_runs(out, "study")
    return [run.info.status for run in (*parents.values(), *children)]


@pytest.mark.slow
def test_a_mirror_with_no_time_to_catch_up_leaves_nothing_running(folder, out, monkeypatch, capsys):
    monkeypatch.setattr(mirror, "_SECONDS_AFTER_CTRL_C", 0)
    connect = partial(writer.Experiment, folder, folder.manifest(), "")
    write = writer.Experiment._write_child

    def held_up(self, record, *others):
        if record.seed == 1:
            wait_for(running._giving_up.is_set)
        return write(self, record, *others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer.Experiment, "_write_child", held_up)
        with mirror.mirrored("MLflow", connect, folder.records()) as running:
            wait_for(lambda: running.ids)
            raise KeyboardInterrupt
    assert "RUNNING" not in statuses(out) and len(statuses(out)) < 7
    assert "MLflow is behind" in capsys.readouterr().err
    with mirror.mirrored("MLflow", connect, folder.records()):
        pass
    assert_mlflow_matches(out, "study")
    assert statuses(out) == ["FINISHED"] * 7


@pytest.mark.slow
def test_a_run_that_cannot_be_logged_leaves_nothing_running(folder, out, monkeypatch, capsys):
    monkeypatch.setattr(model, "save_pyfunc", lambda *_: 1 / 0)
    connect = partial(writer.Experiment, folder, folder.manifest(), "")
    with mirror.mirrored("MLflow", connect, folder.records()):
        pass
    assert "division by zero" in capsys.readouterr().err and set(statuses(out)) == {"KILLED"}


@pytest.mark.long
def test_sigterm_lets_a_python_program_end_its_runs_first(study_file, out):
    path = study_file(LINEAR.replace("epochs: 4", "epochs: 100000") + "model.pause: 0.05")
    program = f"import capsweep; capsweep.run({str(path)!r}, {str(out)!r}, debug=True)"
    process = subprocess.Popen([sys.executable, "-c", program], env=environment())
    try:
        wait_for(lambda: list((out / store.ARTIFACTS).rglob("study.yaml")))
        time.sleep(0.1)
    finally:
        process.terminate()
    assert process.wait(120) == -signal.SIGTERM
    assert set(statuses(out)) == {"KILLED"}
