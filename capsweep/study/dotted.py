"""Settings by dotted names, such as `model.widths.2`."""

from collections.abc import Mapping
from typing import Any


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings, as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def look_up(flat: Mapping[str, Any], key: str) -> Any:
    """A setting, or an item of one as in `model.widths.2`; `None` if there is none."""
    name, _, index = key.rpartition(".")
    items = flat.get(name)
    if index.isdecimal() and isinstance(items, list):
        return items[int(index)] if int(index) < len(items) else None
    return flat.get(key)
