"""A run that diverges on a fast path. Off a GPU, a pretend card stands in for the real one."""

import faulty_paths
import pytest
import torch
from helpers import LINEAR, assert_mlflow_matches, cli, edit_run, numbers, records

import capsweep
from capsweep.devices import fast_paths
from capsweep.executors.machine import local_cpus
from capsweep.planning.decisions import Clock
from capsweep.records.folder import StudyFolder
from capsweep.sweep.recorder import Recorder
from capsweep.training.cuda_graph import StepGraph

ONE_RUN = f"{LINEAR}seeds: 1\n"
SEARCH = (
    f"{ONE_RUN}search: {{seeds: 2, finalists: 1, pruner: none, space: {{train.lr: [1e-6, 0.03]}}}}"
)


@pytest.fixture
def card(monkeypatch):
    """`auto` chooses cuda_graph, whose steps are numbered. Those in `faulty` give NaN."""
    card = faulty_paths.Card()
    monkeypatch.setattr(fast_paths, "settle", card.settle)
    monkeypatch.setattr(StepGraph, "_step", lambda *given: card.step(*given))
    return card


def on_a_cpu(path, out):
    """The study without the card."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fast_paths, "settle", faulty_paths.SETTLE)
        return capsweep.run(path, out, debug=True).folder


@pytest.fixture
def cpu_numbers(tmp_path_factory, empty_database):
    def of(path):
        out = tmp_path_factory.mktemp("cpu")
        (out / empty_database.name).write_bytes(empty_database.read_bytes())
        return numbers(on_a_cpu(path, out))

    return of


def paths_of(run):
    return run.environment["fast_paths"], run.environment.get("diverged_on")


def store_as_diverged(folder, run):
    """As a release left it that never tried the plain path."""
    edit_run(
        folder,
        run,
        status="failed",
        diverged=True,
        cause="diverged in epoch 2: loss is nan",
        history=run.history[:1],
        environment=run.environment | {"fast_paths": "cuda_graph,tf32"},
    )
    StudyFolder(folder).checkpoint(run).unlink(missing_ok=True)


def test_the_run_starts_again_on_the_plain_path(study_file, out, card, cpu_numbers):
    path, card.faulty = study_file(f"{LINEAR}seeds: 2"), [10]
    folder = capsweep.run(path, out, debug=True).folder
    assert numbers(folder) == cpu_numbers(path)
    assert [paths_of(run) for run in records(folder)] == [
        ("none", "cuda_graph"),
        ("cuda_graph", None),
    ]
    assert_mlflow_matches(out, "study")


@pytest.mark.parametrize(
    ("step", "outcome"), [(1, ("done", "none")), (6, ("failed", "cuda_graph"))]
)
def test_a_lack_of_memory_blames_the_path_only_in_its_first_epoch(
    study_file, out, card, monkeypatch, step, outcome
):
    def lacking_memory(*given):
        if card.steps + 1 == step:
            raise torch.OutOfMemoryError
        return card.step(*given)

    monkeypatch.setattr(StepGraph, "_step", lacking_memory)
    (run,) = records(capsweep.run(study_file(ONE_RUN), out, debug=True).folder)
    assert (run.status, run.environment["fast_paths"]) == outcome


@pytest.mark.usefixtures("without_mlflow")
def test_only_that_seed_of_a_trial_changes_its_path(study_file, out, card, cpu_numbers):
    path, card.faulty = study_file(SEARCH), [14]
    folder = capsweep.run(path, out, debug=True).folder
    assert numbers(folder) == cpu_numbers(path)
    paths = [paths_of(run) for run in records(folder)]
    assert paths[:2] == [("cuda_graph", None), ("none", "cuda_graph")]
    assert set(paths[2:]) == {("cuda_graph", None)}


@pytest.mark.parametrize(
    ("asked", "paths"), [("auto", ("none", "cuda_graph")), ("true", ("cuda_graph", None))]
)
def test_a_divergence_without_a_choice_of_autos_is_for_good(study_file, out, card, asked, paths):
    path = study_file(f"{ONE_RUN}model.fault: nan\nresources.cuda_graph: {asked}")
    (run,) = records(capsweep.run(path, out, debug=True).folder)
    assert (run.status, paths_of(run)) == ("failed", paths)
    assert card.steps == 4
    assert records(capsweep.run(path, out, debug=True).folder) == [run]


def stop_after(monkeypatch, path, out, reports):
    """As a kill would, between two of a worker's reports."""
    apply, left = Recorder.record, iter(range(reports - 1, -1, -1))

    def apply_and_stop(*given):
        apply(*given)
        if not next(left):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recorder, "record", apply_and_stop)
        capsweep.run(path, out, debug=True)


