"""Which settings are part of a run, which way a metric points, and what a table says of them."""

import json
import shutil

import pytest
import torch
from helpers import CAPSULES, LINEAR, ROOT, command, mlflow_runs
from pictures import two_classes, write

import capsweep
from capsweep.data.splits import load_splits
from capsweep.study.configs import make_config
from capsweep.study.loading import load_study
from capsweep.sweep.specs import spec_without_data
from capsweep.tracking.model import save_pyfunc
from capsweep.training.run import Run, train

GRID = "search: {sampler: grid, pruner: none, finalists: 1}\nseeds: 1\n"
SMALL = LINEAR.replace("epochs: 4", "epochs: 2")


@pytest.fixture
def epochs(monkeypatch):
    configs, train_epoch = [], Run.train_epoch
    monkeypatch.setattr(Run, "train_epoch", lambda r: (configs.append(r.config), train_epoch(r)))
    return configs


def table(capsys, *arguments):
    return json.loads(command(capsys, "table", *arguments, "--format", "json"))


@pytest.mark.parametrize("name", ["top2", "brier_loss"])
def test_an_own_objective_without_a_direction_is_refused_with_the_line(study_file, out, name):
    text = f"{SMALL}{GRID}metrics: own_metrics:{name}\nsearch.objective: val_{name}\n"
    line = rf"metrics: \[{{name: 'own_metrics:{name}', direction: minimize}}\]"
    with pytest.raises(capsweep.InputError, match=line):
        capsweep.run(study_file(text + "search.space.train.lr: [1e-6, 1e-2]"), out, debug=True)
    assert not (out / "study").exists()


@pytest.mark.parametrize(
    "entry",
    ["{name: a:b, direction: lower}", "{path: a:b}", "{name: routing, direction: minimize}"],
)
def test_a_bad_entry_of_metrics_is_named(study_file, entry):
    with pytest.raises(capsweep.InputError, match=r"study\.yaml:1: metrics .*direction"):
        load_study(study_file(f"metrics: [{entry}]"))


@pytest.mark.slow
def test_the_search_and_every_table_follow_the_stated_direction(study_file, out, capsys):
    """The direction is the opposite of what the name suggests, so the untrained model wins."""
    path = study_file(
        f"{SMALL}{GRID}variants:\n  fixed: {{search: none}}\n"
        "  searched: {search.objective: val_brier_loss, search.space.train.lr: [1e-6, 1e-2]}\n"
        "metrics: [{name: own_metrics:brier_loss, direction: maximize}, own_metrics:top1_accuracy]"
    )
    capsweep.run(path, out, debug=True)
    bare = shutil.copytree(out / "study", out / "bare", ignore=lambda *_: ["state"])
    for source in (out / "study", bare, bare / "runs.csv", "mlflow:study"):
        choices = ["metrics=test_brier_loss,test_top1_accuracy", "--tracking-uri", out]
        fixed, searched = table(capsys, source, "sort=config", *choices)
        assert searched["train.lr"] == 1e-6 and searched["test_brier_loss_best"]
        assert 0 < searched["test_top1_accuracy_mean"] < fixed["test_top1_accuracy_mean"] < 1
        assert not fixed["test_brier_loss_best"] and not fixed["test_top1_accuracy_best"]
    latex = command(capsys, "table", out / "study", "--format", "latex")
    latex = latex.replace(r"\\\strut", "")  # a long time can make the headings wrap
    assert "Test top1 accuracy" in latex and r"top1 accuracy (\%)" not in latex
    other = "metrics={name: own_metrics:brier_loss, direction: minimize}"
    assert capsweep.run(path, out, overrides=[other], debug=True).table["train.lr"][1] == 1e-2


