"""Winners at the edge of their ranges, and the command that searches beyond those edges."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from capsweep.errors import InputError
from capsweep.formatting import format_value
from capsweep.metrics import objective_direction
from capsweep.planning.ranking import as_cost
from capsweep.study.configs import make_config
from capsweep.study.folds import row_of
from capsweep.study.keys import CONFIG_SECTIONS
from capsweep.study.space import count_points, point_with
from capsweep.study.usual import is_a_usual_size
from capsweep.tables.frames import Row
from capsweep.tables.selection import is_number
from capsweep.tables.sources import Source, parse_space, point_of

_MARGIN = 0.1  # of a range, on the scale that it is searched on
_FEWEST_MORE = 4  # trials or whole runs; else half as many as the search has had
_LIMITS = ("search.trials", "search.budget")
_Space = dict[str, dict[str, Any]]


class AtAnEdge(NamedTuple):
    row: str
    key: str
    side: str
    change: dict[str, Any]  # to its domain
    warning: str


class _Trial(NamedTuple):
    point: dict[str, Any]
    cost: float  # its mean objective, where lower is better; infinite unless it finished


def edge_warnings(
    source: Source, arguments: Sequence[str] | None = None, flags: Sequence[str] | None = None
) -> list[str]:
    """A warning for each winning value at an edge. The last ends in a command that widens all.

    `arguments` are the study and the overrides that the user ran, and `flags` their options.
    """
    found = at_edges(source)
    warnings = [one.warning for one in found]
    wider: dict[str, _Space] = {}
    for one in found:
        wider.setdefault(one.row, {})[one.key] = one.change
    folder = Path(source.given)
    if not warnings or not (folder / "state").is_dir():
        return warnings
    if flags is None:
        flags = ["--out", str(folder.resolve().parent)]
        if all(winner["test_error"] is None for winner in _winners(source)):
            flags.append("--no-test")
    command = _command(source, wider, arguments, flags)
    warnings[-1] += (
        ". One command widens the search, and keeps its runs. Run it, and copy its overrides "
        f"into your study file: {command}"
    )
    return warnings


def at_edges(source: Source) -> list[AtAnEdge]:
    """The winning values at an edge beyond which, for all that the trials show, may lie better."""
    by_edge = defaultdict(list)
    searches: Counter[str] = Counter()
    for winner in _winners(source):
        variant = winner["config"]
        name = variant if variant in source.rows else row_of(variant)
        searches[name] += 1
        for key, side, value in _open_edges(source, name, winner):
            by_edge[name, key, side].append(value)
    found = []
    for (name, key, side), values in by_edge.items():
        is_of_most = 2 * len(values) > searches[name]  # each test fold has a winner
        change = _widened(source, name, key, side) if is_of_most else None
        if not change:
            continue
        whose = f"the winner of {name} has {key}={format_value(values[0], 3)},"
        if searches[name] > 1:
            whose = f"in {len(values)} of {searches[name]} folds, the winner of {name} has {key}"
        ends = _ends(source.space(name)[key])
        warning = (
            f"{whose} at the {side} edge of its range, {min(ends):g} to {max(ends):g}. A wider "
            "range may find a better one"
        )
        found.append(AtAnEdge(name, key, side, change, warning))
    return found


def _open_edges(source: Source, name: str, winner: Row) -> Iterator[tuple[str, str, Any]]:
    """The setting, the side and the value of each, in one search."""
    won = point_of(winner, source.domains(name))
    trials = _trials(source, name, winner["config"])
    for key, domain in source.space(name).items():
        side = edge(won.get(key), domain)
        if side is None or (side == "upper" and is_a_usual_size(key, domain)):
            continue
        if _is_passed(won[key], key, side, trials) or _is_matched(won, key, domain, trials):
            continue
        yield key, side, winner[key]


def _winners(source: Source) -> list[Row]:
    """The first final run of each variant."""
    firsts: dict[str, Row] = {}
    for run in source.runs.only("stage", "final").rows:
        firsts.setdefault(run["config"], run)
    return list(firsts.values())


def _trials(source: Source, name: str, variant: str) -> list[_Trial]:
    space = source.domains(name)
    if not space:
        return []
    objective = source.rows[name]["search.objective"][0]
    direction = objective_direction(objective, source.directions())
    by_trial: dict[str, list[Row]] = defaultdict(list)
    for run in source.search_runs.get(variant, []):
        if run["status"] != "running":
            by_trial[run["config"]].append(run)
    trials = []
    for runs in by_trial.values():
        done = [run for run in runs if run["status"] == "done"]
        values = [run[objective] for run in done if run.get(objective) is not None]
        cost = as_cost(direction, round(fmean(values), 10)) if values else math.inf
        trials.append(_Trial(point_of(runs[0], space), cost))
    return trials


def _is_passed(value: float, key: str, side: str, trials: Sequence[_Trial]) -> bool:
    """Whether a trial that lost lies between the winner and the edge."""
    tried = [trial.point[key] for trial in trials if key in trial.point]
    if side == "lower":
        return any(other < value for other in tried)
    return any(other > value for other in tried)


def _is_matched(
    won: dict[str, Any], key: str, domain: dict[str, Any], trials: Sequence[_Trial]
) -> bool:
    """Whether a trial away from the winner's edge did as well as the winner."""
    to_match = min((trial.cost for trial in trials if trial.point == won), default=math.inf)
    side = edge(won[key], domain)
    for trial in trials:
        is_away = key in trial.point and edge(trial.point[key], domain) != side
        if is_away and trial.cost <= to_match < math.inf:
            return True
    return False


