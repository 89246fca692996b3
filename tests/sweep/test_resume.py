"""Running a study again in its folder. Training stays in this process, for speed."""

import json
import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from helpers import (
    LINEAR,
    ROOT,
    assert_mlflow_matches,
    cli,
    environment,
    mlflow_runs,
    numbers,
    records,
)
from killing import Killed, Killer

import capsweep
from capsweep import InputError, Results
from capsweep.executors.worker import Worker
from capsweep.records.folder import StudyFolder
from capsweep.study.loading import load_study

pytestmark = pytest.mark.slow
SEARCH = "search: {trials: 4, seeds: 2, finalists: 2, space: {train.lr: {low: 1e-4, high: 0.1}}}\n"


@pytest.fixture
def run(study_file, out):
    def run(text="", *overrides, **options):
        path = study_file(LINEAR + text)
        return capsweep.run(path, out, overrides=overrides, debug=True, **options)

    return run


@pytest.fixture
def interrupt(monkeypatch):
    """Presses Ctrl-C once, after so many epochs."""

    def after(epochs):
        left, step = iter(range(epochs, -1, -1)), Worker.step

        def interrupted(self):
            if next(left) == 0:
                monkeypatch.setattr(Worker, "step", step)
                raise KeyboardInterrupt
            return step(self)

        monkeypatch.setattr(Worker, "step", interrupted)
        return pytest.raises(KeyboardInterrupt)

    return after


def stamps(folder):
    return {record.id: record.updated for record in records(folder)}


def test_more_seeds_or_another_variant_runs_only_what_is_new(run, out):
    first = run(SEARCH + "variants: {a: {}}\nseeds: 2")
    before = stamps(first.folder)
    second = run(SEARCH + "variants: {a: {}, b: {model.hidden: 4}}\nseeds: 4")
    assert before.items() < stamps(second.folder).items()
    assert list(second.table.n) == [4, 4]
    assert second.table["train.lr"][0] == first.table["train.lr"][0]
    assert_mlflow_matches(out, "study")
    assert mlflow_runs(out, "study")[1]["a"].data.metrics["n"] == 4

    filled_in = capsweep.run(second.folder / "study.yaml", out, overrides=["seeds=1"], debug=True)
    assert filled_in.table.equals(second.table)
    assert load_study(second.folder / "study.yaml").variants[0].seeds == (0, 1, 2, 3)


def test_more_trials_may_choose_a_new_winner_whose_runs_are_not_mixed_with_the_old(run, out):
    text = "search: {sampler: grid, finalists: 1, pruner: none, space: {train.lr: [0.03, 1e-7]}}"
    first = run(text, "search.trials=1")
    assert list(first.table["train.lr"]) == [1e-7]
    second = run(text, "search.trials=2")
    assert (list(second.table["train.lr"]), list(second.table.n)) == ([0.03], [3])
    assert second.runs.stage.value_counts().to_dict() == {"final": 3, "superseded": 3, "search": 2}
    assert set(mlflow_runs(out, "study")[1]) == {
        "study",
        "study/0",
        "study/1",
        "study/0 (superseded)",
    }


def test_an_interrupted_search_ends_with_its_budget(run, interrupt, out):
    for epochs in (3, 4, 5, 6):
        with interrupt(epochs):
            run(SEARCH)
        assert "RUNNING" not in {child.info.status for child in mlflow_runs(out, "study")[2]}
    results = run(SEARCH)
    search = results.runs[results.runs.stage == "search"]
    assert search.config.nunique() == search["train.lr"].nunique() == 4
    assert_mlflow_matches(out, "study")
    kept = [path.name for path in (results.folder / "state" / "checkpoints").iterdir()]
    assert len(kept) == 3 and all("final" in name for name in kept)


@pytest.mark.parametrize("sampler", ["curves", "tpe", "grid"])
def test_a_search_stopped_between_any_two_writes_ends_as_one_never_stopped(
    study_file, out, monkeypatch, sampler
):
    """MLflow is left out, which takes most of the time and has no say in a search."""
    from capsweep.sweep import driver
    from capsweep.tracking.writer import Experiment

    path = study_file(
        f"{LINEAR}seeds: 1\n"
        f"search: {{sampler: {sampler}, trials: 6, seeds: 2, finalist_seeds: 1}}\n"
        "search.space: {train.lr: {low: 0.001, high: 0.05, step: 0.001}, model.fault: [a, b, nan]}"
    )
    monkeypatch.setattr(Experiment, "write", lambda *_: iter(()))
    whole = capsweep.run(path, out, overrides=["variants.v={}"], debug=True).folder
    whole = whole.rename(out.parent / "whole")
    rng, killer, stops = random.Random(sampler), Killer(monkeypatch), 0
    monkeypatch.setattr(driver, "write_outputs", lambda *_, **__: Results(None, None, out, []))
    while killer.left <= 0:
        killer.left, stops = rng.randint(5, 18), stops + 1
        with suppress(Killed):
            capsweep.run(path, out, overrides=["variants.v={}"], debug=True)
    assert stops > 8 and {"done", "pruned"} <= {record.status for record in records(whole)}
    assert numbers(out / "study") == numbers(whole)
    assert [(r.chosen, r.cause) for r in records(out / "study")] == [
        (r.chosen, r.cause) for r in records(whole)
    ]


