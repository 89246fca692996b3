"""A study's saved choices, and the same table from its folder, its files and MLflow."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import LINEAR, command, mlflow_runs, record_file, records

import capsweep
from capsweep.records.folder import StudyFolder
from capsweep.study.loading import load_study
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep.specs import manifest_of, spec_without_data
from capsweep.tables import runs
from capsweep.tables.frames import keys_of, typed
from capsweep.tables.range_edges import edge, edge_warnings
from capsweep.tables.runs import runs_frame
from capsweep.tables.sources import Source
from capsweep.tracking import store
from capsweep.tracking.description import legible

STUDY = (
    LINEAR
    + """\
seeds: 2
variants:
  plain: {}
  "1.10": {search: {trials: 2, finalists: 1, space: {model.hidden: {low: 2, high: 40}}}}
matrix: {train.lr: [0.01, 0.03]}
table:
  columns: train.lr
  rows: [config, data.size]
  metrics: [tests, val_loss]
  baseline: 1.10
  caption: none of it, chosen on the test set
  published: [{source: "S, 2020", config: theirs, train.lr: 0.01, test_error: 1.50}]
"""
)


@pytest.mark.slow
def test_the_saved_choices_make_the_same_table_from_every_source(study_file, out, capsys, tmp_path):
    path = study_file(STUDY)
    results = capsweep.run(path, out, overrides=["train.epochs=1"], debug=True)
    folder, bare = results.folder, tmp_path / "elsewhere" / "study"
    shutil.copytree(folder, bare, ignore=shutil.ignore_patterns("state"))
    latex = (folder / "table.tex").read_text()
    assert "Learning rate = 0.03" in latex and "theirs {[}a{]}" in latex and " 1.50 " in latex
    assert r"\caption{none of it, chosen" in latex and "difference from 1.10," in latex
    assert load_study(folder / "study.yaml").table == load_study(path).table
    assert len(results.table) == 4 and capsweep.load_table(folder).equals(results.table)
    plain = json.loads(command(capsys, "table", folder, "table=none", "--format", "json"))
    for source in ([folder], [bare], ["mlflow:study", "--tracking-uri", out]):
        assert command(capsys, "table", *source, "--format", "latex") == latex
        again = json.loads(command(capsys, "table", *source, "table=none", "--format", "json"))
        assert again == [pytest.approx(row) for row in plain]
    copied = shutil.copytree(out, tmp_path / "copy")
    (out / store.ARTIFACTS).rename(out / "gone")
    before = {file: file.read_bytes() for file in copied.glob("mlflow.db*")}
    arguments = ["table", "mlflow:study", "--tracking-uri", copied, "--format", "latex"]
    assert command(capsys, *arguments) == latex
    assert {file: file.read_bytes() for file in copied.glob("mlflow.db*")} == before
    (out / "gone").rename(out / store.ARTIFACTS)
    assert "Did you mean study?" in command(
        capsys, "table", "mlflow:stdy", "--tracking-uri", out, status=2, stream="err"
    )

    client, parents, _ = mlflow_runs(out, "study")
    experiment = client.get_experiment_by_name("study")
    holder = experiment.tags[store.ATTACHED_TAG]
    assert holder == parents["plain train.lr=0.01"].info.run_id
    client.download_artifacts(holder, "study", str(tmp_path))
    assert (tmp_path / "study" / "table.tex").read_text() == latex
    assert legible((folder / "table.md").read_text()) in experiment.tags["mlflow.note.content"]

    client.set_experiment_tag(experiment.experiment_id, "mlflow.note.content", "mine")
    before = records(folder)
    unfit = ["train.epochs=1", "table.rows=data.size"]
    capsweep.run(path, out, overrides=unfit, debug=True)
    assert "table section is not used" in capsys.readouterr().err
    assert "plain train.lr=0.01" in (folder / "table.md").read_text() and records(folder) == before
    assert client.get_experiment_by_name("study").tags["mlflow.note.content"] == "mine"


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("table.baseline=plane", "names no row"),
        ("table.columns=train.lrr", "Did you mean train.lr?"),
        ("table.metrics=test_eror", "Did you mean test_error?"),
        ("table.colums=train.lr", "Did you mean columns?"),
        ("table=latex", "should hold keys and values"),
    ],
)
def test_a_bad_section_is_refused_before_any_training(study_file, override, said):
    with pytest.raises(capsweep.InputError, match=said):
        load_study(study_file(STUDY), [override])


@pytest.mark.slow
def test_records_read_without_their_curves_give_the_same_runs(study_file, out):
    path = study_file(LINEAR + "seeds: 2")
    folder = StudyFolder(capsweep.run(path, out, overrides=["train.epochs=3"], debug=True).folder)
    whole, brief = folder.records(), folder.records(curves=False)
    assert [list(line) for line in brief[0].history[:-1]] == [["seconds", "loss", "val_error"]] * 2
    assert runs_frame(brief, {}) == runs_frame(whole, {})


@pytest.mark.slow
def test_changed_records_are_never_served_from_the_cache(study_file, out, monkeypatch, capsys):
    monkeypatch.setattr(runs, "_FEWEST_RUNS", 1)
    path = study_file(LINEAR + "seeds: 3")
    more = ["data.tests.turned.rotation=30", "train.epochs=1"]
    results = capsweep.run(path, out, overrides=more, debug=True)
    folder = StudyFolder(results.folder)
    with monkeypatch.context() as patch:
        patch.setattr(StudyFolder, "records", None)
        assert capsweep.load_table(folder.path).equals(results.table)

    first, _, last = folder.records()
    next(folder.state.glob(f"scores/{first.run}/turned.*")).unlink()
    assert capsweep.load_table(folder.path).turned_error_n[0] == 2
    record_file(folder.path, last).unlink()
    (row,) = capsweep.load_table(folder.path).itertuples()
    assert (row.n, row.missing, row.test_error_n, row.turned_error_n) == (2, 1, 2, 1)
    assert all(text in command(capsys, "table", folder.path) for text in ("2 of 3", "(n=1)"))
    table, cached = capsweep.load_table(folder.path), folder.state / "runs.cache"
    cached.write_bytes(cached.read_bytes().replace(b'"test_error":', b'"test_error":1'))
    assert capsweep.load_table(folder.path).equals(table)
    (folder.state / "runs.cache").write_bytes((folder.state / "runs.cache").read_bytes()[:99])
    assert list(capsweep.load_table(folder.path).n) == [2]


@pytest.mark.parametrize(
    ("value", "domain", "side"),
    [
        (0.15, {"low": 0.1, "high": 100, "log": True}, "lower"),
        (3, {"low": 0.1, "high": 100, "log": True}, None),
        (3, {"low": 0.1, "high": 100}, "lower"),
        (95, {"low": 0.1, "high": 100}, "upper"),
        (0.0, {"low": 0, "high": 1}, None),
        (32, {"values": [16, 32, 8]}, "upper"),
        (16, {"values": [16, 32, 8]}, None),
        (16, {"values": [8, 16]}, None),
        ("norm", {"values": ["entropy", "norm", "other"]}, None),
    ],
)
def test_the_edge_of_a_range(value, domain, side):
    assert edge(value, domain) == side


def warnings_if_won(path, tmp_path, won, trials=()):
    study, folder = load_study(path), StudyFolder(tmp_path / "study")
    manifest = manifest_of(study, {row.name: spec_without_data(row) for row in study.variants})
    folder.save_manifest(manifest)
    (folder.path / "study.yaml").write_text(to_yaml(study.to_tree()))
    name = study.variants[0].name
    runs = [{"config": f"{name}/{n}", "stage": "search"} | run for n, run in enumerate(trials)]
    runs.append({"config": name, "stage": "final"} | won)
    return edge_warnings(
        Source.of(folder, manifest, typed(runs, keys_of(runs))), [str(path)], ["--no-test"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "domain", "won", "overrides"),
    [
        ("train.lr", "{low: 1e-4, high: 1e-2, log: true}", 0.009, "high=0.1 search.budget=22"),
        ("train.lr", "{low: 1e-4, high: 1e-2}", 0.0002, "low=1e-05 search.budget=22"),
        ("train.epochs", "{low: 2, high: 30}", 2, "low=1 search.budget=22"),
        ("train.beta", "{low: 0.1, high: 0.3, step: 0.1}", 0.3, "high=0.5 search.budget=22"),
        ("model.widths.2", "[4, 8, 16]", 16, "values=4,8,16,32 search.budget=22"),
        ("train.beta_ramp", "{low: 0.1, high: 0.9}", 0.9, "high=0.98 search.budget=22"),
        ("train.beta_ramp", "{low: 0.1, high: 1}", 1.0, None),
    ],
)
@pytest.mark.parametrize("other_row", [False, True])
def test_the_edge_warning_gives_a_command_that_works(
    study_file, tmp_path, key, domain, won, overrides, other_row
):
    rows = "variants: {'a b.c': {}, fixed: {search: none}}" * other_row
    path = study_file(f"search.space.{key}: {domain}\n{rows}")
    study, warnings = load_study(path), warnings_if_won(path, tmp_path, {key: won})
    assert len(warnings) == bool(overrides)
    for warning in warnings:
        given, *words, flag = shlex.split(warning.partition("capsweep run ")[2])
        assert (given == str(path), flag) == (not other_row, "--no-test")
        assert " ".join(words).replace("variants.a b.c.", "") == f"search.space.{key}.{overrides}"
        wider, *others = load_study(Path(given), words).variants
        assert wider.space != study.variants[0].space and won in wider.space[key]
        assert [one.to_tree() for one in others] == [one.to_tree() for one in study.variants[1:]]


@pytest.mark.parametrize(
    ("other", "warns"),
    [
        ({"train.lr": 0.001, "status": "done", "val_error": 6.0}, True),
        ({"train.lr": 0.001, "status": "pruned", "val_error": 4.0}, True),
        ({"train.lr": 0.001, "status": "done", "val_error": 5.0}, False),  # as good, inside
        ({"train.lr": 0.0085, "status": "done", "val_error": 5.0}, True),  # at the edge too
        ({"train.lr": 0.0099, "status": "done", "val_error": 6.0}, False),  # nearer the edge
        ({"train.lr": 0.0099, "status": "failed"}, False),
        ({"train.lr": 0.0099, "status": "running"}, True),
    ],
)
def test_other_trials_can_show_that_an_edge_is_harmless(study_file, tmp_path, other, warns):
    path = study_file("search.space.train.lr: {low: 1e-4, high: 1e-2, log: true}")
    winner = {"train.lr": 0.009, "status": "done", "val_error": 5.0}
    assert bool(warnings_if_won(path, tmp_path, winner, [winner, other])) == warns


def test_a_winner_that_keeps_the_studys_widths_under_auto_is_at_no_edge(study_file, tmp_path):
    path = study_file("search: auto")
    assert not warnings_if_won(path, tmp_path, {"model.widths.0": 64, "model.widths.1": 8})
    assert warnings_if_won(path, tmp_path, {"model.widths.0": 32, "model.widths.1": 8})


@pytest.mark.parametrize(
    ("limits", "optimizer", "raised"),
    [
        ("sampler: tpe", "sgd", "search.trials=36"),
        ("trials: 10", "sgd", "search.trials=15"),
        ("trials: 10, budget: 5.5", "sgd", "search.trials=15 search.budget=10"),
        ("sampler: grid", "sgd", "search.trials=5"),
        ("budget: 6", "adam", None),
    ],
)
def test_widening_raises_the_limits_that_are_set_and_heeds_conditions(
    study_file, tmp_path, limits, optimizer, raised
):
    rates = "train.lr: {values: [1, 2, 4], when: {train.optimizer: sgd}}"
    path = study_file(f"search: {{{limits}, space: {{train.optimizer: [adam, sgd], {rates}}}}}")
    warnings = warnings_if_won(path, tmp_path, {"train.optimizer": optimizer, "train.lr": 4.0})
    endings = [warning.rpartition(",8.0 ")[2] for warning in warnings]
    assert endings == ([f"{raised} --no-test"] if raised else [])
