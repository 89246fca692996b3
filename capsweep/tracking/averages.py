"""What a parent run shows of its seeds: their means and deviations, and their mean curves."""

import zlib
from collections import defaultdict
from collections.abc import Collection

from capsweep.metrics import TIE_BREAK
from capsweep.records.record import RunRecord
from capsweep.sample import Sample
from capsweep.tracking.focus import Focus


def averaged_seeds(seeds: list[RunRecord], shown: RunRecord) -> list[RunRecord]:
    """Those that finished; or, if the run `shown` was stopped early, those that got as far."""
    if shown.status == "pruned":
        epochs = len(shown.history)
        runs = [run for run in seeds if run.status == "pruned" and len(run.history) == epochs]
    else:
        runs = [run for run in seeds if run.status == "done"]
    return sorted(runs, key=lambda run: run.seed)


def seed_averages(
    runs: list[dict[str, float]], focus: Focus, logged: Collection[str]
) -> dict[str, float]:
    """From each seed's metrics: the `_mean` and `_std` of those in focus, `params` and `n`.

    A mean that has been `logged` is kept up to date.
    """
    by_metric = defaultdict(list)
    for run in runs:
        for key, value in run.items():
            by_metric[key].append(value)
    params = by_metric.pop("params", None)
    averages: dict[str, float] = {}
    for key in [*focus.among(by_metric), *(key for key in by_metric if f"{key}_mean" in logged)]:
        sample = Sample.of(by_metric[key])
        averages[f"{key}_mean"] = sample.mean
        if sample.n > 1:
            averages[f"{key}_std"] = sample.std
    if params:
        averages["params"] = params[0]
    return averages | {"n": len(runs)}


def mean_curves(runs: list[RunRecord], focus: Focus) -> list[dict[str, float]]:
    """A line for each epoch of the shortest run: a mean over fewer and fewer seeds would jump."""
    histories = [run.history for run in runs]
    curves = []
    for lines in zip(*histories, strict=False):
        means = {}
        for key in filter(is_curve, [*focus.among(lines[0]), TIE_BREAK]):
            values = [line[key] for line in lines if key in line]
            if len(values) == len(lines):
                means[key] = Sample.of(values).mean
        curves.append(means)
    return curves


def is_curve(key: str) -> bool:
    """Whether a parent run may have this metric by epoch."""
    return key in ("epoch", "loss") or (key.startswith("val_") and not is_summary(key))


def is_summary(key: str) -> bool:
    return key in ("n", "params") or key.endswith(("_mean", "_std"))


def curves_checksum(runs: list[RunRecord], epochs: int | None = None) -> str:
    """It changes when the mean curves do, or their first `epochs`."""
    losses = []
    for run in runs:
        losses.append([line.get("loss") for line in run.history[:epochs]])
    return f"{zlib.crc32(repr(losses).encode()):08x}"
