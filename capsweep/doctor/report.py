"""The doctor's whole report, as JSON holds it and as text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsweep.doctor import forking
from capsweep.doctor.checks import check, check_data, disk, line
from capsweep.errors import InputError
from capsweep.executors.machine import cluster_address
from capsweep.formatting import count


def run_checks(address: str | None) -> dict[str, Any]:
    """The report of this machine, or of a cluster. Its `ok` says whether a study would run.

    The data and the results are checked here alone, since only the driver touches them.
    """
    nodes: list[dict[str, Any]] = []
    checks: list[dict[str, Any]] = []
    try:  # the imports too, so that a broken torch or Ray is reported
        cluster = cluster_address(address)
        if cluster:
            from capsweep.doctor.cluster import examine_cluster

            nodes, checks = examine_cluster(cluster)
        else:
            may_fork = forking.is_safe()

            from capsweep.doctor.node import examine

            nodes = [examine(may_fork=may_fork)]
    except InputError as error:
        checks.append(line("cluster", "failed", str(error)))
    except (ImportError, OSError) as error:  # the latter from torch's shared libraries
        checks.append(line("libraries", "failed", f"{error}; pip install capsweep's folder"))
    checks.append(check("data", check_data))
    checks.append(check("results", lambda: disk(Path("results"), "use --out DIR")))
    return {"ok": not _failures(nodes, checks), "nodes": nodes, "checks": checks}


def format_report(report: dict[str, Any]) -> str:
    lines: list[str] = []
    for node in report["nodes"]:
        lines += _node(node)
    lines += ["For the whole study", *_checks(report["checks"]), ""]
    failed = ", ".join(_failures(report["nodes"], report["checks"]))
    lines.append(f"A study would not run. Fix: {failed}." if failed else "A study would run.")
    return "\n".join(lines) + "\n"


def _failures(nodes: list[dict[str, Any]], checks: list[dict[str, Any]]) -> list[str]:
    """The names of the checks that failed anywhere, each once."""
    every = []
    for node in nodes:
        every += node["checks"]
    every += checks
    names = []
    for result in every:
        if result["status"] == "failed" and result["name"] not in names:
            names.append(result["name"])
    return names


def _node(node: dict[str, Any]) -> Iterator[str]:
    name = node["name"] + (f" ({node['address']})" if "address" in node else "")
    memory = f"{node['memory_bytes'] / 2**30:.0f} GiB"
    yield f"{name}: {node['system']}, {count(node['cpus'], 'CPU')}, {memory}"
    for index, card in enumerate(node["gpus"]):
        yield f"GPU {index}: {card['name']}, {card['memory_bytes'] / 2**30:.0f} GiB"
    yield ", ".join(f"{library} {version}" for library, version in node["versions"].items())
    yield from _checks(node["checks"])
    if not node.get("takes_runs", True):
        yield "It takes no runs, since Ray counts no CPU there."
    elif node["gpus"]:
        paths = " + ".join(node["fast_paths"]) or "no fast path"
        yield f"It trains on its {node['trains_on']}, with {paths}."
    else:
        yield "It trains on the CPU."
    yield ""


def _checks(checks: list[dict[str, Any]]) -> Iterator[str]:
    width = max(len(one["name"]) for one in checks)
    for one in checks:
        yield f"  {one['name']:{width}}  {one['status']:7} {one['seconds']:5.1f} s  {one['detail']}"
