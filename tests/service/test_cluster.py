"""Submitting to a cluster that is running. It is a real Ray on loopback, with a token."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest
from helpers import (
    BIN,
    assert_mlflow_matches,
    cli,
    command,
    environment,
    numbers,
    records,
    wait_for,
)
from pictures import two_classes, write
from service_lab import follow, project, states, submit, wait_for_an_epoch

from capsweep.environment import environment as variables
from capsweep.executors.ray.head import local_head
from capsweep.executors.ray.jobs_api import JobsApi
from capsweep.service import receipts


@contextmanager
def cluster(**more):
    """Its `PATH` does not lead to its Python, as when `ray start` is typed with its folder."""
    path = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != str(BIN)]
    with (
        variables({"PATH": os.pathsep.join(path), **more}),
        local_head() as head,
        variables({"RAY_AUTH_TOKEN": head.token}),
    ):
        yield head


@pytest.mark.long
@pytest.mark.isolated
def test_a_study_travels_with_its_modules_and_images_and_comes_back(tmp_path, monkeypatch, capsys):
    here = project(tmp_path / "project")
    images = write(tmp_path / "elsewhere" / "pets", two_classes())
    (here / "study.yaml").write_text(
        f"name: pets\ndata: {{path: {images}, size: 8}}\nmodel: mine:build\nseeds: 1\n"
        "train: {epochs: 2}\nresources: {gpus_per_worker: 0}\n"
    )
    monkeypatch.chdir(tmp_path)
    with cluster() as head:
        wrong = environment(RAY_AUTH_TOKEN="0" * 64)
        refused = cli("submit", "--address", head.url, status=2, env=wrong).stderr
        assert "refuses your token" in refused
        assert states("--address", head.url.removeprefix("http://")) == {}
        assert cli("jobs", "--address", f"127.0.0.1:{head.ports[0]}").stderr.startswith("There are")

        id = submit("--address", head.url, cwd=here)
        shutil.rmtree(here)
        shutil.rmtree(images)
        assert "Results are in" in follow(id)
        assert states() == {id: "done"}
        assert "pets: finished" in cli("status", id).stdout
        assert cli("fetch", id).stdout == "results/pets\n"
        receipt = receipts.find(id)
        receipts.keep(replace(receipt.job, id="forgotten"), receipt.address)  # as by a restart
        assert cli("fetch", "forgotten", "--out", "again").stdout == "again/pets\n"
        assert "lost its log" in cli("logs", "forgotten", status=2).stderr
        receipts.file_of("forgotten", ".json").unlink()
        api = JobsApi(head.url, head.token)
        wait_for(lambda: all(job.has_ended for job in api.jobs()))
        assert states("--address", head.url) == {id: "done"}
    assert [run.status for run in records(tmp_path / "results" / "pets")] == ["done"]
    assert "pets" in command(capsys, "table", "results/pets")
    assert states() == {id: "done"}


@pytest.mark.long
@pytest.mark.isolated
def test_a_study_of_four_workers_takes_turns_with_one_of_many_runs(tmp_path, out, monkeypatch):
    monkeypatch.chdir(project(tmp_path / "project"))
    slow = tmp_path / "slow"
    slow.touch()
    singles = [
        f"model.slowed_by={slow}",
        "train.epochs=250",
        "seeds=2",
        "resources.cpus_per_worker=2",
    ]
    with cluster(RAY_OVERRIDE_RESOURCES='{"CPU": 4}') as head:
        there = ["--address", head.url, "--out", out]
        many = submit("name=many", *singles, *there)
        wait_for_an_epoch(out / "many")
        four = submit("name=four", "resources.workers=4", "seeds=1", *there)
        assert "Results are in" in follow(four)
        assert states() == {many: "running", four: "done"}
        slow.unlink()
        log = follow(many)
        assert states() == {many: "done", four: "done"}
    assert "waits for its turn" in log and "lost its worker" not in log
    for _, history, _ in numbers(out / "many").values():
        assert [line["epoch"] for line in history] == list(range(1, 251))
    assert_mlflow_matches(out, "many")
    assert_mlflow_matches(out, "four")
