"""What the queue of jobs tells an executor."""

from dataclasses import replace

import pytest
from helpers import CAPSULES, LINEAR, records

import capsweep
from capsweep.devices import fast_paths
from capsweep.executors import inline
from capsweep.executors.worker import Worker


@pytest.fixture
def with_queue(study_file, out, monkeypatch):
    """Runs a study, whose queue and data go to a function in place of the workers."""

    def run(text, function):
        monkeypatch.setattr(inline, "run_inline", function)
        capsweep.run(study_file(text), out, debug=True)

    return run


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_the_count_of_waiting_tasks_is_what_could_start(with_queue):
    waves = []

    def in_waves(queue, data):
        while waiting := queue.waiting():
            started = []
            while queue.has_work():
                started.append(queue.start(queue.resources))
                assert queue.waiting() == waiting - len(started)
            waves.append(waiting)
            for task, job in started:
                worker = Worker(job, data[job.config.data.split_key])
                while queue.report(task, worker.step()):
                    pass

    space = "{train.lr: {low: 0.001, high: 0.1}}"
    search = f"{{sampler: tpe, trials: 5, finalists: 2, pruner: none, space: {space}}}"
    variants = f"variants:\n  searched: {{search: {search}}}\n  fixed: {{seeds: 2}}"
    with_queue(f"{LINEAR}{variants}".replace("epochs: 4", "epochs: 1"), in_waves)
    assert waves == [5 + 2, 2 * 2, 3]


def test_the_widest_config_of_each_searched_model_is_a_candidate_for_packing(with_queue):
    found = []
    space = "{model.name: [em, uncertain, vb], model.widths.1: [2, 8, 4]}"
    with_queue(
        f"{CAPSULES}search: {{space: {space}}}".replace("name: uncertain, ", ""),
        lambda queue, _: found.extend(config.model for config, _ in queue.candidates()),
    )
    widest = {model["name"] for model in found if model["widths"][1] == 8}
    assert widest == {"em", "uncertain", "vb"}


@pytest.mark.slow
def test_a_path_that_is_left_out_is_said_once_and_recorded(study_file, out, monkeypatch, capsys):
    settle, line = fast_paths.settle, "triton is left out on this card: it crashed"

    def settled(*arguments):
        return replace(settle(*arguments), lines=[line], environment={"fast_paths": "tf32"})

    monkeypatch.setattr(fast_paths, "settle", settled)
    results = capsweep.run(study_file(LINEAR), out, debug=True)
    assert capsys.readouterr().err.count(line) == 1
    assert [run.environment["fast_paths"] for run in records(results.folder)] == ["tf32"] * 3
