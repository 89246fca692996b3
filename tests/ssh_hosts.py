"""Machines for Ray's launcher to log in to. They exist only in an `isolated` test's namespaces."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

from helpers import BIN, ROOT, is_listening, wait_for
from ray.autoscaler._private.command_runner import HASH_MAX_LENGTH

SSHD = "/usr/sbin/sshd"
PROGRAMS = (SSHD, "ssh", "rsync")
LAPTOP = "10.78.0.1"
_BASHRC = "export RAY_USAGE_STATS_REPORT_URL= RAY_worker_niceness=0\n"

# A host with its own network, processes, home and Ray folder. The first interface is a decoy.
_HOST = """
until ip link show lan >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up
ip link add decoy type bridge; ip addr add 10.79.0.1/24 dev decoy; ip link set decoy up
ip addr add $ADDRESS/24 dev lan; ip link set lan up
mount --bind "$OWN_HOME" "$SHARED_HOME"; mount -t tmpfs none /tmp/ray
"$@" -D; exit
"""


class Laptop:
    """A copy of the checkout, and a user with a new home, in this test's view of /etc/passwd."""

    def __init__(self, folder, cluster_file):
        self.folder, self.cluster_file = folder, f"cluster/{cluster_file}"
        self.home, self.checkout = folder / "home", folder / "laptop"
        for name in ("capsweep", "cluster", "search_spaces"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, self.checkout / name, ignore=ignored)
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, self.checkout)
        (self.checkout / ".venv").mkdir()
        (self.checkout / ".venv" / "unreadable").symlink_to("nowhere")  # hashing this would fail

        self.key = self.home / ".ssh" / "id_ed25519"
        self.key.parent.mkdir(parents=True)
        for key in (self.key, folder / "host_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        shutil.copy(self.key.with_suffix(".pub"), self.key.with_name("authorized_keys"))
        (self.home / ".bashrc").write_text(_BASHRC)
        users = Path("/etc/passwd").read_text()
        users = re.sub(r"(?m)^root:.*$", f"root:*:0:0:root:{self.home}:/bin/bash", users)
        (folder / "passwd").write_text(users)
        run("mount", "--bind", folder / "passwd", "/etc/passwd")
        run("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
        Path("/run/sshd").mkdir()
        # Ray keeps SSH connections open in one folder for each user; other tests' are hidden.
        sockets = Path(f"/tmp/ray_ssh_{hashlib.sha256(b'root').hexdigest()[:HASH_MAX_LENGTH]}")
        sockets.mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "none", sockets)

    def ray(self, command, *arguments, status=0):
        done = subprocess.run(
            [BIN / "ray", command, self.cluster_file, *arguments],
            cwd=self.checkout,
            env=os.environ | {"HOME": str(self.home), "TMPDIR": str(self.folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def serve_on_loopback(self):
        run(*self._sshd("127.0.0.1"))
        wait_for(lambda: is_listening(22))

    def start_hosts(self, *addresses):
        """Returns each host's home, as seen from here."""
        run(*["ip", "link", "add", "lan", "type", "bridge"])
        run(*f"ip addr add {LAPTOP}/24 dev lan".split())
        run(*["ip", "link", "set", "lan", "up"])
        return [self._start_host(address) for address in addresses]

    def _start_host(self, address):
        home = shutil.copytree(self.home, self.folder / address)
        variables = {"ADDRESS": address, "OWN_HOME": str(home), "SHARED_HOME": str(self.home)}
        namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        host = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-ec", _HOST, "host", *self._sshd(address)],
            env=os.environ | variables,
            cwd="/",
        )
        here = Path("/proc/self/ns/net").readlink()
        wait_for(lambda: Path(f"/proc/{host.pid}/ns/net").readlink() != here)
        link = f"ip link add to{host.pid} master lan up type veth peer name lan netns {host.pid}"
        run(*link.split())
        return home

    def _sshd(self, address):
        options = [f"ListenAddress={address}", "StrictModes=no", "PasswordAuthentication=no"]
        return [SSHD, "-f/dev/null", "-h", self.folder / "host_key", *(f"-o{o}" for o in options)]


def run(*command):
    subprocess.run(command, check=True)
