"""What a study from before format 3 ran with, where it left that to a default that has changed."""

import copy
from collections.abc import Mapping
from typing import Any

from capsweep.metrics import own_directions, own_paths

FIRST_TO_STATE_ITS_DEFAULTS = 3


def with_directions(metrics: list[Any], objectives: list[str]) -> list[Any]:
    """An own objective with no direction was maximised, unless its name was like one of ours."""
    directions, paths = own_directions(metrics), own_paths(metrics)
    stated = {}
    for name, path in paths.items():
        if f"val_{name}" in objectives and not directions[name]:
            is_a_cost = f"_{name}".endswith(("_error", "_loss", "_ece"))
            stated[path] = {"name": path, "direction": "minimize" if is_a_cost else "maximize"}
    return [stated.get(entry, entry) if isinstance(entry, str) else entry for entry in metrics]


def manifest(content: Mapping[str, Any]) -> dict[str, Any]:
    """`state/manifest.json`, as it was read."""
    migrated = {"began_in": content["format"], **content}
    if content["format"] >= FIRST_TO_STATE_ITS_DEFAULTS:
        return migrated
    migrated = copy.deepcopy(migrated)
    for entry in [*migrated["variants"].values(), *migrated.get("dropped", {}).values()]:
        settings = entry["settings"]
        if settings.get("metrics") and "search" in settings:
            objectives = settings["search"]["objective"]
            settings["metrics"] = with_directions(settings["metrics"], objectives)
    return migrated
