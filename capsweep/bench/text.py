"""The benchmark's metrics, laid out to be read."""

from collections.abc import Callable
from typing import Any

from capsweep.formatting import TextTable, count, format_value

_HEADER = ("median ms", "range", "peak MB")


def format_benchmarks(metrics: dict[str, Any]) -> str:
    work = metrics["workload"]
    measured = [key for key in _SECTIONS if metrics.get(key)]
    threads = count(metrics["threads"], "thread")
    title = f"{metrics['device']}, {threads}, torch {metrics['torch']}\n"
    if measured != ["features"]:  # those name their own inputs
        title = (
            f"Widths {format_value(work['widths'])} at batch {work['batch']} on "
            f"{work['size']}×{work['size']}×{work['channels']}\n{title}"
        )
    sections = [_SECTIONS[key](metrics[key]) for key in measured]
    return "\n".join([title, *sections])


def _steps(timings: dict[str, Any]) -> str:
    rows = []
    for name, timing in timings.items():
        rows.append([*_cells(name, timing), _ratio(timings["literal"], timing, "median")])
    return TextTable(["a training step", *_HEADER, "against literal"], rows).text()


def _arithmetic(limit: dict[str, Any]) -> str:
    return (
        f"The arithmetic alone: {limit['flops'] / 1e9:.1f} GFLOP at a matrix product's "
        f"{limit['flops_a_second'] / 1e9:,.0f} GFLOP/s is {1000 * limit['seconds']:,.2f} ms.\n"
    )


def _routing(timings: dict[str, Any]) -> str:
    rows = []
    for name, timing in timings.items():
        rows.append([*_cells(name, timing), _ratio(timing, timings["uncertain"], "median")])
    return TextTable(["routing", *_HEADER, "of uncertain"], rows).text()


def _targets(targets: dict[str, Any]) -> str:
    header = ["as a study gets it", "widths", "fast paths", "ms", "peak MB", "against literal"]
    rows = [_target(name, row) for name, row in targets.items()]
    return TextTable([*header, "of its memory", "target"], rows, names=3).text()


def _inference(ways: dict[str, float]) -> str:
    rows = [[name, _milliseconds(seconds)] for name, seconds in ways.items()]
    return TextTable(["inference", "median ms"], rows).text()


def _scaling(sizes: dict[str, Any]) -> str:
    base = sizes["as above"]
    rows = []
    for name, size in sizes.items():
        if size is not base:
            ratios = [_ratio(size, base, key) for key in ("votes", "median", "peak_bytes")]
            rows.append([name, *ratios])
    return TextTable(["scaling", "votes", "time", "memory"], rows).text()


def _augmentation(timings: dict[str, Any]) -> str:
    least = timings["shifts alone"]["median"]
    rows = []
    for name, timing in timings.items():
        rows.append([*_cells(name, timing), f"{timing['median'] / least:.2f}×"])
    return TextTable(["augmentation", *_HEADER, "of the first"], rows).text()


def _packing(packing: dict[str, Any]) -> str:
    loads = packing["loads"]
    rows = []
    for load in loads:
        gain = _ratio(load, loads[0], "steps_a_second")
        rate = f"{load['steps_a_second']:,.1f}"
        rows.append([str(load["runs"]), str(load["threads"]), rate, gain])
    runs = f"runs at once, of {format_value(packing['widths'])}"
    return TextTable([runs, "threads each", "steps/s", "gain"], rows).text()


def _orchestration(cost: dict[str, Any]) -> str:
    return (
        f"In a search of {cost['runs']} runs, beside {cost['stored_runs']:,} stored runs, one "
        f"more adds {cost['seconds']:.3f} s of orchestration and "
        f"{cost['driver_cpu_seconds']:.3f} s of the driver's CPU.\nA command finds the stored "
        f"runs in {cost['lookup_seconds']:.2f} s.\n"
    )


def _tables(tables: list[dict[str, Any]]) -> str:
    rows = []
    for table in tables:
        ratio = _ratio(table, tables[0], "seconds")
        rows.append([table["from"], f"{table['runs']:,}", f"{table['seconds']:.2f}", ratio])
    return TextTable(["a table from", "runs", "seconds", "of the first"], rows).text()


def _features(features: list[dict[str, Any]]) -> str:
    rows = []
    for row in features:
        seconds = [f"{row['seconds']:.4f}", f"{row['floor_seconds']:.4f}"]
        rows.append([row["feature"], row["input"], row["floor"], *seconds, f"{row['ratio']:.1f}×"])
    header = ["feature, on the CPU", "generated input", "floor", "seconds", "of the floor", "ratio"]
    return TextTable(header, rows, names=3).text()


_SECTIONS: dict[str, Callable[[Any], str]] = {
    "step_seconds": _steps,
    "arithmetic": _arithmetic,
    "routing_seconds": _routing,
    "targets": _targets,
    "inference_seconds": _inference,
    "scaling": _scaling,
    "augmentation_seconds": _augmentation,
    "packing": _packing,
    "orchestration": _orchestration,
    "table": _tables,
    "features": _features,
}


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.1f}"


def _cells(name: str, timing: dict[str, Any]) -> list[str]:
    median = _milliseconds(timing["median"])
    fastest = _milliseconds(timing["fastest"])
    slowest = _milliseconds(timing["slowest"])
    peak = "-" if timing["peak_bytes"] is None else f"{timing['peak_bytes'] / 1e6:,.0f}"
    return [name, median, f"{fastest} to {slowest}", peak]


def _target(name: str, row: dict[str, Any]) -> list[str]:
    median = peak = "-"
    if row["step"]:
        _, median, _, peak = _cells(name, row["step"])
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
