"""`ray up`, `submit`, `rsync-down` and `down`, against a real sshd on loopback."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import BIN, CAPSULES, ROOT, is_listening, mlflow_runs, records, wait_for

from capsweep.records import store

SSHD = "/usr/sbin/sshd"


def start_sshd(folder):
    """Gives the user a new home, in this test's own view of /etc/passwd."""
    home = folder / "home"
    (home / ".ssh").mkdir(parents=True)
    for key in (home / ".ssh" / "id_ed25519", folder / "host_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    shutil.copy(home / ".ssh" / "id_ed25519.pub", home / ".ssh" / "authorized_keys")
    (home / ".bashrc").touch()
    users = re.sub(
        r"(?m)^root:.*$", f"root:*:0:0:root:{home}:/bin/bash", Path("/etc/passwd").read_text()
    )
    (folder / "passwd").write_text(users)
    subprocess.run(["mount", "--bind", folder / "passwd", "/etc/passwd"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run"], check=True)
    Path("/run/sshd").mkdir()
    options = ["ListenAddress=127.0.0.1", "StrictModes=no", "PasswordAuthentication=no"]
    subprocess.run(
        [SSHD, "-f", "/dev/null", "-h", folder / "host_key", *(f"-o{o}" for o in options)],
        check=True,
    )
    wait_for(lambda: is_listening(22))
    return home


@pytest.mark.isolated(SSHD, "ssh", "rsync")
def test_submit_runs_the_code_as_it_is_now_and_the_results_come_home(tmp_path):
    home, laptop = start_sshd(tmp_path), tmp_path / "laptop"
    for name in ("capsweep", "cluster", "search_spaces"):
        shutil.copytree(ROOT / name, laptop / name, ignore=shutil.ignore_patterns("__pycache__"))

    def ray(command, *arguments, status=0):
        done = subprocess.run(
            [BIN / "ray", command, "cluster/loopback.yaml", *arguments],
            cwd=laptop,
            env=os.environ | {"HOME": str(home), "TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    (laptop / "gone.yaml").write_text(CAPSULES)
    ray("up", "-y")
    (laptop / "gone.yaml").unlink()
    (laptop / "search_spaces" / "quickstart.yaml").write_text(CAPSULES + "seeds: 2")
    worker = laptop / "capsweep" / "training" / "worker.py"
    worker.write_text(worker.read_text().replace('"threads":', '"edited": "yes", "threads":'))

    assert "test_error" in ray("submit", "capsweep/run.py")
    assert "gone.yaml is neither a file" in ray("submit", "capsweep/run.py", "gone.yaml", status=1)
    assert "quickstart: finished" in ray("exec", "capsweep status results/quickstart")
    ray("rsync-down", "~/capsweep-cluster/results/", "results-cluster/")
    ray("down", "-y")
    assert not is_listening(6379)

    shutil.rmtree(home / "capsweep-cluster")
    fetched = laptop / "results-cluster"
    assert [run.environment["edited"] for run in records(fetched / "quickstart")] == ["yes"] * 2
    store.relocate_artifacts(fetched)  # as `capsweep ui` does
    client, _, children = mlflow_runs(fetched, "quickstart")
    assert len(client.list_artifacts(children[0].info.run_id)) == 2
