"""Other people's metrics, as a study file lists them under `table.published`."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from capsweep.fields import as_list
from capsweep.formatting import format_value
from capsweep.metrics import as_error, is_metric, is_percentage, is_setting
from capsweep.study.dotted import flatten

_NUMBER = r"\d+\.?\d*(?:e[-+]?\d{1,2})?|\.\d+"
_FIGURE = re.compile(rf"(-?(?:{_NUMBER}))\s*%?(?:\s*(?:±|\+/?-)\s*({_NUMBER})\s*%?)?", re.ASCII)
_SIZE = re.compile(rf"({_NUMBER})\s*([km]?)", re.ASCII)
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}
_KEYS = ("source", "cite", "config", "study", "n", "params")
_EXAMPLE = "{source: Hinton et al. 2018, config: EM routing, test_error: 1.8}"
KEY_RULE = "a LaTeX key has only unaccented letters, digits and : . _ + / -"


@dataclass(frozen=True)
class Published:
    """One row. Metrics keep the digits that they were given with; accuracies become errors."""

    source: str
    config: str
    settings: dict[str, Any]
    metrics: dict[str, tuple[Decimal, Decimal | None]]
    n: int | None = None
    params: int | None = None
    short_params: str | None = None  # as given, if that is in millions
    cite: str | None = None


def is_latex_key(text: str) -> bool:
    """Whether the text can be a label or a citation key, which LaTeX gives no way to escape."""
    return bool(re.fullmatch(r"[\w:.+/-]{1,200}", text, re.ASCII))


def published_rows(items: list[Any]) -> list[Published]:
    """An item is a row, or has `rows` that share its other keys. Raises `ValueError`."""
    rows = []
    for item in items:
        if not isinstance(item, dict):
            raise ValueError(f"has {item!r}, which should be a row such as {_EXAMPLE}")
        shared = {key: value for key, value in item.items() if key != "rows"}
        for own in as_list(item.get("rows") or {}):
            if not isinstance(own, dict):
                raise ValueError(f"has {own!r} under rows, which should hold keys and values")
            rows.append(_row(flatten(shared) | flatten(own)))
    return rows


def _row(given: dict[str, Any]) -> Published:
    for key in given:
        if key not in _KEYS and not is_setting(key) and not is_metric(as_error(key)):
            raise ValueError(
                f"has the unknown key {key}. A row has source, cite, config, n, params, settings "
                "and metrics such as test_error or test_accuracy. Quote text that has a comma, and "
                "write decimals with a point"
            )
    given = {key: value for key, value in given.items() if value is not None}
    for key in ("source", "config"):
        if not format_value(given.get(key, "")).strip():
            raise ValueError(f"has a row without {key}; a row is {_EXAMPLE}")
    source = format_value(given.pop("source"))
    config = format_value(given.pop("config"))
    n = given.pop("n", None)
    if n is not None and (type(n) is not int or n < 1):
        raise ValueError(f"gives {config} the n {n!r}, which should be a number of seeds")
    params = short_params = None
    if "params" in given:
        params, short_params = _size(given.pop("params"), config)
    cite = format_value(given.pop("cite")) if "cite" in given else None
    if cite is not None and not is_latex_key(cite):
        raise ValueError(f"gives {config} the cite {cite!r}; {KEY_RULE}")
    settings = {}
    metrics = {}
    for key, value in given.items():
        if is_setting(key) or key == "study":
            settings[key] = value
        else:
            metrics[as_error(key)] = _figure(key, value, config)
    if len(settings) + len(metrics) < len(given):
        raise ValueError(f"gives {config} both an error and an accuracy on one set; keep one")
    if not metrics:
        raise ValueError(f"gives {config} no figure, such as test_error")
    return Published(source, config, settings, metrics, n, params, short_params, cite)


def _size(value: Any, config: str) -> tuple[int, str | None]:
    """The number of parameters, and its text if it is given in millions."""
    match = _SIZE.fullmatch(format_value(value).strip().lower())
    if match is None:
        raise ValueError(f"gives {config} the params {value!r}; write 140000, 140k or 0.14M")
    number, unit = match.groups()
    params = int(Decimal(number) * _UNITS[unit])
    return params, f"{number}M" if unit == "m" else None


def _figure(key: str, value: Any, config: str) -> tuple[Decimal, Decimal | None]:
    """The mean and, if it is given, the deviation. An accuracy becomes an error."""
    match = _FIGURE.fullmatch(format_value(value).strip().replace("−", "-"))
    if match is None:
        raise ValueError(f"gives {config} the {key} {value!r}; write 1.4, 1.4 ± 0.1 or 1.4 +- 0.1")
    mean = Decimal(match[1])
    if is_percentage(key) and not 0 <= mean <= 100:
        raise ValueError(f"gives {config} the {key} {mean}, which should be a percentage")
    is_accuracy = key != as_error(key)
    if is_accuracy and 0 < mean <= 1 and "%" not in format_value(value):
        raise ValueError(
            f"gives {config} the {key} {mean}, but errors are percentages; write "
            f"{(100 * mean).normalize():f}, or {mean}% if that is meant"
        )
    if is_accuracy:
        mean = 100 - mean
    deviation = Decimal(match[2]) if match[2] else None
    return mean, deviation
