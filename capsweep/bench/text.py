"""The benchmark's metrics, laid out to be read."""

from collections.abc import Iterator
from typing import Any

from capsweep.formatting import TextTable, count, format_value


def as_text(metrics: dict[str, Any]) -> str:
    work = metrics["workload"]
    title = (
        f"Widths {format_value(work['widths'])} at batch {work['batch']} on "
        f"{work['size']}×{work['size']}×{work['channels']}\n"
        f"{metrics['device']}, {count(metrics['threads'], 'thread')}, torch {metrics['torch']}\n"
    )
    return "\n".join([title, *_sections(metrics)])


def _sections(metrics: dict[str, Any]) -> Iterator[str]:
    if steps := metrics.get("step_seconds"):
        rows = [[*_cells(n, t), _ratio(steps["literal"], t, "median")] for n, t in steps.items()]
        yield TextTable(["a training step", *_HEADER, "against literal"], rows).text()
        limit = metrics["arithmetic"]
        yield (
            f"The arithmetic alone: {limit['flops'] / 1e9:.1f} GFLOP at a matrix product's "
            f"{limit['flops_a_second'] / 1e9:,.0f} GFLOP/s is {1000 * limit['seconds']:,.2f} ms.\n"
        )
    if methods := metrics.get("routing_seconds"):
        rows = [
            [*_cells(n, t), _ratio(t, methods["uncertain"], "median")] for n, t in methods.items()
        ]
        yield TextTable(["routing", *_HEADER, "of uncertain"], rows).text()
    if targets := metrics.get("targets"):
        header = ["as a study gets it", "widths", "fast paths", "ms", "peak MB", "against literal"]
        rows = [_target(name, row) for name, row in targets.items()]
        yield TextTable([*header, "of its memory", "target"], rows, names=3).text()
    if ways := metrics.get("inference_seconds"):
        rows = [[name, f"{1000 * seconds:,.1f}"] for name, seconds in ways.items()]
        yield TextTable(["inference", "median ms"], rows).text()
    if sizes := metrics.get("scaling"):
        base, kinds = sizes["as above"], ("votes", "median", "peak_bytes")
        rows = [
            [name, *(_ratio(size, base, kind) for kind in kinds)] for name, size in sizes.items()
        ]
        yield TextTable(["scaling", "votes", "time", "memory"], rows[1:]).text()
    if changes := metrics.get("augmentation_seconds"):
        least = changes["shifts alone"]["median"]
        rows = [[*_cells(n, t), f"{t['median'] / least:.2f}×"] for n, t in changes.items()]
        yield TextTable(["augmentation", *_HEADER, "of the first"], rows).text()
    if packing := metrics.get("packing"):
        crowds, rate = packing["crowds"], "steps_a_second"
        rows = [
            [str(c["runs"]), str(c["threads"]), f"{c[rate]:,.1f}", _ratio(c, crowds[0], rate)]
            for c in crowds
        ]
        header = [
            f"runs at once, of {format_value(packing['widths'])}",
            "threads each",
            "steps/s",
            "gain",
        ]
        yield TextTable(header, rows).text()
    if cost := metrics.get("orchestration"):
        yield (
            f"In a search of {cost['runs']} runs, beside {cost['stored_runs']:,} stored runs, one "
            f"more adds {cost['seconds']:.3f} s of orchestration and "
            f"{cost['driver_cpu_seconds']:.3f} s of the driver's CPU.\nA command finds the stored "
            f"runs in {cost['later_lookup_seconds']:.2f} s, and the first command in "
            f"{cost['first_lookup_seconds']:.2f} s.\n"
        )
    if tables := metrics.get("table"):
        rows = [
            [t["from"], f"{t['runs']:,}", f"{t['seconds']:.2f}", _ratio(t, tables[0], "seconds")]
            for t in tables
        ]
        yield TextTable(["a table from", "runs", "seconds", "of the first"], rows).text()


_HEADER = ("median ms", "range", "peak MB")


def _cells(name: str, timing: dict[str, Any]) -> list[str]:
    median, fastest, slowest = (
        f"{1000 * timing[k]:,.1f}" for k in ("median", "fastest", "slowest")
    )
    peak = "-" if timing["peak_bytes"] is None else f"{timing['peak_bytes'] / 1e6:,.0f}"
    return [name, median, f"{fastest} to {slowest}", peak]


def _target(name: str, row: dict[str, Any]) -> list[str]:
    _, median, _, peak = _cells(name, row["step"]) if row["step"] else ["-"] * 4
    speedup = f"{row['speedup']:.1f}×" if row["speedup"] else "-"
    share = f"{row['memory_share']:.0%}" if row["memory_share"] else "-"
    verdict = {True: "met", False: "missed", None: "-"}[row["met"]]
    return [
        name,
        format_value(row["widths"]),
        row["fast_paths"],
        median,
        peak,
        speedup,
        share,
        verdict,
    ]


def _ratio(above: dict[str, Any], below: dict[str, Any], key: str) -> str:
    return f"{above[key] / below[key]:.1f}×" if above[key] and below[key] else "-"