@pytest.mark.parametrize("reports", [3, 4])
@pytest.mark.usefixtures("without_mlflow")
def test_the_second_try_outlasts_a_stop(study_file, out, card, cpu_numbers, monkeypatch, reports):
    path, card.faulty = study_file(ONE_RUN), [10]
    stop_after(monkeypatch, path, out, reports)
    folder = capsweep.run(path, out, debug=True).folder
    assert card.steps == 12 and numbers(folder) == cpu_numbers(path)
    assert [paths_of(run) for run in records(folder)] == [("none", "cuda_graph")]


def test_a_run_that_moves_keeps_the_paths_of_its_first_epochs(study_file, out, card, monkeypatch):
    path = study_file(ONE_RUN)
    stop_after(monkeypatch, path, out, reports=2)
    (run,) = records(on_a_cpu(path, out))
    assert (run.status, paths_of(run)) == ("done", ("cuda_graph", None))


@pytest.mark.parametrize("name", ["study", "another"])
@pytest.mark.usefixtures("without_mlflow")
def test_a_stored_divergence_gets_its_try_and_is_not_reused(study_file, out, name):
    path = study_file(ONE_RUN)
    folder = capsweep.run(path, out, debug=True).folder
    sound = list(numbers(folder).values())
    store_as_diverged(folder, *records(folder))
    again = capsweep.run(path, out, overrides=[f"name={name}"], debug=True).folder
    assert list(numbers(again).values()) == sound


@pytest.mark.usefixtures("without_mlflow")
def test_a_stored_trial_gets_its_try_and_may_win(study_file, out, card, cpu_numbers):
    path = study_file(f"{SEARCH}\nsearch.max_hours: 1")
    card.faulty_above, card.recorded_as = 1e-4, "none"  # so that the divergence is for good
    folder = capsweep.run(path, out, debug=True).folder
    (failed,) = [run for run in records(folder) if run.status == "failed"]
    store_as_diverged(folder, failed)
    assert [run.chosen for run in records(folder) if run.stage == "final"] == [{"train.lr": 1e-6}]

    StudyFolder(folder).files.append([Clock(row="study", trial=failed.trial, seconds=7200)])
    on_a_cpu(path, out)  # with no time left, it stays owed
    assert [run.id for run in records(folder) if run.status == "failed"] == [failed.id]

    StudyFolder(folder).files.append([Clock(row="study", trial=failed.trial, seconds=1)])
    on_a_cpu(path, out)
    assert cpu_numbers(path).items() <= numbers(folder).items()
    (final,) = [run for run in records(folder) if run.stage == "final"]
    assert final.chosen == {"train.lr": 0.03} and "counting 1 earlier winner" in final.notes[-1]


@pytest.mark.long
@pytest.mark.skipif(local_cpus() < 2, reason="needs two cores")
@pytest.mark.parametrize("workers", [1, 2])
def test_rays_workers_change_their_path_together(study_file, out, workers):
    """The first run gives the workers their card."""
    path = study_file(
        f"{ONE_RUN}resources.workers: {workers}\nresources.parallel_runs: 1\n"
        "variants:\n  first: {}\n  second: {model.note: the same model}\n"
    )
    said = cli("run", path, "model.name=faulty_paths:with_a_card", "--out", out).stderr
    assert "second seed 0 diverged with cuda_graph, and starts again on the plain path" in said
    first, second = numbers(out / "study").values()
    assert first == second
    assert paths_of(records(out / "study")[1]) == ("none", "cuda_graph")
    assert_mlflow_matches(out, "study")
