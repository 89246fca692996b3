"""Comparing the rows of one column: with the best of them, and with a baseline."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capsweep.errors import InputError
from capsweep.formatting import listed
from capsweep.metrics import direction
from capsweep.study.table_settings import TableChoices, is_called, split_name
from capsweep.tables import statistics
from capsweep.tables.averaging import sample_of
from capsweep.tables.frames import Row

COMPARISON = ("diff", "diff_low", "diff_high", "p", "p_holm")


def mark_best(rows: Sequence[Row], metric: str, choices: TableChoices) -> None:
    """Sets `<metric>_best` in rows that have a rival, and `_untested` where no test is possible.

    Where every row would be best, none is, and `_tied` is set.
    """
    if choices.bold == "none" or not direction(metric):
        return
    groups: dict[Any, list[Row]] = defaultdict(list)
    for row in rows:
        if row[f"{metric}_n"]:
            data = row.get("data") if choices.bold == "same_data" else None
            groups[data, kind_of_bound(row, metric)].append(row)
    for group in (group for group in groups.values() if len(group) > 1):
        samples = [sample_of(row, metric) for row in group]
        best = max(samples, key=lambda one: (direction(metric) * one.mean, one.n))
        ps = statistics.ps_of_gaps([(one, best) for one in samples])
        ps = [math.nan if one is best else p for one, p in zip(samples, ps, strict=True)]
        tests = list(zip(samples, statistics.holm(ps), strict=True))
        near = [one.mean == best.mean or p >= 1 - choices.confidence for one, p in tests]
        tied = all(near)
        for row, (one, p), is_near in zip(group, tests, near, strict=True):
            row[f"{metric}_best"], row[f"{metric}_tied"] = is_near and not tied, tied
            row[f"{metric}_untested"] = one is not best and math.isnan(p) and not tied
            row[f"{metric}_unequal_to_best"] = _are_unequal(one, best)


def kind_of_bound(row: Row, metric: str) -> str:
    """ELBOs of different kinds leave out different costs. Other metrics have one kind."""
    if metric.rpartition("_")[2] != "elbo":
        return ""
    options = (key for key in ("model.canonicalise", "model.centre") if row.get(key))
    return "scae" if row.get("model.name") == "scae" else next(options, "")


def _are_unequal(one: statistics.Sample, other: statistics.Sample) -> bool:
    """Whether the test is Banerjee's."""
    return 1 < one.n != other.n > 1


def is_baseline(row: Row, name: str) -> bool:
    study = f"{row.get('study')}/"
    return (
        is_called(row["config"], name.removeprefix(study))
        or is_called(row["config"], name)
        or row.get("study") == name
    )


def baselines(rows: Sequence[Row], name: str) -> list[Row | None]:
    """Each row's own. Of several, the nearest: in its study, on its data, in its matrix cell."""
    named = [row for row in rows if row["config"] == name]
    named = named or [row for row in rows if is_baseline(row, name)]
    by_study, places = _by(named, "study"), {id(row) for row in named}
    axes = {id(row): set(split_name(row["config"])[1].items()) for row in rows}
    found: list[Row | None] = []
    for row in rows:
        if id(row) in places or not named:
            found.append(row if named else None)
            continue
        near = by_study.get(row.get("study"), named)
        near = [one for one in near if one.get("data") == row.get("data")] or near
        near = [one for one in near if one["config"] == row["config"]] or near
        shared = [len(axes[id(one)] & axes[id(row)]) for one in near]
        near = [one for one, count in zip(near, shared, strict=True) if count == max(shared)]
        if len(near) > 1:
            names = ["/".join(filter(None, [one.get("study"), one["config"]])) for one in near]
            raise InputError(
                f"the baseline {name} of {row['config']} could be any of {listed(names)}. "
                "Name one in full, or leave the others out with where"
            )
        found.append(near[0])
    return found


def compare(rows: Sequence[Row], bases: Sequence[Row | None], metric: str, level: float) -> None:
    """Sets `<metric>_diff` and the rest. The column's tests are Holm's family.

    Also sets `rough_interval` at two seeds each, where Welch's may cover less than `level`.
    """
    pairs = [(row, base) for row, base in zip(rows, bases, strict=True) if base and base is not row]
    samples = [(sample_of(row, metric), sample_of(base, metric)) for row, base in pairs]
    gaps = statistics.differences(samples, level)
    corrected = statistics.holm([gap.p for gap in gaps])
    for (row, _), (one, base), gap, adjusted in zip(pairs, samples, gaps, corrected, strict=True):
        for kind, value in zip(COMPARISON, (*gap, adjusted), strict=True):
            row[f"{metric}_{kind}"] = None if math.isnan(value) else value
        row[f"{metric}_unequal_to_baseline"] = _are_unequal(one, base)
        if one.n == base.n == 2:
            row["rough_interval"] = True


def _by(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.get(key), []).append(row)
    return groups
