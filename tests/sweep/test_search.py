"""The searches' rules, on real Optuna and MLflow. Training stays in this process, for speed."""

import pytest
from helpers import LINEAR, assert_mlflow_matches, mlflow_runs, numbers

import capsweep
from capsweep.study.loading import load_study

pytestmark = pytest.mark.slow


@pytest.fixture
def run(study_file, out):
    def run(text, *overrides, **options):
        path = study_file(LINEAR + text)
        return capsweep.run(path, out, overrides=overrides, debug=True, **options)

    return run


def test_the_winner_is_chosen_on_validation_and_trained_on_fresh_seeds(run, out):
    text = "search: {trials: 8, space: {train.lr: {low: 1e-5, high: 1e-1, log: true}}}"
    results = run(text, "search.sampler=tpe")
    runs = results.runs
    search, final = runs[runs.stage == "search"], runs[runs.stage == "final"]
    assert search.config.nunique() == 8
    assert search.test_error.isna().all() and final.test_error.notna().all()
    assert list(final.seed) == [0, 1, 2] and not set(final.seed) & set(search.seed)

    done = search[search.status == "done"].groupby("train.lr").val_error.agg(["mean", "size"])
    finalists = done[done["size"] == 3]
    assert len(finalists) == min(3, len(done)) > 1
    assert set(final["train.lr"]) == {finalists["mean"].idxmin()}

    pruned = search[search.status == "pruned"]
    assert len(pruned) and (pruned.epochs < 4).all()
    assert_mlflow_matches(out, "study")

    (best,) = load_study(results.folder / "best.yaml").variants
    assert (best.search, best.first_config().train.lr) == (None, final["train.lr"].iloc[0])


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
@pytest.mark.usefixtures("without_mlflow")
def test_a_space_that_is_used_up_ends_the_search(run, sampler):
    space = (
        "{model.hidden: {low: 4, high: 8, step: 4}, train.mixup: {low: 0.1, high: 0.3, step: 0.1}}"
    )
    runs = run(
        f"search: {{trials: 50, finalists: 1, space: {space}}}", f"search.sampler={sampler}"
    ).runs
    search = runs[runs.stage == "search"]
    assert sorted(zip(search["model.hidden"], search["train.mixup"], strict=True)) == [
        (hidden, mixup) for hidden in (4, 8) for mixup in (0.1, 0.2, 0.3)
    ]


def test_a_trials_seeds_stop_at_the_same_epoch(run, out):
    text = "search: {seeds: 2, sampler: grid, space: {train.lr: [1e-6, 1e-5, 1e-4, 0.03]}}"
    runs = run(text, "search.finalists=1").runs
    trials = runs[runs.stage == "search"].groupby("config")
    assert (trials.size() == 2).all() and (trials[["epochs", "status"]].nunique() == 1).all().all()
    assert "pruned" in set(runs.status)
    parents = mlflow_runs(out, "study")[1]
    for name, mean in trials.val_error.mean().items():
        assert parents[name].data.metrics["val_error_mean"] == pytest.approx(mean)


@pytest.mark.usefixtures("without_mlflow")
def test_the_first_of_several_objectives_picks_the_winner(run):
    text = "search: {pruner: none, space: {model.hidden: [1, 32]}}\nseeds: 1"
    for name, objective, hidden in [("a", "val_error,params", 32), ("b", "params,val_error", 1)]:
        results = run(text, f"name={name}", f"search.objective={objective}")
        assert list(results.table["model.hidden"]) == [hidden]


@pytest.mark.usefixtures("without_mlflow")
def test_each_cell_of_variants_and_matrix_gets_its_own_search(run):
    results = run(
        "variants: {wide: {}, narrow: {model.hidden: 2}}\nmatrix: {data.train_size: [64, 96]}\n"
        "search: {trials: 2, finalists: 1, space: {train.lr: {low: 1e-3, high: 0.1}}}\nseeds: 2"
    )
    names = [f"{name} data.train_size={size}" for name in ("wide", "narrow") for size in (64, 96)]
    assert list(results.table.config) == names
    assert list(results.table["data.train_size"]) == [64, 96, 64, 96]
    assert list(results.table.n) == [2] * 4
    assert (results.runs.stage == "search").sum() == 8
    assert results.runs.data.nunique() == 2


@pytest.mark.usefixtures("without_mlflow")
def test_variants_that_meet_at_one_config_share_its_runs(run, tmp_path, capsys):
    notes = tmp_path / "notes"
    results = run("variants: {a: {}, b: {model.hidden: 16}}\nseeds: 2", f"model.notes={notes}")
    assert notes.read_text().count("built") == 2
    assert "the rows a and b have the same settings" in capsys.readouterr().err
    assert results.table.test_error_mean.nunique() == 1 and list(results.table.n) == [2, 2]
    assert len(list((results.folder / "state" / "checkpoints").iterdir())) == 2


def test_failed_trials_are_recorded_and_the_others_go_on(run, out):
    text = "search: {seeds: 2, space: {model.fault: [nan, raise, memory, fine]}}\nseeds: 1"
    results = run(text, "search.finalists=1")
    causes = results.runs[results.runs.status == "failed"].set_index("model.fault").cause
    assert "diverged in epoch 1" in causes["nan"]
    assert causes["raise"] == "ZeroDivisionError: a bug in the model"
    assert "lower train.batch_size" in causes["memory"]
    assert list(results.table["model.fault"]) == ["fine"]
    assert "3 of 8 search runs failed" in results.table.note[0]
    assert results.problems == []
    assert_mlflow_matches(out, "study")


@pytest.mark.usefixtures("without_mlflow")
def test_failed_final_runs_and_empty_searches_keep_their_rows(run):
    results = run(
        "variants: {good: {}, bad: {model.fault: nan}, lost: {search.space.model.fault: [nan]}}"
    )
    assert list(results.table.n) == [3, 0, 0] and list(results.table.failed) == [0, 3, 0]
    text = (results.folder / "table.md").read_text()
    assert "bad: 3 of 3 seeds failed (diverged" in text and "the search found nothing" in text
    assert len(results.problems) == 2


def test_a_study_in_which_nothing_works_stops_early(run, capsys):
    text = "search: {trials: 50, space: {train.lr: {low: 1e-3, high: 1}}}"
    results = run(text, "model.fault=raise")
    assert list(results.runs.status) == ["failed"] * 5
    assert "Stopped early" in capsys.readouterr().err


def test_max_hours_bounds_a_search_across_resumptions(run):
    text = "search: {trials: 50, max_hours: 1e-9, space: {train.lr: {low: 1e-3, high: 1}}}"
    first = run(text)
    before = numbers(first.folder)
    assert list(first.runs.stage) == ["search", "final", "final", "final"]
    assert numbers(run(text).folder) == before
