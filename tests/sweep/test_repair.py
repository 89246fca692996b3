"""A study's folder after damage. Training stays in this process, for speed."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    command,
    mlflow_runs,
    numbers,
    record_file,
    records,
)

import capsweep
from capsweep import InputError
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store

STUDY = f"""{LINEAR}
seeds: 2
search:
  budget: 8
  seeds: 2
  finalists: 2
  finalist_seeds: 1
  space: {{train.lr: {{low: 1e-4, high: 0.1, log: true}}}}
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory, empty_database):
    out = tmp_path_factory.mktemp("finished")
    shutil.copy(empty_database, out)
    (out / "study.yaml").write_text(STUDY)
    return capsweep.run(out / "study.yaml", out, debug=True).folder


@pytest.fixture
def folder(finished, tmp_path):
    return StudyFolder(shutil.copytree(finished.parent, tmp_path / "results") / "study")


def run(folder, *overrides, **options):
    out = folder.path.parent
    return capsweep.run(out / "study.yaml", out, overrides=overrides, debug=True, **options)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def file_of(folder, record):
    return record_file(folder.path, record)


def finals(folder):
    return [record for record in folder.records() if record.stage == "final"]


def trials(path):
    return [(record.id, record.stage, record.chosen, record.cause) for record in records(path)]


@pytest.mark.slow
@pytest.mark.parametrize("log_too", [False, True])
def test_lost_records_of_trials_are_the_same_trials_again(folder, finished, log_too, capsys):
    before, searched = finals(folder), folder.records()[:-2]
    won = [record for record in searched if record.trial == before[0].trial]
    pruned = next(record for record in searched if record.status == "pruned")
    lost = {file_of(folder, r) for r in [pruned, *won, *(r for r in searched if r.trial == 4)]}
    cut(damaged := file_of(folder, won[0]))
    assert "capsweep run" in command(capsys, "table", folder.path, status=2, stream="err")
    for path in lost - {damaged}:
        path.unlink()
    if log_too:
        folder.files.log.write_bytes(b"\0\n{}\n" * 9)
    run(folder)
    assert (folder.state / "damaged" / damaged.name).exists()
    if log_too:  # the sampler fills the budget, and the winner is chosen again
        assert sum(len(r.history) for r in folder.records() if r.stage == "search") > 6 * 4
        kept = [r for r in searched if r.status == "done" and r.trial not in (4, won[0].trial)]
        assert {r.updated for r in kept} <= {r.updated for r in folder.records()}
    else:
        assert trials(folder.path) == trials(finished) and numbers(folder.path) == numbers(finished)
        assert finals(folder) == before
    assert_mlflow_matches(folder.path.parent, "study")


@pytest.mark.slow
def test_the_winner_stays_though_its_trial_comes_out_worse(folder, monkeypatch):
    """As it may on a GPU, where a run does not repeat exactly."""
    from capsweep.evaluation.scoring import Scorer

    before = finals(folder)
    for record in folder.records()[:-2]:
        if record.trial == before[0].trial:
            file_of(folder, record).unlink()
    real = Scorer.validation
    monkeypatch.setattr(Scorer, "validation", lambda self: real(self) | {"val_error": 100.0})
    for _ in range(2):
        run(folder)
        assert finals(folder) == before
    assert {r.status for r in folder.records() if r.trial == before[0].trial} == {"done"}
    assert_mlflow_matches(folder.path.parent, "study")


@pytest.mark.slow
def test_a_lost_log_is_made_again_from_the_runs(folder, finished, capsys):
    before = folder.records()
    folder.files.log.unlink()
    assert "is missing" in command(capsys, "table", folder.path, status=2, stream="err")
    run(folder)
    assert folder.records() == before


@pytest.mark.slow
def test_a_damaged_model_is_trained_again_and_lost_predictions_are_made_again(folder, finished):
    best = folder.best_run()
    (other,) = (record for record in finals(folder) if record.seed != best.seed)
    cut(folder.checkpoint(best))
    predictions = folder.predictions(other)["test"]
    whole = predictions.read_bytes()
    cut(predictions)
    with pytest.raises(InputError, match=r"cut off.*capsweep run .*trains it again"):
        capsweep.load_model(folder.path)
    run(folder, test=False)  # it would have to drop the test scores
    assert numbers(folder.path) == numbers(finished)
    run(folder)
    assert numbers(folder.path) == numbers(finished)
    assert capsweep.load_model(folder.path).classes == list("0123456789")
    assert predictions.read_bytes() == whole
    assert other.history in [record.history for record in finals(folder)]  # with its times
    assert_mlflow_matches(folder.path.parent, "study")


