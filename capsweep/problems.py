"""pydantic's validation errors, as sentences about a study's keys."""

import re
from collections.abc import Iterable

from pydantic import ValidationError

from capsweep.errors import suggestion
from capsweep.fields import SettingProblem
from capsweep.spelling import spell

_GROUPED_DIGITS = r"[-+]?\d+([, '][\d.]+)+(e-?\d+)?"


def describe(error: ValidationError, known: Iterable[str], prefix: str = "") -> tuple[str, str]:
    """The dotted key of the first problem, and a sentence that names it and its value."""
    problem = error.errors()[0]
    path = [str(part) for part in problem["loc"] if not re.fullmatch(r"<\w+>", str(part))]
    value = problem["input"]
    if isinstance(cause := problem.get("ctx", {}).get("error"), SettingProblem):
        key = prefix + ".".join([*path, cause.name])
        if not isinstance(value, dict) or value.get(cause.name) is None:
            return key, f"{key}: {cause}"
        return key, f"{key} is {value[cause.name]!r}, but {cause}"
    key = prefix + ".".join(path)
    if problem["type"] == "extra_forbidden":
        return key, f"unknown setting {key}. {suggestion(key, (prefix + name for name in known))}"
    if problem["type"] == "missing":
        return key, f"{key} has no default; set it"
    rule = problem["msg"].removeprefix("Value error, ").replace(" after validation", "")
    rule = re.sub(r"^(Input|List|Value|String) should", "should", rule)
    rule = re.sub(r", (unable to|got a number).*", "", rule)
    sentence = f"{key} is {value!r}, but {rule}"
    wrong_type = problem["type"].endswith(("_type", "_parsing"))
    if wrong_type and re.fullmatch(_GROUPED_DIGITS, spell(value)):
        sentence += ". Write numbers as 10000 or 0.01, and lists as [1, 2]"
    return key, sentence
