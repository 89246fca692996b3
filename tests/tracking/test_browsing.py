"""What a researcher finds in MLflow, and what becomes of their own edits there."""

import json
import shutil
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    assert_the_row_has_the_mean_curve,
    attach_a_report,
    attached,
    command,
    history,
    mlflow_runs,
    records,
)
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.entities import Metric
from pictures import two_classes, write

import capsweep
from capsweep.tracking import private, store
from capsweep.tracking.description import Description, legible
from capsweep.tracking.reader import read_experiment

pytestmark = pytest.mark.slow
DESCRIPTION = "mlflow.note.content"
SEARCH = "seeds: 2\nsearch: {sampler: grid, finalists: 1, pruner: none}\n"


@pytest.fixture
def run(study_file, out):
    def run(text, *overrides):
        return capsweep.run(study_file(LINEAR + text), out, overrides=overrides, debug=True)

    return run


def names(out, study="study"):
    return {parent.info.run_name for parent in mlflow_runs(out, study)[1].values()}


def test_the_winner_is_marked_for_as_long_as_it_wins(run, out):
    run(SEARCH + "search.space: {train.lr: [1e-6, 1e-4]}")
    client, parents, _ = mlflow_runs(out, "study")
    (won,) = {r.trial for r in records(out / "study") if r.stage == "final"}
    lost = f"study/{1 - won}"
    assert names(out) == {f"study (winner, trial {won})", f"study/{won} (won)", lost}
    view = json.loads(client.get_experiment_by_name("study").tags[store.VIEW_TAG])
    assert {"metrics.`n`", "tags.`stage`", "metrics.`train.lr`"} <= {*view["selectedColumns"]}

    client.update_run(parents["study"].info.run_id, name=f"Mine (winner, trial {won})")
    run(SEARCH + "search.space: {train.lr: [1e-6, 1e-4, 0.03]}")
    trials = {f"study/{won}", lost, "study/2 (won)"}
    assert names(out) == {"study (winner, trial 2)", "Mine (superseded)", *trials}
    parents = mlflow_runs(out, "study")[1]
    assert {name for name in parents if "winner" in parents[name].data.tags} == {"study", "study/2"}
    assert {model.name: model.tags["stage"] for model in client.search_logged_models(["1"])} == {
        f"{mark}study trial {trial} seed {seed}": stage
        for mark, trial, stage in (("(superseded) ", won, "superseded"), ("", 2, "final"))
        for seed in (0, 1)
    }

    run(SEARCH + "search.space: {train.lr: [1e-6, 1e-4]}")
    superseded = {"study/2 (superseded)", "study/2 (superseded trial)"}
    everything = client.search_runs(["1"], "tags.stage != ''")
    assert {r.info.run_name for r in everything if "seed" not in r.data.params} == {
        *(f"Mine (winner, trial {won})", f"study/{won} (won)", lost, *superseded)
    }
    assert f"study trial {won} seed 0" in {one.name for one in client.search_logged_models(["1"])}


def test_settings_sort_as_numbers_and_the_objective_comes_first(run, out):
    run("seeds: 1\nmatrix: {train.batch_size: [100, 9, 32]}", "train.epochs=1")
    client, _, children = mlflow_runs(out, "study")
    in_order = client.search_runs(["1"], "metrics.n > 0", order_by=["metrics.`train.batch_size`"])
    assert [one.data.params["train.batch_size"] for one in in_order] == ["9", "32", "100"]
    for one, first in ((in_order[0], "val_error_mean"), (children[0], "val_error")):
        assert next(iter(client.get_run(one.info.run_id).data.metrics)) == first
    table = capsweep.load_table(out / "study")
    means = {key for key in in_order[0].data.metrics if key.endswith("_mean")}
    assert means == {column for column in table if column.endswith("_mean")}


def test_a_deleted_row_returns_with_a_new_seed_and_an_edit_renames_its_models(run, out):
    run("seeds: 1", "train.epochs=1")
    client, parents, (child,) = mlflow_runs(out, "study")
    for one in (child, parents["study"]):
        client.delete_run(one.info.run_id)
    run("seeds: 1", "train.epochs=1")
    assert not client.search_runs(["1"])
    run("seeds: 2", "train.epochs=1")
    _, rows, (new,) = mlflow_runs(out, "study")
    assert new.data.tags["mlflow.parentRunId"] == rows["study"].info.run_id
    assert rows["study"].data.metrics["n"] == 2

    run("seeds: 2", "train.epochs=2")
    assert {model.name for model in client.search_logged_models(["1"])} == {
        *("(superseded) study seed 0", "(superseded) study seed 1"),
        *("study version 2 seed 0", "study version 2 seed 1"),
    }