def test_a_bare_runs_csv_guesses_nothing_from_an_own_metrics_name(tmp_path, capsys):
    header = "config,seed,stage,status,test_error,test_neg_loss,test_bad_f1,test_majority_baseline"
    (tmp_path / "runs.csv").write_text(
        f"{header}\na,0,final,done,1,-2,3,50\nb,0,final,done,2,-1,4,50"
    )
    rows = table(capsys, tmp_path / "runs.csv", "metrics=test_error,test_neg_loss,test_bad_f1")
    assert [row["test_neg_loss_mean"] for row in rows] == [-2, -1] and rows[0]["test_error_best"]
    assert not any(row["test_neg_loss_best"] or row["test_bad_f1_best"] for row in rows)


@pytest.mark.slow
def test_a_setting_with_no_effect_is_trained_once_and_shown_nowhere(
    study_file, out, capsys, epochs
):
    path = study_file(
        CAPSULES.replace("epochs: 2", "epochs: 1") + GRID + "variants:\n"
        "  control: {model.prior: uniform, train.lr: 0.02, search.space.train.beta: [1, 3, 7]}\n"
        "  mixed:\n    search.space: {model.prior: [uniform, beta], model.concentration: [2, 3]}\n"
        "  learns: {train.beta: 2, search: none}"
    )
    capsys.readouterr()
    printed = command(capsys, "run", path, "--out", out, "--debug")
    leading = [line.split() for line in printed.splitlines() if line[:1].isdecimal()]
    assert leading[0][1] == "-" and ["uniform", "-"] in [cells[1:3] for cells in leading]
    assert len(leading) == 4 and "edge" not in capsys.readouterr().err
    assert len(epochs) == (1 + 1) + (3 + 1) + 1  # trials and final runs
    assert table(capsys, out / "study")[0]["train.beta"] is None
    assert "train.beta" not in mlflow_runs(out, "study")[1]["control"].data.params
    assert "Runs: 0," in command(capsys, "run", path, "--out", out, "--debug", "--dry-run")


def test_a_users_model_without_a_kl_does_not_search_beta(study_file):
    text = "search.space: {train.beta: [1, 2], train.lr: [1, 2]}\n"
    study = load_study(study_file(text + "variants: {own: {model: 'own_models:linear'}, ours: {}}"))
    assert [list(row.space) for row in study.variants] == [["train.lr"], ["train.beta", "train.lr"]]


UNIFORM = {"model.prior": "uniform"}
IDLE = [
    (UNIFORM, {"train.beta": 9, "train.beta_schedule": "linear", "train.eval_samples": 3}),
    (UNIFORM, {"model.concentration": 9, "model.initial_concentration": 2}),
    (UNIFORM | {"model.normalise_over": "parts"}, {"model.concentration": 9}),
    ({}, {"train.beta_ramp": 0.1, "train.check_every": 1, "model.weight_prior_deviation": 3}),
    ({}, {"data.redraw": True, "data.pairs": 3, "model.stem_frozen": False}),
    ({"model.depth": 1}, {"model.widths.3": 5, "model.kernels.2": 2, "model.strides.2": 3}),
    ({"train.beta": 0}, {"train.beta_schedule": "linear"}),
    ({"model.name": "em"}, {"train.beta": 9}),
    ({"model.name": "self_routing", "model.depth": 0}, {"model.matrix_init": "identity"}),
    ({"model.name": "self_routing_authors"}, {"model.kernels.0": 2, "model.strides.0": 1}),
    ({"model.name": "scae", "model.widths": [4, 4], "model.parts": 2}, {"train.beta": 9}),
]


@pytest.mark.parametrize(("settings", "idle"), IDLE, ids=[",".join(idle) for _, idle in IDLE])
def test_what_is_no_part_of_a_config_changes_no_weight(settings, idle):
    small = {"data.size": 17, "data.val_size": 10, "model.widths": [4, 2, 2, 2]}
    small |= {"train.epochs": 1, "train.batch_size": 8}
    one, other = make_config(small | settings), make_config(small | settings | idle)
    assert one.identity() == other.identity() and one != other
    data = load_splits(one.data)
    data = data.mapped(lambda images: images[:16])
    first, second = (train(config, 0, data) for config in (one, other))
    assert all(map(torch.equal, first.net.parameters(), second.net.parameters()))
    assert first.history[0]["val_loss"] == second.history[0]["val_loss"]


