"""Comparing the rows of one column: with the best of them, and with a baseline."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capsweep.errors import InputError
from capsweep.formatting import listed
from capsweep.study.table_settings import TableChoices, is_called, split_name
from capsweep.tables import statistics
from capsweep.tables.averaging import sample_of
from capsweep.tables.frames import Row

COMPARISON = ("diff", "diff_low", "diff_high", "p", "p_holm")


def compare(
    rows: Sequence[Row],
    bases: Sequence[Row | None],
    metric: str,
    direction: int,
    choices: TableChoices,
) -> None:
    """Test each row against its baseline, if it has one, and against the best in this `direction`.

    With a baseline, all of a column's tests are one family for Holm's correction, and two rows are
    tested once. So bold and p give one verdict. Without one, each group of rivals is a family.
    """
    groups = _rivals(rows, metric, choices) if direction else []
    bests = [_best(group, metric, direction) for group in groups]
    to_baseline = [(row, base) for row, base in zip(rows, bases, strict=False) if base]
    to_baseline = [(row, base) for row, base in to_baseline if base is not row]
    samples = [(sample_of(row, metric), sample_of(base, metric)) for row, base in to_baseline]
    gaps = statistics.differences(samples, choices.confidence)
    ps = {_key(*pair): gap.p for pair, gap in zip(to_baseline, gaps, strict=True)}
    families = [ps]
    for group, best in zip(groups, bests, strict=True):
        if not to_baseline:
            families.append({})
        others = [row for row in group if row is not best]
        pairs = [(sample_of(row, metric), sample_of(best, metric)) for row in others]
        for row, p in zip(others, statistics.ps_of_gaps(pairs), strict=True):
            families[-1][_key(row, best)] = p
    corrected: dict[frozenset[int], float] = {}
    for family in families:
        corrected |= dict(zip(family, statistics.holm(list(family.values())), strict=True))

    for group, best in zip(groups, bests, strict=True):
        own = [corrected.get(_key(row, best), math.nan) for row in group]
        _mark_best(group, best, own, metric, choices.confidence)
    for (row, base), (one, other), gap in zip(to_baseline, samples, gaps, strict=True):
        p_holm = math.nan if math.isnan(gap.p) else corrected[_key(row, base)]
        for kind, value in zip(COMPARISON, (*gap, p_holm), strict=True):
            row[f"{metric}_{kind}"] = None if math.isnan(value) else value
        row[f"{metric}_unequal_to_baseline"] = _are_unequal(one, other)
        if one.n == other.n == 2:  # Welch's interval may then cover less than it should
            row["rough_interval"] = True


def _key(one: Row, other: Row) -> frozenset[int]:
    return frozenset((id(one), id(other)))


def _rivals(rows: Sequence[Row], metric: str, choices: TableChoices) -> list[list[Row]]:
    """The groups of rows in each of which one is the best."""
    groups: dict[Any, list[Row]] = defaultdict(list)
    for row in rows:
        if row[f"{metric}_n"]:
            data = row.get("data") if choices.bold == "same_data" else None
            groups[data, kind_of_bound(row, metric)].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _best(group: list[Row], metric: str, direction: int) -> Row:
    return max(group, key=lambda row: (direction * row[f"{metric}_mean"], row[f"{metric}_n"]))


def _mark_best(group: list[Row], best: Row, ps: list[float], metric: str, level: float) -> None:
    """Sets `<metric>_best`, and `_untested` where no test is possible.

    Where every row would be best, none is, and `_tied` is set.
    """
    samples, top = [sample_of(row, metric) for row in group], sample_of(best, metric)
    near = [one.mean == top.mean or p >= 1 - level for one, p in zip(samples, ps, strict=True)]
    tied = all(near)
    for row, one, p, is_near in zip(group, samples, ps, near, strict=True):
        row[f"{metric}_best"], row[f"{metric}_tied"] = is_near and not tied, tied
        row[f"{metric}_untested"] = row is not best and math.isnan(p) and not tied
        row[f"{metric}_unequal_to_best"] = _are_unequal(one, top)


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


def _by(rows: Sequence[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.get(key), []).append(row)
    return groups
