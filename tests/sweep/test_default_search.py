"""What the default search needs of a real folder: checkpoints, neighbours and a stored sampler."""

import shutil

import pytest
import yaml
from helpers import LINEAR, ROOT, command, numbers, records

import capsweep
from capsweep.executors import inline
from capsweep.executors.worker import Worker
from capsweep.tracking import writer
from capsweep.training.run import Run

pytestmark = pytest.mark.slow
SEARCH = "search: {budget: 5, space: {train.lr: {low: 1e-4, high: 0.1, log: true}}}\n"


@pytest.fixture
def trained(monkeypatch):
    """The learning rate, seed and number of each epoch that is trained. MLflow is left out."""
    epochs, train_epoch = [], Run.train_epoch

    def noted(run):
        train_epoch(run)
        epochs.append((run.config.train.lr, run.seed, len(run.history)))

    monkeypatch.setattr(Run, "train_epoch", noted)
    monkeypatch.setattr(writer.Experiment, "write", lambda *_: iter(()))
    return epochs


@pytest.fixture
def run(study_file, out, trained):
    def run(text, *overrides, **options):
        path = study_file(f"{LINEAR}seeds: 1\n{text}")
        return capsweep.run(path, out, overrides=overrides, debug=True, **options)

    return run


def search_runs(folder):
    return [record for record in records(folder) if record.stage == "search"]


def test_paused_runs_go_on_from_checkpoints_which_are_gone_after_the_pick(run, trained, capsys):
    folder = run(SEARCH, "train.epochs=9").folder
    order = [epoch[:2] for epoch in trained]
    was_resumed = [
        one
        for one, before in zip(trained[1:], order, strict=False)
        if one[2] > 1 and one[:2] != before
    ]
    assert was_resumed and len(set(trained)) == len(trained) <= 6 * 9
    assert ["final" in file.name for file in (folder / "state" / "checkpoints").iterdir()] == [True]
    assert "of a budget of 5 runs spent" in command(capsys, "status", folder)

    rate, seed, _ = was_resumed[0]
    (resumed,) = [r for r in search_runs(folder) if (r.config.train.lr, r.seed) == (rate, seed)]
    (unbroken,) = records(
        run("", "name=b", "train.epochs=9", f"train.lr={rate!r}", f"seeds={seed},").folder
    )
    losses = [[line["val_loss"] for line in one.history] for one in (resumed, unbroken)]
    assert losses[0] == losses[1][: len(losses[0])]


def test_only_a_larger_budget_trains_more(run, trained, out, capsys):
    folder = run(SEARCH).folder
    before = numbers(folder)
    trained.clear()
    assert "noisy_error" in command(capsys, "eval", folder, "data.tests.noisy.noise=0.1")
    assert "finished" in command(capsys, "status", folder)
    run(SEARCH, "search.budget=2")
    assert yaml.safe_load((folder / "study.yaml").read_text())["search"]["budget"] > 4
    capsweep.run(folder / "study.yaml", out, debug=True)
    assert not trained and numbers(folder) == before
    capsweep.run(folder / "study.yaml", out, overrides=["search.budget=8"], debug=True)
    assert 7 * 4 < sum(len(record.history) for record in search_runs(folder)) <= 8 * 4


def test_it_starts_from_its_own_config_and_the_best_that_validation_knows(run, capsys):
    run("matrix: {train.lr: [1e-4, 0.03]}", "name=earlier")
    run("data.split_seed: 1", "name=other-images", "train.lr=0.02", "train.epochs=12")

    def first_rates(*overrides, **options):
        folder = run(SEARCH, "search.budget=3", *overrides, **options).folder
        return [record.config.train.lr for record in search_runs(folder)[:2]]

    narrow = ["name=narrow", "search.space.train.lr.low=0.02", "search.space.train.lr.high=0.025"]
    assert first_rates(*narrow) == [0.02, 0.025]
    assert "own config of narrow lies outside the space in train.lr" in capsys.readouterr().err
    assert first_rates() == [0.01, 0.03] and "outside" not in capsys.readouterr().err
    assert 0.03 not in first_rates("name=alone", fresh=True)


def test_many_jobs_in_flight_keep_to_the_budget(run, monkeypatch):
    waves = []

    def in_waves(queue, data):
        while not queue.finished:
            started = []
            while queue.has_work():
                started.append(queue.start(queue.resources))
            assert queue.waiting() == 0
            waves.append(len(started))
            for ticket, job in reversed(started):
                worker = Worker(job, data[job.config.data.split_key])
                while queue.report(ticket, worker.step()):
                    pass

    monkeypatch.setattr(inline, "run_inline", in_waves)
    results = run(SEARCH)
    assert max(waves) > 2 and list(results.table.n) == [1]
    assert 4 * 4 < sum(len(record.history) for record in search_runs(results.folder)) <= 5 * 4


@pytest.mark.parametrize("name", ["format-1", "format-2-changed", "format-4"])
def test_a_stored_study_that_names_no_sampler_keeps_tpe(name, out, trained, capsys):
    study = yaml.safe_load((ROOT / "tests" / "stored" / name / "study.yaml").read_text())
    folder = shutil.copytree(ROOT / "tests" / "stored" / name, out / study["name"])
    for row in study.get("variants", {"": study}).values():
        row.get("search", {}).pop("sampler", None)
    for _ in range(2):
        capsweep.run(study, out, debug=True)
        assert "was stored with search.sampler=tpe" in capsys.readouterr().err
    assert trained == [(0.01, 1, 2)] * (name == "format-1")  # its last final run was cut off
    assert "curves" not in (folder / "study.yaml").read_text()


def test_new_rows_keep_tpe_too_until_another_sampler_is_named(run, trained):
    text = "search: {finalists: 1, space: {train.lr: [0.01, 0.1]}}\n"

    def searches(variants, *overrides):
        folder = run(f"{text}variants: {variants}", *overrides).folder
        rows = yaml.safe_load((folder / "study.yaml").read_text())["variants"].values()
        return [(row["search"]["sampler"], row["search"]["trials"]) for row in rows]

    searches("{a: {}}", "search.sampler=tpe")
    both = "{a: {}, b: {model.hidden: 4}}"
    assert searches(both) == [("tpe", 24)] * 2
    assert searches(both, "search.sampler=curves") == searches(both) == [("curves", None)] * 2
