"""Ray's own cluster providers, made to refresh the head at every `ray up` and `ray submit`.

Ray copies `file_mounts` at `ray up` only, and `ray submit` sends just the script, so edited
code and studies would go stale without a word. A mount also takes everything that lies in it.
A provider is the one part of those commands that a cluster file can supply.
"""

import copy
import getpass
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from capsweep.executors.ray.private import (
    LOCAL_NODE_TYPE,
    LocalNodeProvider,
    record_head,
    with_envs,
)
from capsweep.executors.ray.runner import Runner, check_the_current_folder
from capsweep.executors.shipping.selection import INSTALLED_FROM, PACKAGE_FOLDERS
from capsweep.executors.shipping.transfer import FOLDER
from capsweep.study.dotted import flatten

_FOR_WORKERS = ("NCCL_", "TORCH_NCCL_", "GLOO_")  # others, such as AWS_, could mislead Ray itself
_WORKER_TYPE = "worker"


class Refreshing:
    """What is added to each of Ray's providers, on the user's machine."""

    on_the_head: dict[str, str]  # names the provider that the autoscaler uses
    provider_config: dict[str, Any]

    def get_command_runner(self, *arguments: Any, **options: Any) -> Runner:
        runner = super().get_command_runner(*arguments, **options)  # type: ignore[misc]
        return Runner(runner, self.provider_config)

    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = copy.deepcopy(super().prepare_for_head_node(cluster_config))  # type: ignore[misc]
        del config["provider"]["module"]
        config["provider"] |= self.on_the_head
        config["setup_commands"] = []  # they are in the workers' own list, and would run twice
        return config


class Machines(Refreshing, LocalNodeProvider):
    """Ray's `local` provider: machines that already run, reached over SSH."""

    on_the_head = {"type": "external", "module": f"{__name__}.MachinesOnTheHead"}

    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = completed(cluster_config)
        head = config["provider"]["head_ip"]
        workers = config["provider"]["worker_ips"]
        for host in workers:
            if host == head or workers.count(host) > 1:
                raise click.ClickException(
                    f"{host} is listed twice in head_ip and worker_ips. List each machine once; "
                    "the head trains too"
                )
        # The autoscaler counts the head towards its type's minimum, so workers get their own.
        types = config["available_node_types"]
        for name, count in ((LOCAL_NODE_TYPE, 0), (_WORKER_TYPE, len(workers))):
            counts = {"min_workers": count, "max_workers": count}
            types[name] = types[LOCAL_NODE_TYPE] | counts
        config["max_workers"] = len(workers)
        _export(config, "head_start_ray_commands", {"RAY_HEAD_IP": head})
        config["auth"].setdefault("ssh_user", getpass.getuser())
        return config


class MachinesOnTheHead(LocalNodeProvider):
    """Ray's `local` provider, with which autoscaler v2 can bring back a worker that has gone."""

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._just_terminated: set[str] = set()
        record_head(self)  # without a head, the autoscaler starts nothing

    def terminate_node(self, node_id: str) -> None:
        self._just_terminated.add(node_id)
        super().terminate_node(node_id)

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        """A machine comes back under the same name, so the autoscaler must first see it gone."""
        nodes = super().non_terminated_nodes(tag_filters)
        hidden = self._just_terminated.copy()
        self._just_terminated -= hidden
        return [node for node in nodes if node not in hidden]


def completed(cluster_config: dict[str, Any]) -> dict[str, Any]:
    """A checked copy. Without a `python_folder`, the nodes use this very Python."""
    config = copy.deepcopy(cluster_config)
    blank = left_blank(config)
    if blank:
        raise click.ClickException(f"fill in the values marked FILL_IN: {', '.join(blank)}")
    check_the_current_folder()
    provider = config["provider"]
    provider.setdefault("python_folder", shlex.quote(str(Path(sys.executable).parent)))
    provider["rsync_options"] = {key: config.get(key) for key in ("rsync_exclude", "rsync_filter")}
    config["file_mounts"] = _without_the_whole_checkout(config["file_mounts"])
    provider["mounted"] = _mounted_in_place(config["file_mounts"])
    given = provider.get("environment", {})
    for_workers = {name: given[name] for name in given if name.startswith(_FOR_WORKERS)}
    for commands in ("head_start_ray_commands", "worker_start_ray_commands"):
        _export(config, commands, for_workers)  # Ray passes its own variables on to them
    return config


def _without_the_whole_checkout(mounts: dict[str, str]) -> dict[str, str]:
    """Ray would read all of it, and copy the head's results to every worker."""
    narrowed = {}
    for target, source in mounts.items():
        if target.rstrip("/") == FOLDER and Path(source).resolve() == Path.cwd():
            for name in (*PACKAGE_FOLDERS, *INSTALLED_FROM):
                narrowed[f"{FOLDER}/{name}"] = name
        else:
            narrowed[target] = source
    return narrowed


def _mounted_in_place(mounts: dict[str, str]) -> list[str]:
    """The paths in the cluster's folder that Ray itself overwrites."""
    inside = [target for target in mounts if target.startswith(f"{FOLDER}/")]
    return [target.removeprefix(f"{FOLDER}/").rstrip("/") for target in inside]


def left_blank(config: dict[str, Any]) -> list[str]:
    return [key for key, value in flatten(config).items() if "FILL_IN" in str(value)]


def _export(config: dict[str, Any], commands: str, variables: dict[str, Any]) -> None:
    quoted = {name: shlex.quote(str(value)) for name, value in variables.items()}
    config[commands] = with_envs(config[commands], quoted)
