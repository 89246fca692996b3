"""A search in MLflow: trials that are paused and resumed, and the answer on the row's run."""

import pytest
from helpers import LINEAR, assert_mlflow_matches, command, history, mlflow_runs

import capsweep
from capsweep.planning.spec import RowSpec
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.report import conclusion
from capsweep.report.figures import style
from capsweep.study.configs import make_config
from capsweep.tracking import store, writer

pytestmark = pytest.mark.slow
DESCRIPTION = "mlflow.note.content"
SEARCH = """\
seeds: 1
search: {trials: 6, budget: 5, space: {train.lr: {low: 1e-5, high: 0.1, log: true}}}
"""


def test_a_parent_follows_its_trial_through_pauses_and_further_seeds(out, monkeypatch):
    manifest = Manifest(name="s", variants={"s": RowSpec(settings={})})
    experiment = writer.Experiment(StudyFolder(out / "s"), manifest, "")
    config = make_config({})

    def write(seed, epochs, status):
        lines = [
            {"epoch": epoch, "seconds": 1, "loss": seed + epoch, "val_error": 10 * seed + 9 - epoch}
            for epoch in range(1, epochs + 1)
        ]
        place = {"variant": "s", "stage": "search", "trial": 0, "seed": seed}
        given = {"config": config, "chosen": {}, "data": "", "started": 1, "updated": 10 * epochs}
        record = RunRecord(**place, **given, status=status, history=lines)
        list(experiment.write([record], stopped=False))
        return mlflow_runs(out, "s")[1]["s/0"]

    assert write(0, 1, "pruned").info.run_name == "s/0 (pruned)"
    with monkeypatch.context() as patch:  # a server could only replace the run
        patch.setattr(store, "erase_metrics", None)
        assert write(0, 2, "running").info.status == "RUNNING"
        write(0, 2, "pruned")
        parent = write(0, 3, "pruned")
    assert (parent.data.metrics["val_error_mean"], parent.info.end_time) == (6, 30_000)
    assert history(experiment.client, parent, "val_error") == [(1, 8), (2, 7), (3, 6)]

    for status in ("pruned", "done"):  # a seed that is behind enters no mean
        write(0, 4, status)
        parent = write(1, 2, "pruned")
        assert [parent.data.metrics[key] for key in ("n", "val_error_mean")] == [1, 5]
    assert (parent.info.run_name, parent.info.status) == ("s/0", "FINISHED")
    parent = write(1, 4, "done")
    assert [parent.data.metrics[key] for key in ("n", "val_error_mean")] == [2, 10]
    assert history(experiment.client, parent, "val_error") == [(1, 13), (2, 12), (3, 11), (4, 10)]


def test_the_rows_run_gets_the_answer_once(study_file, out, capsys, monkeypatch):
    path = study_file(LINEAR + SEARCH)
    with monkeypatch.context() as patch:
        patch.setattr(style.Plot, "png", lambda _: 1 / 0)
        results = capsweep.run(path, out, debug=True)
    assert "MLflow did not get the answer" in capsys.readouterr().err
    assert results.table.n[0] == 1 and not results.problems
    (sentence,) = results.answers
    assert sentence.startswith("The pick ")
    assert_mlflow_matches(out, "study")

    assert capsweep.run(path, out, debug=True).answers == [sentence]
    client, parents, _ = mlflow_runs(out, "study")
    row = parents["study"]
    assert row.data.tags["answer"] == sentence
    assert "search/search-settings.png" in row.data.tags[DESCRIPTION]
    files = client.list_artifacts(row.info.run_id, "search")
    assert [file.path for file in files] == ["search/search-settings.png"]

    client.set_tag(row.info.run_id, DESCRIPTION, "mine")
    with monkeypatch.context() as patch:
        patch.setattr(conclusion, "_answer", None)
        said = command(capsys, "run", path, "--out", out, "--debug", stream="err")
    assert sentence in said and "Warning: the search" not in said

    (later,) = capsweep.run(path, out, overrides=["seeds=3"], debug=True).answers
    tags = client.get_run(row.info.run_id).data.tags
    assert (tags["answer"], tags[DESCRIPTION]) == (later, "mine")
    assert tags[store.ANSWER_TAG] != row.data.tags[store.ANSWER_TAG]
