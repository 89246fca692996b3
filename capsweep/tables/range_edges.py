"""Winners at the edge of their ranges, and the command that searches beyond those edges."""

import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from capsweep.errors import InputError
from capsweep.formatting import format_value
from capsweep.study.configs import make_config
from capsweep.study.schema import CONFIG_SECTIONS
from capsweep.study.space import parse_domain
from capsweep.tables.frames import rows_of
from capsweep.tables.sources import Source

_MARGIN = 0.1  # of a range, on the scale that it is searched on
_FEWEST_NEW_TRIALS = 4  # else half as many as the search has had
_Space = dict[str, dict[str, Any]]


def edge_warnings(
    source: Source, arguments: Sequence[str] | None = None, flags: Sequence[str] | None = None
) -> list[str]:
    """The last ends in one command that widens all of those ranges, and adds trials for them.

    `arguments` are the study and the overrides that the user ran, and `flags` their options.
    """
    finals = source.runs[source.runs.stage == "final"].drop_duplicates("config")
    warnings: list[str] = []
    wider: dict[str, _Space] = {}
    for winner in rows_of(finals):
        name = winner["config"]
        for key, domain in source.space(name).items():
            side = edge(winner.get(key), domain)
            if side and (change := _widened(source, name, key, side)):
                wider.setdefault(name, {})[key] = change
                ends = domain.get("values") or (domain["low"], domain["high"])
                warnings.append(
                    f"the winner of {name} has {key}={format_value(winner[key], 3)}, at the {side} "
                    f"edge of its range, {min(ends):g} to {max(ends):g}. A wider range may find a "
                    "better one"
                )
    if warnings and (folder := Path(source.given)).joinpath("state").is_dir():
        overrides, are_common = _overrides(source, wider)
        ending = " ({})" if arguments is None else ": {}"  # a report ends it with a full stop
        if arguments is None or not are_common:  # there, each row is a variant of its own
            arguments = [str(folder / "study.yaml")]
        if flags is None:
            flags = ["--out", str(folder.resolve().parent)]
            flags += ["--no-test"] * bool(finals.test_error.isna().all())
        replaced = tuple(word.partition("=")[0] + "=" for word in overrides if are_common)
        words = [*(word for word in arguments if not word.startswith(replaced)), *overrides, *flags]
        command = ending.format(f"capsweep run {shlex.join(words)}")
        warnings[-1] += (
            ". One command widens the search, and keeps its runs. Run it, and copy its overrides "
            f"into your study file{command}"
        )
    return warnings


def _overrides(source: Source, wider: dict[str, _Space]) -> tuple[list[str], bool]:
    """And whether they suit any form of the study. Rows that have one search keep one search."""
    searches = {name: (source.space(name), _budget(source, name)) for name in source.variants}
    first = next(iter(wider))
    if all(search == searches[first] for search in searches.values()):
        common: _Space = {}
        for key, change in (pair for changes in wider.values() for pair in changes.items()):
            common[key] = common.get(key, {}) | change
            if "values" in change:
                every = (own[key]["values"] for own in wider.values() if key in own)
                common[key]["values"] = sorted({value for values in every for value in values})
        rows = [(name, key, change) for name in searches for key, change in common.items()]
        if all(_is_valid(source, *row) for row in rows):
            return list(_settings(source, first, common)), True
    own = ((name, one) for name in wider for one in _settings(source, name, wider[name]))
    return [f"variants.{name}.{one}" for name, one in own], False


def _budget(source: Source, name: str) -> list[Any]:
    return [source.variants[name].get(f"search.{key}") for key in ("sampler", "max_hours")]


def _settings(source: Source, name: str, changes: _Space) -> Iterator[str]:
    for key, change in changes.items():
        for part, value in change.items():
            yield f"search.space.{key}.{part}={format_value(value)}"
    sampler, hours = _budget(source, name)
    alike = [row for row in source.variants if source.space(row) == source.space(name)]
    trials = max(source.variants[row]["search.trials"] for row in alike)
    more = max(trials // 2, _FEWEST_NEW_TRIALS)
    if sampler == "grid":
        old = source.space(name)
        was, now = _grid_size(old), _grid_size({k: old[k] | changes.get(k, {}) for k in old})
        trials = min(trials, was)
        more = math.ceil(trials * (now - was) / was)
    yield f"search.trials={trials + more}"
    if hours:
        yield f"search.max_hours={1.5 * hours:g}"


def _grid_size(space: _Space) -> int:
    domains = (parse_domain(domain, lambda value: value) for domain in space.values())
    return math.prod(len(domain.values or ()) for domain in domains)


def _widened(source: Source, name: str, key: str, side: str) -> dict[str, Any] | None:
    """The part of the domain that changes; `None` if the setting allows nothing beyond it."""
    domain = source.space(name)[key]
    for value in _beyond(domain, side):
        change = {"low" if side == "lower" else "high": value}
        if "values" in domain:
            change = {"values": sorted([*domain["values"], value])}
        if _is_valid(source, name, key, change):
            return change
    return None


def _beyond(domain: dict[str, Any], side: str) -> Iterator[Any]:
    """New ends, the furthest first: ten times as far on a log scale, else by the range's width.

    Listed values go on as their last two do.
    """
    numbers = sorted(domain.get("values") or (domain["low"], domain["high"]))
    inner, end = numbers[1::-1] if side == "lower" else numbers[-2:]
    step = domain.get("step") or (1 if all(type(one) is int for one in numbers) else None)
    for share in (1, 0.5, 0.25, 0.1, 0.01):
        value = end + share * (end - inner)
        if domain.get("log") or ("values" in domain and min(inner, end) > 0):
            ratio = end / inner if "values" in domain else 10 if side == "upper" else 0.1
            value = end * ratio**share
        elif end > 0:  # a range above zero stays there
            value = max(value, end / 10)
        if step:
            value = end + step * int(round((value - end) / step, 6))
        value = value if type(value) is int else float(f"{value:.{12 if step else 2}g}")
        if (value - end) * (end - inner) > 0:
            yield value


def _is_valid(source: Source, name: str, key: str, change: dict[str, Any]) -> bool:
    """At both ends of the changed range. A user's model that cannot be imported has no say."""
    space = source.space(name)
    fixed = {
        setting: value
        for setting, value in source.variants[name].items()
        if setting.startswith(CONFIG_SECTIONS) and value != {}
    }
    first = fixed | {other: _ends(domain)[0] for other, domain in space.items()}

    def works(settings: dict[str, Any]) -> bool:
        try:
            make_config(settings)
        except InputError:
            return False
        return True

    return all(works(first | {key: end}) for end in _ends(space[key] | change)) or not works(first)


def _ends(domain: dict[str, Any]) -> list[Any]:
    return domain.get("values") or [domain["low"], domain["high"]]


def edge(value: Any, domain: dict[str, Any]) -> str | None:
    """`lower`, `upper` or `None`. Two listed values have no middle, and nothing lies below zero."""
    listed = domain.get("values")
    if not all(type(one) in (int, float) for one in (value, *(listed or ()))):
        return None
    if listed:
        low, high = min(listed), max(listed)
        place = 0.5 if len(listed) < 3 or low < value < high else float(value > low)
    else:
        low, high = domain["low"], domain["high"]
        scale = math.log if domain.get("log") else float
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        place = 0.5 if domain.get("step") == high - low else place
    if place <= _MARGIN:
        return "lower" if low else None
    return "upper" if place >= 1 - _MARGIN else None
