"""Ray's own cluster providers, with `ray submit` made to bring the code up to date.

Ray copies `file_mounts` at `ray up` only, and `ray submit` sends just the script, so edited
code and studies would go stale without a word. A provider is the one part of `ray submit`
that a cluster file can supply. These run on the user's machine; the head gets the plain ones.
"""

import copy
import getpass
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import click
from ray.autoscaler._private.local.config import LOCAL_CLUSTER_NODE_TYPE
from ray.autoscaler._private.local.node_provider import LocalNodeProvider

from capsweep.study.schema import flatten

FOLDER = "~/capsweep-cluster"  # on every node; `ray submit` makes it match the checkout
_ENVIRONMENT_FILE = f"{FOLDER}/.cluster-env"
_KEPT_ON_THE_CLUSTER = ("/results", "/.venv", "/.cluster-env", "__pycache__")
_SUBMIT = re.compile(r"\bpython ~/[\w.-]+\.py\b")


class _Runner:
    """Ray's command runner, in the cluster's Python environment and folder."""

    def __init__(self, runner: Any, provider: dict[str, Any]) -> None:
        self._runner, self._provider = runner, provider
        self._path = f"export PATH={provider['python_folder']}:$PATH"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def run(self, cmd: str | None = None, *arguments: Any, **options: Any) -> Any:
        if cmd:  # a submitted script may be inside tmux's quotes, so it reads a file
            cmd = _SUBMIT.sub(lambda found: f". {_ENVIRONMENT_FILE} && {found[0]}", cmd)
            cmd = f"{self._path}; cd {FOLDER} 2>/dev/null; {cmd}"
        return self._runner.run(cmd, *arguments, **options)

    def run_rsync_up(self, source: str, target: str, options: Any = None) -> None:
        if _SUBMIT.fullmatch(f"python {target}"):
            self._refresh(options)
        self._runner.run_rsync_up(source, target, options=options)

    def _refresh(self, options: Any) -> None:
        """Ray's rsync never deletes, so a whole copy is sent beside the folder and mirrored in."""
        _check_the_current_folder()
        staged = f"{FOLDER}.incoming"
        variables = {"RAY_ADDRESS": "auto"} | self._provider.get("environment", {})
        if study := os.environ.get("CAPSWEEP_STUDY"):
            variables["CAPSWEEP_STUDY"] = study
        lines = [
            self._path,
            f"export PYTHONPATH={FOLDER}",
            *(f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()),
            f"cd {FOLDER}",
        ]
        kept = " ".join(f"--exclude={pattern}" for pattern in _KEPT_ON_THE_CLUSTER)
        self._runner.run(f"rm -rf {staged}")
        self._runner.run_rsync_up("./", f"{staged}/", options=options)
        self._runner.run(
            f"rsync -a --checksum --delete {kept} {staged}/ {FOLDER}/ && rm -rf {staged} && "
            f"find {FOLDER} -name .venv -prune -o -name '*.pyc' -exec rm -f {{}} + && "
            f"printf '%s\\n' {shlex.join(lines)} > {_ENVIRONMENT_FILE}"
        )


class Refreshing:
    """What is added to each of Ray's providers."""

    plain_type: str
    provider_config: dict[str, Any]

    def get_command_runner(self, *arguments: Any, **options: Any) -> _Runner:
        runner = super().get_command_runner(*arguments, **options)  # type: ignore[misc]
        return _Runner(runner, self.provider_config)

    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = copy.deepcopy(super().prepare_for_head_node(cluster_config))  # type: ignore[misc]
        config["provider"]["type"] = self.plain_type
        del config["provider"]["module"]
        return config


class Machines(Refreshing, LocalNodeProvider):  # type: ignore[misc]
    """Ray's `local` provider: machines that already run, reached over SSH."""

    plain_type = "local"

    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = completed(cluster_config)
        workers = config["max_workers"] = len(config["provider"]["worker_ips"])
        node_type = config["available_node_types"][LOCAL_CLUSTER_NODE_TYPE]
        node_type["min_workers"] = node_type["max_workers"] = workers
        config["auth"].setdefault("ssh_user", getpass.getuser())
        return config


def completed(cluster_config: dict[str, Any]) -> dict[str, Any]:
    """A checked copy. Without a `python_folder`, the nodes use this very Python."""
    config = copy.deepcopy(cluster_config)
    if blank := [key for key, value in flatten(config).items() if "FILL_IN" in str(value)]:
        raise click.ClickException(f"fill in the values marked FILL_IN: {', '.join(blank)}")
    _check_the_current_folder()
    config["provider"].setdefault("python_folder", shlex.quote(str(Path(sys.executable).parent)))
    return config


def _check_the_current_folder() -> None:
    if not Path("capsweep/run.py").is_file():
        raise click.ClickException(
            "run this from the top of the capsweep checkout, which is what gets sent to the cluster"
        )
