"""Disks whose locks reach one node only. No such disk is mounted: the mount table is made up."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient

from capsweep import InputError
from capsweep.locks import files
from capsweep.locks.mounts import reach_of_locks
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store

ON_ANOTHER_NODE = """
import sys, types, psutil
from pathlib import Path
from capsweep.locks import files
out = Path(sys.argv[1])
mount = types.SimpleNamespace(mountpoint=out, fstype="lustre", opts="rw,localflock")
psutil.disk_partitions = lambda all: [mount]
"""
HOLDER = """
files.LEASE_SECONDS = 1.0
with files.file_lock(out / ".study.lock"):
    print("held", flush=True)
    sys.stdin.read()
"""
# Without the system's locks, as it seems to a process on another node.
COUNTER = """
from contextlib import closing
from capsweep.locks import databases
path = out / "count.db"
for _ in range(40):
    with closing(databases.connect(path, f"{path.as_uri()}?nolock=1")) as database, database:
        (number,) = database.execute("SELECT number FROM counter").fetchone()
        database.execute("UPDATE counter SET number = ?", [number + 1])
"""


def mount(monkeypatch, *mounts):
    table = [SimpleNamespace(mountpoint=at, fstype=kind, opts=opts) for at, kind, opts in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)


def other_node(program, out):
    command = [sys.executable, "-c", ON_ANOTHER_NODE + program, out]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("kind", "options", "reach"),
    [
        ("ext4", "rw", "all nodes"),
        ("nfs4", "rw,vers=4.2,local_lock=none", "all nodes"),
        ("nfs", "rw,vers=3,nolock,local_lock=all", "this node"),
        ("nfs", "rw,vers=3,local_lock=posix", "this node"),
        ("lustre", "rw,flock,lazystatfs", "all nodes"),
        ("lustre", "rw,localflock,lazystatfs", "this node"),
        ("lustre", "rw,noflock", "none"),
        ("lustre", "rw", "none"),
    ],
)
def test_a_mounts_options_say_how_far_its_locks_reach(monkeypatch, kind, options, reach):
    mount(monkeypatch, ("/", "ext4", "rw"), ("/disk", "autofs", "rw"), ("/disk", kind, options))
    assert reach_of_locks(Path("/disk/me/results/mlflow.db")) == reach
    assert reach_of_locks(Path("/disk2/results")) == "all nodes"


@pytest.mark.slow
def test_a_lease_keeps_a_second_driver_out_and_is_taken_from_a_dead_one(monkeypatch, tmp_path):
    mount(monkeypatch, (tmp_path, "lustre", "rw,localflock"))
    folder = StudyFolder(tmp_path / "study")
    assert not folder.is_running()
    with other_node(HOLDER, tmp_path) as holder:
        assert holder.stdout.readline() == "held\n"
        assert folder.is_running()
        monkeypatch.setattr(files, "LEASE_SECONDS", 1.0)
        with pytest.raises(TimeoutError):
            files.lease(tmp_path / ".study.lock", timeout=0).acquire()
        holder.send_signal(signal.SIGKILL)
    with folder.locked():
        pass
    assert not folder.is_running()


@pytest.mark.slow
def test_nodes_that_cannot_see_each_others_locks_lose_no_write(tmp_path):
    with closing(sqlite3.connect(tmp_path / "count.db")) as database, database:
        database.execute("CREATE TABLE counter AS SELECT 0 AS number")
    for counter in [other_node(COUNTER, tmp_path) for _ in range(3)]:
        counter.communicate()
        assert counter.returncode == 0
    with closing(sqlite3.connect(tmp_path / "count.db")) as database:
        assert database.execute("SELECT number FROM counter").fetchall() == [(120,)]


@pytest.mark.slow
def test_mlflow_holds_the_lease_while_it_writes_and_only_then(monkeypatch, tmp_path):
    from sqlalchemy import Engine, event

    mount(monkeypatch, (tmp_path, "nfs", "rw,nolock"))
    lease = tmp_path / ".mlflow.db.lease"
    store.create_embedded(tmp_path)
    client = MlflowClient(store.embedded_uri(tmp_path))
    held = []

    def note(*_):
        held.append(lease.exists())

    event.listen(Engine, "before_cursor_execute", note)
    try:
        run = client.create_run(client.create_experiment("study")).info.run_id
        client.log_metric(run, "loss", 0.5)
        assert client.get_run(run).data.metrics == {"loss": 0.5}
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert set(held) == {True}
    assert not list(tmp_path.glob("*.lease"))
    assert not store.is_damaged(tmp_path)


def test_the_store_uses_no_write_ahead_log_which_needs_one_host(empty_database):
    with closing(sqlite3.connect(empty_database)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_disk_without_locks_is_named_with_the_way_out(monkeypatch, tmp_path):
    mount(monkeypatch, (tmp_path, "lustre", "rw,noflock"))
    with pytest.raises(InputError, match=r"mounted without any .* Set MLFLOW_TRACKING_URI"):
        store.create_embedded(tmp_path)