def _command(
    source: Source, wider: dict[str, _Space], arguments: Sequence[str] | None, flags: Sequence[str]
) -> str:
    """The `capsweep run` that makes these changes to the rows' spaces, and adds room to search."""
    overrides = _common_overrides(source, wider)
    if overrides and arguments is not None:
        replaced = tuple(word.partition("=")[0] + "=" for word in overrides)
        study = [word for word in arguments if not word.startswith(replaced)]
    else:  # in the stored study, each row is a variant of its own
        study = [str(Path(source.given) / "study.yaml")]
    if not overrides:
        for name, changes in wider.items():
            for override in _overrides(source, name, changes):
                overrides.append(f"variants.{name}.{override}")
    return shlex.join(["capsweep", "run", *study, *overrides, *flags])


def _common_overrides(source: Source, wider: dict[str, _Space]) -> list[str]:
    """Overrides for all rows at once, which keeps their search one; none if searches differ."""
    first = next(iter(wider))
    for name in source.rows:
        if source.space(name) != source.space(first):
            return []
        if _kind_of_search(source, name) != _kind_of_search(source, first):
            return []
    common: _Space = {}
    for changes in wider.values():
        for key, change in changes.items():
            merged = common.setdefault(key, {})
            if "values" in change:
                merged["values"] = sorted({*merged.get("values", []), *change["values"]})
            else:
                merged.update(change)
    for name in source.rows:
        for key, change in common.items():
            if not _is_valid(source, name, key, change):
                return []
    return list(_overrides(source, first, common))


def _kind_of_search(source: Source, name: str) -> tuple[Any, Any, list[str]]:
    """Its sampler, its hours, and which other limits it has."""
    settings = source.rows[name]
    limits = [limit for limit in _LIMITS if settings.get(limit)]
    return settings.get("search.sampler"), settings.get("search.max_hours"), limits


def _overrides(source: Source, name: str, changes: _Space) -> Iterator[str]:
    """KEY=VALUE for the changes to one row's space, and for the limits that it then needs."""
    for key, change in changes.items():
        for part, value in change.items():
            yield f"search.space.{key}.{part}={format_value(value)}"
    sampler, hours, limits = _kind_of_search(source, name)
    alike = [row for row in source.rows if source.space(row) == source.space(name)]
    for limit in limits:
        most = max(source.rows[row].get(limit) or 0 for row in alike)
        more = max(most // 2, _FEWEST_MORE)
        if sampler == "grid":
            space = source.space(name)
            old_size = _grid_size(space)
            new_size = _grid_size({key: space[key] | changes.get(key, {}) for key in space})
            if limit == "search.trials":
                most = min(most, old_size)
            more = math.ceil(most * (new_size - old_size) / old_size)
        yield f"{limit}={math.ceil(most + more)}"
    if hours:
        yield f"search.max_hours={1.5 * hours:g}"


def _grid_size(space: _Space) -> int:
    domains = parse_space(space)
    return count_points(domains, {key: domain.values or () for key, domain in domains.items()})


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
    numbers = sorted(_ends(domain))
    if side == "lower":
        end, inner = numbers[:2]
    else:
        inner, end = numbers[-2:]
    step = domain.get("step")
    if not step and all(type(one) is int for one in numbers):
        step = 1
    ratio = None
    if "values" in domain and min(inner, end) > 0:
        ratio = end / inner
    elif domain.get("log"):
        ratio = 10 if side == "upper" else 0.1
    for share in (1, 0.5, 0.25, 0.1, 0.01):
        if ratio:
            value = end * ratio**share
        else:
            value = end + share * (end - inner)
            if end > 0:  # a range above zero stays there
                value = max(value, end / 10)
        if step:
            value = end + step * int(round((value - end) / step, 6))
        if type(value) is not int:
            digits = 12 if step else 2
            value = float(f"{value:.{digits}g}")
        if (value - end) * (end - inner) > 0:  # rounding has left it beyond the end
            yield value


def _is_valid(source: Source, name: str, key: str, change: dict[str, Any]) -> bool:
    """Whether the row has a valid config at each end of the changed range."""
    space = source.space(name)
    settings = {}
    for setting, value in source.rows[name].items():
        if setting.startswith(CONFIG_SECTIONS) and value != {}:
            settings[setting] = value
    settings |= point_with(source.domains(name), {key: _ends(space[key])[0]})
    if all(_is_a_config(settings | {key: end}) for end in _ends(space[key] | change)):
        return True
    return not _is_a_config(settings)  # a user's model that cannot be imported has no say


def _is_a_config(settings: dict[str, Any]) -> bool:
    try:
        make_config(settings)
    except InputError:
        return False
    return True


def _ends(domain: dict[str, Any]) -> list[Any]:
    return domain.get("values") or [domain["low"], domain["high"]]


def edge(value: Any, domain: dict[str, Any]) -> str | None:
    """The edge of the domain that a value lies at: `lower`, `upper` or `None`.

    A domain of two values has no middle, and so no edges. Nor is zero an edge.
    """
    listed = domain.get("values") or []
    if not all(map(is_number, [value, *listed])):
        return None
    if listed:
        if len(listed) < 3:
            return None
        low = min(listed)
        is_low = value <= low
        is_high = value >= max(listed)
    else:
        low, high = domain["low"], domain["high"]
        if domain.get("step") == high - low:
            return None
        scale = math.log if domain.get("log") else float
        place = (scale(value) - scale(low)) / (scale(high) - scale(low))
        is_low = place <= _MARGIN
        is_high = place >= 1 - _MARGIN
    if is_low:
        return "lower" if low != 0 else None
    return "upper" if is_high else None
