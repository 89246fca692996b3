"""What the service's commands do before, and without, any Ray."""

import json
import os
import shutil
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import ROOT, command, free_port, numbers
from pictures import two_classes, write
from service_lab import project

from capsweep.executors.ray import private
from capsweep.executors.state import state_folder
from capsweep.records.folder import StudyFolder
from capsweep.service import luggage, receipts
from capsweep.service.frozen import Frozen
from capsweep.service.job import Job
from capsweep.service.submission import Order, check, check_for_a_cluster
from capsweep.study import places
from capsweep.study.loading import load_study
from capsweep.sweep.presence import present_in


@pytest.fixture
def token(monkeypatch):
    """Ray keeps the first token that it reads, which a later test's Ray would refuse."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    yield
    private.TokenLoader.instance().reset_cache()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(project(tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def stored(tmp_path):
    """A finished study, as the job `past-r1` left it."""
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-4", tmp_path / "there" / "past")
    receipts.keep(Job("past-r1", "past", "done", str(folder)), None)
    return folder


def refusal(capsys, *arguments):
    return command(capsys, *arguments, status=2, stream="err")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["submit", "train.epoch=3"], "Did you mean train.epochs?"),
        (["submit", "resources.cpus_per_worker=9999"], "needs 9999 CPUs"),
        (["submit", "data.name=null", "data.path=pets"], "project/pets does not exist"),
        (["submit", "--partition", "gpu"], "--partition goes with --slurm"),
        (["submit", "--slurm", "--address", "auto"], "cannot go with --address"),
        (["submit", "--address", "ray://127.0.0.1:10001"], "has no Jobs API"),
        (["submit", "--address", "http://127.0.0.1:CLOSED"], "cannot reach a Ray cluster"),
        (["jobs", "--address", "127.0.0.1:CLOSED"], "Connection refused"),
        (["logs", "nothing"], "there is no job nothing"),
        (["stop", "../nothing"], "not a study's folder"),
        (["status"], "results is not a study's folder"),
    ],
)
def test_bad_input_is_refused_and_nothing_starts(arguments, said, capsys, here, token):
    arguments = [word.replace("CLOSED", str(free_port())) for word in arguments]
    assert said in refusal(capsys, *arguments)
    assert not (here / "results").exists() and not state_folder().exists()


@pytest.mark.parametrize(
    ("status", "said"), [(401, "agree on a token"), (403, "refuses your token"), (404, "Jobs API")]
)
def test_a_server_that_refuses_is_named(status, said, capsys, monkeypatch, token):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        assert said in refusal(capsys, "jobs", "--address", address)


def frozen(submission, into):
    submission.freeze(into)
    return Frozen.load(into)


@pytest.mark.slow
def test_a_frozen_study_has_its_code_and_no_other_file(here, tmp_path):
    for name in ("notes.txt", ".env", "other.py"):
        (here / name).write_text("# mine")
    submission = check(Order("study.yaml", ["seeds=3"], test=False))
    order = frozen(submission, tmp_path / "frozen")
    copies = tmp_path / "frozen" / order.first[0]
    assert {path.name for path in copies.iterdir() if path.is_file()} == {
        "study.yaml",
        "mine.py",
        "hidden.txt",
    }
    assert order.arguments(Path("F"))[3:] == ["--no-test", "--", f"F/{order.study}", "seeds=3"]

    digest = submission.digest
    assert check(Order("./study.yaml", ["seeds=0,1,2"], test=False)).digest == digest
    assert check(Order("study.yaml", ["seeds=3"])).digest != digest
    (here / "hidden.txt").write_text("6")
    assert check(Order("study.yaml", ["seeds=3"], test=False)).digest != digest
    assert (copies / "hidden.txt").read_text() == "5"


@pytest.mark.slow
def test_a_secret_that_a_module_mentions_is_neither_sent_nor_copied(here, tmp_path):
    (here / "token.txt").write_text("abc")
    (here / "mine.py").write_text((here / "mine.py").read_text() + "\nFILE = 'token.txt'\n")
    assert here / "token.txt" not in check_for_a_cluster(Order("study.yaml")).code
    frozen(check(Order("study.yaml")), tmp_path / "frozen")
    assert [file.is_symlink() for file in (tmp_path / "frozen").rglob("token.txt")] == [True]


def path_in_the_job(submission, into, monkeypatch):
    """`data.path`, as the frozen study has it."""
    order = frozen(submission, into)
    with monkeypatch.context() as patch:
        patch.setattr(places, "ORIGINALS", {})
        patch.setattr(places, "COPIES", {})
        patch.chdir(into / order.folder)
        order.lead_paths_home(into)
        study = load_study(into / order.study, order.words)
    return Path(study.variants[0].first_config().data.path).expanduser().resolve()


@pytest.mark.parametrize("spelling", ["../../pets", "ABSOLUTE", "~/pets", "data.path=../pets"])
def test_small_data_travels_and_large_data_stays(spelling, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    images = write(tmp_path / "pets", two_classes())
    (images / ".secret").touch()
    Path("studies").mkdir()
    Path("studies/pets.yaml").write_text(f"data.path: {spelling.replace('ABSOLUTE', str(images))}")
    order = Order("studies/pets.yaml", [spelling] if "=" in spelling else [])
    assert path_in_the_job(check(order), tmp_path / "near", monkeypatch) == images

    submission = check_for_a_cluster(order)
    assert str(submission.folder) == "~/capsweep-cluster/results/pets"
    copy = path_in_the_job(submission, tmp_path / "far", monkeypatch)
    assert copy.is_relative_to(tmp_path / "far")
    assert len(list(copy.rglob("*"))) == len(list(images.rglob("*"))) - 1

    monkeypatch.setattr(luggage, "MOST_BYTES", 100)
    submission = check_for_a_cluster(order)
    assert not submission.data
    assert path_in_the_job(submission, tmp_path / "large", monkeypatch) == images


def test_a_job_whose_ray_has_gone_is_not_listed_as_running(stored, capsys):
    receipts.keep(Job("cut-r1", "cut", "running", "/nowhere/cut", submitted=1), None)
    receipts.write("cut-r1", ".log", "Starting cut\n")
    receipts.write("damaged", ".json", "{")
    jobs = json.loads(command(capsys, "jobs", "--json"))
    assert [(job["study"], job["state"]) for job in jobs] == [("past", "done"), ("cut", "failed")]
    assert command(capsys, "logs", "cut-r1", "--follow") == "Starting cut\n"
    assert "Submit it again" in command(capsys, "status", "cut-r1")
    assert "has no results" in refusal(capsys, "fetch", "cut-r1")


def test_fetching_loses_nothing_that_was_made_here(stored, here, capsys):
    copy = here / "results" / "past"
    for _ in range(2):
        command(capsys, "fetch", "past-r1")
    assert numbers(copy) == numbers(stored) and list(copy.parent.glob("[!.]*")) == [copy]

    os.utime(copy / "state" / "fetched", (1, 1))  # whatever the resolution of the disk's clock
    (copy / "notes.txt").write_text("mine")
    assert "is now in" in command(capsys, "fetch", "past-r1", stream="err")
    assert [file.read_text() for file in copy.parent.glob("past.*/notes.txt")] == ["mine"]

    assert command(capsys, "fetch", "past-r1", "--out", stored.parent) == f"{stored}\n"
    assert "inside the study" in refusal(capsys, "fetch", "past-r1", "--out", stored)
    (here / "past").mkdir()
    (here / "past" / "thesis.tex").touch()
    assert "not a study's folder" in refusal(capsys, "fetch", "past-r1", "--out", ".")


def test_fetching_names_a_later_job_in_the_same_folder(stored, capsys):
    assert "came later" not in command(capsys, "fetch", "past-r1", stream="err")
    receipts.keep(Job("past-r2", "past", "done", str(stored), submitted=4e9), None)
    assert "past-r2 came later" in command(capsys, "fetch", "past-r1", stream="err")
    assert "came later" not in command(capsys, "fetch", "past-r2", stream="err")


def test_status_gives_the_host_the_start_and_the_time_left(stored, capsys):
    folder = StudyFolder(stored)
    new = StudyFolder(stored.with_name("new"))
    with folder.locked(), present_in(folder) as presence, new.locked(), present_in(new):
        presence.expect(lambda: 7200)
        said = command(capsys, "status", "past-r1")
        assert f"host {socket.gethostname()}" in said and "Time left: about 2.0 h" in said
        first, second = command(capsys, "status", "--out", stored.parent).splitlines()[2:]
        assert first.split()[:2] == ["new", "running"] and first.endswith("not known yet")
        assert second.split()[:2] == ["past", "running"] and second.endswith("about 2.0 h")

        presence.driver = replace(presence.driver, host="another")
        presence.write()
        assert "running on another" in refusal(capsys, "stop", stored)
    assert "Last started" in command(capsys, "status", stored)
    assert "is not running" in command(capsys, "stop", stored, stream="err")