@pytest.mark.slow
def test_rows_that_differ_in_arithmetic_share_no_run(study_file, out):
    path = study_file(SMALL + "seeds: 1\nmatrix: {resources.tf32: [auto, true, false]}")
    assert capsweep.run(path, out, debug=True).runs.reused.isna().all()


def test_workers_tell_runs_apart_where_a_penalty_sees_only_a_share(study_file):
    study = load_study(study_file("matrix: {model.name: [cnn, scae], resources.workers: [1, 2]}"))
    inputs = [spec_without_data(row).inputs(row.first_config()) for row in study.variants]
    assert inputs[0] == inputs[1] and inputs[2] != inputs[3]


def test_no_test_set_has_the_images_that_a_model_is_matched_on():
    settings = {"data.match_on_test": True, "train.target_error": 5}
    splits = load_splits(make_config(settings | {"data.tests.turned.rotation": 9}).data)
    assert len(splits.tests["turned"]) == len(splits.tests["test"]) == len(splits.matching) == 180


def test_a_logged_model_does_not_ask_pypi_for_capsweep(tmp_path):
    (checkpoint,) = ROOT.glob("tests/stored/every-model/*/state/checkpoints/cnn-*")
    save_pyfunc(checkpoint, {"name": "cnn"}, tmp_path / "model")
    assert "capsweep @ file://" in (tmp_path / "model" / "requirements.txt").read_text()


@pytest.mark.slow
def test_zero_false_and_the_empty_list_are_values(study_file, out, capsys):
    path = study_file(
        CAPSULES.replace("epochs: 2", "epochs: 1") + GRID + "variants:\n"
        "  caps: {model.padding: [0, 1, 1], search.space.model.padding.1: [0]}\n"
        "  cnn: {model: pooled_cnn, model.filters: [2], model.downsample: [], search: none}"
    )
    capsweep.run(path, out, debug=True)
    for source in (out / "study", "mlflow:study"):
        rows = "rows=config,model.padding,model.downsample,model.input_norm"
        caps, cnn = table(capsys, source, rows, "--tracking-uri", out)
        assert (caps["model.padding"], caps["model.input_norm"]) == ("0,0,1", False)
        assert cnn["model.downsample"] == "[]"


@pytest.mark.slow
def test_eval_follows_moved_images_and_refuses_what_it_would_ignore(tmp_path, out, capsys):
    write(tmp_path / "here", two_classes())
    study = {"data": {"path": tmp_path / "here", "size": 8}, "model": "own_models:linear"}
    study |= {"train": {"epochs": 8}, "seeds": 1, "resources": {"gpus_per_worker": 0}}
    folder = capsweep.run(study, out, debug=True).folder
    moved, other = tmp_path / "there", write(tmp_path / "other", two_classes(seed=1))
    (tmp_path / "here").rename(moved)
    one_class = "data.tests.dark.where.label==dark"
    printed = command(capsys, "eval", folder, f"data.path={moved}", one_class)
    assert "dark_error" in printed and str(moved) in (folder / "study.yaml").read_text()
    assert "dark_error" not in printed.rpartition("seed")[2]  # guessing is perfect on one class
    for override, said in ((f"data.path={other}", "data.tests.KEY"), ("seeds=5", "for training")):
        assert said in command(capsys, "eval", folder, override, status=2, stream="err")


def test_a_study_files_suffix_may_be_in_capitals(tmp_path, capsys):
    (tmp_path / "s.YAML").write_text("data: {name: digits, val_size: 100}")
    printed = command(capsys, "data", tmp_path / "s.YAML", "--sheet", tmp_path / "sheet.png")
    assert "1,337" in printed
