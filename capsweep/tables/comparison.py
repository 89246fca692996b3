"""Comparing the rows of one column: with the best of them, and with a baseline."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capsweep.errors import InputError
from capsweep.formatting import listed
from capsweep.sample import Sample
from capsweep.study.table_settings import TableChoices, is_called, split_name
from capsweep.tables import intervals, statistics
from capsweep.tables.averaging import sample_of
from capsweep.tables.frames import Row

COMPARISON = ("diff", "diff_low", "diff_high", "p", "p_holm")
_Family = dict[frozenset[int], float]  # p-values that are corrected together, by pair of rows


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
    to_baseline = []
    samples = []
    for row, base in zip(rows, bases, strict=False):
        if base and base is not row:
            to_baseline.append((row, base))
            samples.append((sample_of(row, metric), sample_of(base, metric)))
    gaps = statistics.differences(samples, choices.confidence)
    for index, (row, base) in enumerate(to_baseline):
        gaps[index] = _by_bootstrap(row, base, metric, choices.confidence) or gaps[index]

    families = []
    for group, best in zip(groups, bests, strict=True):
        families.append(_ps_against_the_best(group, best, metric, choices.confidence))
    if to_baseline:
        whole_column = {_key(*pair): gap.p for pair, gap in zip(to_baseline, gaps, strict=True)}
        for family in families:
            whole_column.update(family)
        families = [whole_column]
    corrected: _Family = {}
    for family in families:
        corrected.update(zip(family, statistics.holm(list(family.values())), strict=True))

    for group, best in zip(groups, bests, strict=True):
        ps = [corrected.get(_key(row, best), math.nan) for row in group]
        _mark_best(group, best, ps, metric, choices.confidence)
    for (row, base), (one, other), gap in zip(to_baseline, samples, gaps, strict=True):
        p_holm = math.nan if math.isnan(gap.p) else corrected[_key(row, base)]
        for kind, value in zip(COMPARISON, (*gap, p_holm), strict=True):
            row[f"{metric}_{kind}"] = None if math.isnan(value) else value
        if _have_draws(row, base, metric):
            continue
        row[f"{metric}_unequal_to_baseline"] = _are_unequal(one, other)
        if one.n == other.n == 2:  # Welch's interval may then cover less than it should
            row["rough_interval"] = True


def _have_draws(one: Row, other: Row, metric: str) -> bool:
    return f"{metric}_draws" in one and f"{metric}_draws" in other


def _by_bootstrap(
    one: Row, other: Row, metric: str, confidence: float
) -> statistics.Difference | None:
    if not _have_draws(one, other, metric):
        return None
    gap = one[f"{metric}_mean"] - other[f"{metric}_mean"]
    return intervals.difference(gap, one[f"{metric}_draws"], other[f"{metric}_draws"], confidence)


def _ps_against_the_best(group: list[Row], best: Row, metric: str, confidence: float) -> _Family:
    others = [row for row in group if row is not best]
    pairs = [(sample_of(row, metric), sample_of(best, metric)) for row in others]
    family = {}
    for row, p in zip(others, statistics.ps_of_gaps(pairs), strict=True):
        gap = _by_bootstrap(row, best, metric, confidence)
        family[_key(row, best)] = gap.p if gap else p
    return family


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
    samples = [sample_of(row, metric) for row in group]
    top = sample_of(best, metric)
    near = [one.mean == top.mean or p >= 1 - level for one, p in zip(samples, ps, strict=True)]
    tied = all(near)
    for row, one, p, is_near in zip(group, samples, ps, near, strict=True):
        row[f"{metric}_best"] = is_near and not tied
        row[f"{metric}_tied"] = tied
        row[f"{metric}_untested"] = row is not best and math.isnan(p) and not tied
        row[f"{metric}_unequal_to_best"] = _are_unequal(one, top) and not _have_draws(
            row, best, metric
        )


def kind_of_bound(row: Row, metric: str) -> str:
    """ELBOs of different kinds leave out different costs. Other metrics have one kind."""
    if metric.rpartition("_")[2] != "elbo":
        return ""
    if row.get("model.name") == "scae":
        return "scae"
    for key in ("model.canonicalise", "model.centre"):
        if row.get(key):
            return key
    return ""


def _are_unequal(one: Sample, other: Sample) -> bool:
    """Whether the test is Banerjee's."""
    return one.n > 1 and other.n > 1 and one.n != other.n


def is_baseline(row: Row, name: str) -> bool:
    study = f"{row.get('study')}/"
    return (
        is_called(row["config"], name.removeprefix(study))
        or is_called(row["config"], name)
        or row.get("study") == name
    )


def baselines(rows: Sequence[Row], name: str) -> list[Row | None]:
    """Each row's baseline, among the rows that answer to `name`."""
    named = [row for row in rows if row["config"] == name]
    if not named:
        named = [row for row in rows if is_baseline(row, name)]
    if not named:
        return [None] * len(rows)
    by_study = defaultdict(list)
    for row in named:
        by_study[row.get("study")].append(row)
    identities = {id(row) for row in named}
    axes = {id(row): set(split_name(row["config"])[1].items()) for row in rows}
    found: list[Row | None] = []
    for row in rows:
        if id(row) in identities:
            found.append(row)
            continue
        nearest = _nearest(row, by_study.get(row.get("study"), named), axes)
        if len(nearest) > 1:
            names = [_full_name(one) for one in nearest]
            raise InputError(
                f"the baseline {name} of {row['config']} could be any of {listed(names)}. "
                "Name one in full, or leave the others out with where"
            )
        found.append(nearest[0])
    return found


def _nearest(row: Row, candidates: list[Row], axes: dict[int, set[tuple[str, str]]]) -> list[Row]:
    """Prefer those on the row's data, then those of its name, then those in its matrix cell."""
    for key in ("data", "config"):
        same = [one for one in candidates if one.get(key) == row.get(key)]
        if same:
            candidates = same
    shared = [len(axes[id(one)] & axes[id(row)]) for one in candidates]
    most = max(shared)
    return [one for one, count in zip(candidates, shared, strict=True) if count == most]


def _full_name(row: Row) -> str:
    return f"{row['study']}/{row['config']}" if row.get("study") else row["config"]
