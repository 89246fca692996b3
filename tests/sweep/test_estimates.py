"""What a user is told of a study's speed before it trains."""

import itertools
import re
import time

import pytest
from helpers import LINEAR, command

import capsweep
from capsweep.cli import main
from capsweep.devices import usable
from capsweep.devices.timing import Extent
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.sweep import run_time
from capsweep.training.run import Run

SLOW = "has no bfloat16 of its own"
MIXED = ["train.precision=bfloat16", "resources.gpus_per_worker=0"]


def test_a_cpus_pace_leaves_out_the_time_that_other_programs_take(monkeypatch):
    """On clocks by which a step works for a millisecond, and then waits a second for the core."""
    monkeypatch.setattr(time, "thread_time", itertools.count(step=0.001).__next__)
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=1.001).__next__)
    monkeypatch.setattr("torch.set_num_threads", lambda threads: None)
    config = make_config({"data.name": "digits", "model.name": "cnn", "train.batch_size": 32})
    training, _ = run_time.image_seconds(config, Extent(1, 10, 1000, 100), Resources())
    assert training == pytest.approx(0.001 / 32)


@pytest.mark.slow
def test_a_dry_run_gives_each_rows_parameters_and_memory(study_file, out, capsys):
    rows = "variants: {small: {model.hidden: 10}, large: {model.hidden: 10000}}"
    shown = command(capsys, "run", study_file(LINEAR + rows), "--dry-run", "--out", out)
    assert re.search(r"a run +parameters +memory\n", shown)
    assert re.search(r"^small .* 780 +1 MB$", shown, re.MULTILINE)
    # Four copies of the weights take 12 MB, and a batch's hidden units 1.3 MB each time.
    assert re.search(r"^large .* 770,010 +1[3-9] MB$", shown, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("has_it", [False, True])
def test_a_dry_run_tells_of_slow_mixed_precision(study_file, out, capsys, monkeypatch, has_it):
    monkeypatch.setattr(usable, "has_bfloat16", lambda device: has_it)
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(study_file(LINEAR)), "--dry-run", "--out", str(out), *MIXED])
    assert capsys.readouterr().err.count(SLOW) == (not has_it)


@pytest.mark.slow
def test_slow_mixed_precision_is_told_once_before_the_first_epoch(
    study_file, out, capsys, monkeypatch
):
    said, train_epoch = [], Run.train_epoch

    def listening(run):
        said.append(capsys.readouterr().err.count(SLOW))
        train_epoch(run)

    monkeypatch.setattr(usable, "has_bfloat16", lambda device: False)
    monkeypatch.setattr(Run, "train_epoch", listening)
    for _ in range(2):  # the second time, nothing is left to train
        results = capsweep.run(study_file(LINEAR), out, overrides=MIXED, debug=True)
    assert results.table.n.all()
    assert said[0] == sum(said) == 1 and SLOW not in capsys.readouterr().err
