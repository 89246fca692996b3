"""The doctor's whole report, as JSON holds it and as text."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from capsweep.doctor.checks import check, data, disk, line
from capsweep.errors import InputError
from capsweep.executors.machine import cluster_address
from capsweep.formatting import count


def diagnose(address: str | None, say: Callable[[str], None]) -> dict[str, Any]:
    """`ok` says whether a study would run. The driver alone reads data and writes results."""
    nodes, checks = list[dict[str, Any]](), list[dict[str, Any]]()
    try:
        if joined := cluster_address(address):
            from capsweep.doctor.cluster import examine_cluster

            nodes, checks = examine_cluster(joined, say)
        else:
            from capsweep.doctor.node import examine

            nodes = [examine(say=say)]
    except InputError as error:
        checks.append(line("cluster", "failed", str(error)))
    except (ImportError, OSError) as error:  # the latter from torch's shared libraries
        checks.append(line("libraries", "failed", f"{error}; pip install capsweep's folder"))
    checks.append(check("data", data))
    checks.append(check("results", lambda: disk(Path("results"), "use --out DIR")))
    return {"ok": not _failures(nodes, checks), "nodes": nodes, "checks": checks}


def as_text(report: dict[str, Any]) -> str:
    lines = [text for node in report["nodes"] for text in _node(node)]
    lines += ["For the whole study", *_checks(report["checks"]), ""]
    failed = ", ".join(dict.fromkeys(_failures(report["nodes"], report["checks"])))
    lines.append(f"A study would not run. Fix: {failed}." if failed else "A study would run.")
    return "\n".join(lines) + "\n"


def _failures(nodes: list[dict[str, Any]], checks: list[dict[str, Any]]) -> list[str]:
    every = [*(one for node in nodes for one in node["checks"]), *checks]
    return [one["name"] for one in every if one["status"] == "failed"]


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