@pytest.mark.slow
def test_all_that_a_final_run_leaves_can_be_deleted(folder, finished, capsys):
    first, second = finals(folder)
    out = folder.path.parent
    folder.checkpoint(first).unlink()
    file_of(folder, second).write_text("")
    shutil.rmtree(out / store.ARTIFACTS)
    (folder.state / "mlflow.json").write_text("[1]")
    results = run(folder, "seeds=1")
    assert numbers(folder.path) == numbers(finished)
    assert results.runs.mlflow_run_id.notna().all()
    assert len(list((out / store.ARTIFACTS).rglob("model.safetensors"))) == 4  # runs and Models
    shutil.rmtree(folder.state / "predictions")
    command(capsys, "eval", folder.path)
    assert all(list(folder.predictions(record)) == ["test"] for record in (first, second))


@pytest.mark.slow
def test_a_lost_manifest_is_rebuilt_and_a_change_is_still_seen(folder, capsys):
    before, study = folder.records(), folder.manifest().id
    cut(folder.state / "manifest.json")
    assert "which rebuilds it" in command(capsys, "status", folder.path, status=2, stream="err")
    run(folder)
    (folder.state / "manifest.json").unlink()
    dry_run = ["run", folder.path / "study.yaml", "--out", folder.path.parent, "--dry-run"]
    assert "which rebuilds it" in command(capsys, *dry_run, status=2, stream="err")
    run(folder)
    assert (folder.records(), folder.manifest().id) == (before, study)
    (folder.state / "manifest.json").unlink()
    runs = run(folder, "train.beta=2", "search=none", "seeds=1").runs
    assert "train.beta was 1.0 and is now 2.0" in capsys.readouterr().err
    assert runs.stage.value_counts().to_dict() == {"superseded": len(before), "final": 1}


@pytest.mark.slow
def test_a_damaged_database_is_set_aside_and_rebuilt_for_every_study(folder, capsys):
    out, before = folder.path.parent, folder.records()
    small = ["name=other", "search=none", "seeds=1", "train.epochs=1"]
    run(folder, *small)
    cut(out / store.DATABASE)
    for reading in (["ui", "--out", out], ["table", "mlflow:study", "--tracking-uri", out]):
        assert store.HOW_TO_REBUILD in command(capsys, *reading, status=2, stream="err")
    run(folder, *small)
    assert "is rebuilt from the records" in capsys.readouterr().err
    assert len(list(out.glob("mlflow.db.damaged-*"))) == 1 and folder.records() == before
    for name in ("study", "other"):
        assert_mlflow_matches(out, name)
    assert set(folder.mlflow_ids().values()) == {
        r.info.run_id for r in mlflow_runs(out, "study")[2]
    }


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:50],
        lambda whole: whole[:-100],
        lambda whole: b"not a database" * 999,
        lambda whole: whole[:200] + b"\xff" * 9000 + whole[9200:],
        lambda whole: whole[:-40960] + bytes(40960),
    ],
)
def test_damage_to_a_database_is_seen(out, damage):
    assert not store.is_damaged(out)
    (out / store.DATABASE).write_bytes(damage((out / store.DATABASE).read_bytes()))
    assert store.is_damaged(out)


def test_a_database_that_is_missing_or_in_use_is_not_damaged(out, tmp_path):
    assert not store.is_damaged(tmp_path) and not (tmp_path / store.DATABASE).exists()
    with closing(sqlite3.connect(out / store.DATABASE)) as database:
        database.execute("DELETE FROM experiments")
        assert store.set_aside_if_damaged(out) is None


def test_a_record_of_a_later_format_is_not_taken_for_damaged(folder):
    path = file_of(folder, finals(folder)[0])
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99; upgrade"):
        run(folder)