def test_a_cut_off_checkpoint_costs_only_its_own_runs_epochs(run, interrupt, out):
    whole = numbers(run("", "name=whole", "variants.v={}").folder)
    with interrupt(6):
        run("variants: {v: {}}", fresh=True)
    assert "2 of 3 seeds unfinished" in (out / "study" / "table.md").read_text()
    finished, cut = records(out / "study")
    checkpoint = StudyFolder(out / "study").checkpoint(cut)
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    assert numbers(run("variants: {v: {}}").folder) == whole
    assert records(out / "study")[0] == finished
    assert_mlflow_matches(out, "study")


def test_unseen_test_sets_are_scored_later_without_training(run, out):
    unseen = run(test=False)
    assert unseen.runs.test_error.isna().all()
    scored = run()
    assert scored.runs.seconds.equals(unseen.runs.seconds)
    assert scored.runs.test_error.equals(run("", "name=direct", fresh=True).runs.test_error)
    logged = mlflow_runs(out, "study")[1]["study"].data.metrics
    assert logged["test_error_mean"] == pytest.approx(scored.table.test_error_mean[0])


def test_a_change_to_anything_that_a_users_model_imports_is_seen(study_file, out):
    path = study_file(LINEAR.replace("own_models:linear", "beside:build") + "seeds: 1")
    (path.parent / "sizes.py").write_text("HIDDEN = 4\n")
    (path.parent / "beside.py").write_text(
        "from own_models import linear\nfrom sizes import HIDDEN\n"
        "def build(channels, size, classes): return linear(channels, size, classes, HIDDEN)\n"
    )
    try:
        capsweep.run(path, out, debug=True)
    finally:
        del sys.modules["beside"], sys.modules["sizes"]
    for written in ("study.yaml", "best.yaml"):  # both say where the model lies
        assert "beside:build" in (out / "study" / written).read_text()
        assert str(path.parent) in (out / "study" / written).read_text()
    program = f"import capsweep; capsweep.load_model({str(out / 'study')!r})"
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True)
    (path.parent / "sizes.py").write_text("HIDDEN = 40\n")
    told = cli("run", out / "study" / "study.yaml", "--out", out, "--dry-run").stdout
    assert "the source of the model beside:build has changed" in told and "Runs: 1," in told


def test_fresh_sets_the_folder_and_its_experiment_aside(run, out):
    before = numbers(run("seeds: 1").folder)
    run("seeds: 2", "train.lr=0.5", fresh=True)
    (aside,) = out.glob("study.2*")
    assert numbers(aside) == before
    assert_mlflow_matches(out, aside.name)
    assert_mlflow_matches(out, "study")


def test_a_folder_of_other_files_is_left_alone(run, out):
    (out / "study").mkdir()
    (out / "study" / "table.csv").write_text("mine")
    with pytest.raises(InputError, match="is not a study's folder"):
        run()
    assert (out / "study" / "table.csv").read_text() == "mine"


def test_a_damaged_record_or_a_later_format_is_named(run):
    folder = run("seeds: 1").folder
    (record,) = (folder / "state" / "runs").iterdir()
    record.write_text("{")
    with pytest.raises(InputError, match=f"{record.name} is damaged. Run the study again"):
        capsweep.load_table(folder)
    manifest = folder / "state" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99; upgrade"):
        run("seeds: 1")


def test_a_folder_of_format_1_opens_whole_and_goes_on(out):
    """`stored/format-1` was stopped in its second final run. Never regenerate it."""
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1", out / "format-1")
    before = {record.id: record for record in records(folder)}
    assert capsweep.load_model(folder).classes == list("0123456789")
    assert list(capsweep.load_table(folder).missing) == [1]
    results = capsweep.run(folder / "study.yaml", out, debug=True)
    assert list(results.table.n) == [2]
    for record in records(folder):
        earlier = before[record.id]
        assert record.history[: len(earlier.history)] == earlier.history
    assert_mlflow_matches(out, "format-1")


def test_a_search_of_format_1_keeps_its_trials_when_it_loses_a_record_and_goes_on(out):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1", out / "format-1")
    before = [record.chosen for record in records(folder) if record.stage == "search"]
    next(folder.glob("state/runs/*trial1-seed*")).unlink()
    more = ["search.trials=3", "seeds=1"]
    capsweep.run(folder / "study.yaml", out, overrides=more, debug=True)
    after = [record.chosen for record in records(folder) if record.stage == "search"]
    assert after[:2] == before and after[2] not in before