def test_a_cross_validated_row_is_one_run_with_the_tables_numbers(run, out, tmp_path, monkeypatch):
    images = write(tmp_path / "images", two_classes())
    own = [f"data.path={images}", "data.train_size=none", "data.val_size=0.2", "train.epochs=1"]
    table = run("seeds: 1\ndata.test_folds: 2", *own).table
    client, rows, below = mlflow_runs(out, "study")
    (row,) = rows.values()
    assert row.info.run_name == "study (all folds)" and len(below) == 2 + 2
    assert row.data.metrics["test_error_mean"] == pytest.approx(table.test_error_mean[0])

    unwritten = capsweep.Results(None, None, out, [])
    monkeypatch.setattr("capsweep.sweep.driver.write_outputs", lambda *_, **__: unwritten)
    run("seeds: 2\ndata.test_folds: 2", *own)
    assert np.isnan(client.get_run(row.info.run_id).data.metrics["test_error_mean"])


def test_a_reused_run_names_its_source(run, out):
    run("seeds: 1")
    run("seeds: 2", "name=other")
    _, _, children = mlflow_runs(out, "other")
    source = f"study/{records(out / 'study')[0].id}"
    sources = {child.info.run_name: child.data.tags.get("reused") for child in children}
    assert sources == {"other seed 0 (reused)": source, "other seed 1": None}
    assert names(out, "other") == {"other"}


def test_pruned_and_failed_trials_are_told_apart(run, out):
    space = "search.space: {train.lr: [0.03, 0.02, 1e-6, 1e-5], model.fault: [a, nan]}"
    run("seeds: 1\nsearch: {sampler: grid, finalists: 1}\n" + space)
    _, parents, children = mlflow_runs(out, "study")
    causes = {record.label: record.cause for record in records(out / "study")}
    stopped = [r for r in (*parents.values(), *children) if r.data.tags["status"] != "done"]
    assert {(r.info.run_name.rpartition(" ")[2], r.info.status) for r in stopped} == {
        ("(pruned)", "FINISHED"),
        ("(failed)", "FAILED"),
    }
    assert all(r.data.tags["cause"] == causes[r.data.tags["config"]] != "" for r in stopped)


def test_a_seed_is_added_and_the_users_edits_stay(run, out, tmp_path):
    folder = run("seeds: 2").folder
    assert_the_row_has_the_mean_curve(out, 2)
    client, parents, children = mlflow_runs(out, "study")
    assert history(client, children[0], "test_error")[0][0] == 0
    assert "capsweep report" in attached(client, "report.html", tmp_path)
    attach_a_report(folder)
    row, seed = parents["study"].info.run_id, children[0].info.run_id
    client.update_run(row, name="my row")
    client.update_run(seed, name="my seed")
    before = client.get_experiment("1").tags[DESCRIPTION]
    client.set_experiment_tag("1", DESCRIPTION, f"Above\n{before}\nBelow")
    client.rename_experiment("1", "renamed")

    run("seeds: 2")
    assert attached(client, "report.html", tmp_path, "renamed") == "the conclusion"
    run("seeds: 3")
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", "renamed"}
    assert [client.get_run(one).info.run_name for one in (row, seed)] == ["my row", "my seed"]
    client.rename_experiment("1", "study")
    assert_the_row_has_the_mean_curve(out, 3)
    assert_mlflow_matches(out, "study")
    links, table = before.splitlines()[0], legible((folder / "table.md").read_text())
    assert client.get_experiment("1").tags[DESCRIPTION] == f"Above\n\n{links}\n\n{table}\n\nBelow"
    assert f"capsweep report {folder}" in attached(client, "report.html", tmp_path)
    assert not client.list_artifacts(row, "study/figures")


def test_an_interrupted_study_says_that_its_table_is_out_of_date(run, out, tmp_path, monkeypatch):
    attach_a_report(run("seeds: 1").folder)
    unwritten = capsweep.Results(None, None, out, [])
    monkeypatch.setattr("capsweep.sweep.driver.write_outputs", lambda *_, **__: unwritten)
    run("seeds: 2")
    client = MlflowClient(store.embedded_uri(out))
    description = client.get_experiment("1").tags[DESCRIPTION]
    assert description.startswith("**The runs have changed") and "|1,242&emsp;" in description
    assert "There is no report" in attached(client, "report.html", tmp_path)


