"""Reading a checkpoint's header, and checking its weights against it. This needs no torch.

A safetensors file is the length of an index, that index as JSON, and then the tensors' bytes.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from capsweep.study.schema import Config

FORMAT = 1
_LENGTH_BYTES = 8
_ALIGNMENT = 8  # spaces pad the index to a multiple of this
_ALWAYS_THERE = {"format", "config", "classes", "channels", "history", "sha256"}
_CUT_OFF = "it is cut off, or is not a capsweep checkpoint"


class CheckpointError(ValueError):
    """The bytes are not a checkpoint that this release can read."""


def checked_header(content: bytes) -> dict[str, Any]:
    """Its `config` is a `Config`. Raises `CheckpointError`, or `ValueError` for a bad config."""
    start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    weights = memoryview(content)[start:]
    try:
        index = json.loads(content[_LENGTH_BYTES:start])
        header = json.loads(index.pop("__metadata__")["capsweep"])
        expected_bytes = max((tensor["data_offsets"][1] for tensor in index.values()), default=0)
        is_later = header["format"] > FORMAT
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CheckpointError(_CUT_OFF) from None
    if is_later:
        raise CheckpointError(f"its format is {header['format']}; upgrade capsweep")
    if len(weights) != expected_bytes or not header.keys() >= _ALWAYS_THERE:
        raise CheckpointError(_CUT_OFF)
    if header["sha256"] != _digest_without_the_header(index, weights):
        raise CheckpointError("its weights are damaged")
    return header | {"config": Config.model_validate(header["config"])}


def saved_history(path: Path) -> list[dict[str, float]] | None:
    """The epochs that a checkpoint has been trained for; `None` if it is missing or damaged."""
    if not path.is_file():
        return None
    try:
        return checked_header(path.read_bytes())["history"]
    except (ValueError, KeyError, TypeError):  # damage to the config gives any of them
        return None


def _digest_without_the_header(index: dict[str, Any], weights: memoryview) -> str:
    """Of the file that safetensors writes for these tensors alone."""
    text = json.dumps(index, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    digest = hashlib.sha256(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    digest.update(weights)
    return digest.hexdigest()