def test_an_experiment_of_the_first_release_is_brought_up_to_date(run, out):
    folder = run("seeds: 2").folder
    client, parents, children = mlflow_runs(out, "study")
    row = parents["study"].info.run_id
    store.erase_metrics(out, row, list(parents["study"].data.metrics))
    client.log_metric(row, "mine", 7)
    old = [Metric(key, 99, 0, n) for key in ("n", "val_error_mean") for n in (1, 2)]
    client.log_batch(row, old)
    client.delete_tag(row, "capsweep.curves")
    for one in (parents["study"], *children):
        client.set_tag(one.info.run_id, "capsweep.written", "true")
    seed = children[0].info.run_id
    client.log_metric(seed, "test_error", 99, step=4)
    client.set_tag(seed, "stage", "superseded")
    client.update_run(seed, name="mine (superseded)")
    client.set_tag(row, DESCRIPTION, "my note")
    client.delete_experiment_tag("1", "mlflow.note.capsweep")
    client.delete_experiment_tag("1", store.LAYOUT_TAG)
    text = f"[This study's table and report](#)\n\n{(folder / 'table.md').read_text()}Mine"
    client.set_experiment_tag("1", DESCRIPTION, text)

    run("seeds: 3")
    assert_the_row_has_the_mean_curve(out, 3)
    _, rest = client.get_experiment("1").tags[DESCRIPTION].split("\n\n", 1)
    assert rest == legible((folder / "table.md").read_text()) + "\n\nMine"
    assert client.get_run(row).data.tags[DESCRIPTION] == "my note"
    assert client.get_run(seed).info.run_name == "mine"
    assert client.get_run(seed).data.metrics["test_error"] == children[0].data.metrics["test_error"]
    assert client.get_experiment("1").tags[store.LAYOUT_TAG] == store.LAYOUT
    assert client.get_run(row).data.metrics["mine"] == 7


def test_a_table_from_mlflow_has_exact_settings_and_the_kept_epoch(run, out, capsys):
    wild = ["train.lr=0.912345678912", "train.schedule=constant", "train.epochs=8"]
    folder = run("seeds: 1", "train.keep=best", *wild).folder
    (child,), (record,) = mlflow_runs(out, "study")[2], records(folder)
    assert child.data.params["train.lr"] == "0.912345678912"
    logged = read_experiment("study", str(out))
    assert logged.settings[0]["train.lr"] == 0.912345678912
    assert record.metrics()["val_loss"] != record.history[-1]["val_loss"]
    assert record.metrics().items() - logged.rows[0].items() <= {("seconds", record.seconds)}
    served = command(capsys, "table", "mlflow:study", "--tracking-uri", out)
    assert served == command(capsys, "table", folder)


def test_a_registered_model_loads_after_the_results_have_moved(run, out, tmp_path, monkeypatch):
    text = "seeds: 2\nvariants: {'lr: 1/2.5%': {}}"
    folder = run(text).folder
    client = MlflowClient(store.embedded_uri(out), store.embedded_uri(out))
    model, other = sorted(client.search_logged_models(["1"]), key=lambda model: model.name)
    source = client.get_run(model.source_run_id)
    assert (model.name, model.status, model.params["seed"]) == ("lr_ 1_2_5_ seed 0", "READY", "0")
    assert {m.key: m.value for m in model.metrics} == records(folder)[0].metrics()
    assert [output.model_id for output in source.outputs.model_outputs] == [model.model_id]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.embedded_uri(out))
    client.create_registered_model("digits")
    client.create_model_version("digits", model.model_uri, model_id=model.model_id)
    client.delete_logged_model(other.model_id)

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    moved = shutil.move(out, tmp_path / "moved")
    capsweep.run(moved / "study" / "study.yaml", moved, debug=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.embedded_uri(moved))
    private.drop_connections(store.embedded_uri(moved))
    assert [one.model_id for one in MlflowClient().search_logged_models(["1"])] == [model.model_id]
    images = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
    uris = ("models:/digits/1", model.model_uri, f"runs:/{model.source_run_id}/model")
    first, *others = (mlflow.pyfunc.load_model(uri).predict(images) for uri in uris)
    assert len(first) == 3 and all(map(first.equals, others))


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), max_size=8))
def test_lines_that_a_user_adds_anywhere_outlive_every_table(edits):
    tags, added = {}, []
    client = SimpleNamespace(
        get_experiment=lambda _: SimpleNamespace(tags=tags),
        set_experiment_tag=lambda _, key, value: tags.update({key: value}),
    )
    Description(client, "1").write("links", "first\n\ncaption")
    for number, (place, runs_again) in enumerate([*edits, (0, True)]):
        lines = tags[DESCRIPTION].splitlines()
        lines.insert(place, f"note {number}")
        added.append(f"note {number}")
        tags[DESCRIPTION] = "\r\n".join(lines)
        if runs_again:
            Description(client, "1").write("links", f"table {number}\n\ncaption")
    kept = [line for line in tags[DESCRIPTION].splitlines() if line]
    assert sorted(kept) == sorted([*added, "links", f"table {len(edits)}", "caption"])


def test_cells_stand_apart_and_a_name_stays_text():
    table = "| Model | n | Parameters |\n| :-- | --: | --: |\n| \\<b\\>\\|  | 3 | 9,980 |\n"
    cells = legible(table).splitlines()[2].strip("|").split("|")
    assert cells == [f"{text}&emsp;&emsp;" for text in ("&#60;b&#62;&#124;", "3", "9,980")]
