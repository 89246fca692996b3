"""The checkpoint format: safetensors, with a JSON header. Loading one runs no pickled code."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from capsweep.study.schema import Config

FORMAT = 1


class CheckpointError(ValueError):
    """The bytes are not a checkpoint that this release can read."""


@dataclass(frozen=True)
class Checkpoint:
    """A run at the end of an epoch. A finished model's `optimiser` is empty.

    It needs no random state: each epoch seeds itself from the run's seed and its own number.
    """

    config: Config
    classes: list[str]
    channels: int
    history: list[dict[str, float]]
    weights: dict[str, Tensor]
    optimiser: dict[str, Tensor]
    stored_side: int | None = None  # of the images, before they were resized for the model
    source: str | None = None  # the digest of a user's own model's code
    decoding: dict[str, Any] = field(default_factory=dict)  # see `Splits.decoding`
    snapshots: dict[str, Tensor] = field(default_factory=dict)  # earlier weights; see `Snapshots`

    def to_bytes(self) -> bytes:
        tensors = {f"model/{name}": tensor for name, tensor in self.weights.items()}
        tensors |= {f"optimiser/{name}": tensor for name, tensor in self.optimiser.items()}
        tensors |= {f"snapshots/{name}": tensor for name, tensor in self.snapshots.items()}
        tensors = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
        header = {
            "format": FORMAT,
            "config": self.config.model_dump(mode="json"),
            "classes": self.classes,
            "channels": self.channels,
            "history": self.history,
            "stored_side": self.stored_side,
            "source": self.source,
            "decoding": self.decoding,
            "sha256": _digest(tensors),
        }
        return safetensors.torch.save(tensors, {"capsweep": json.dumps(header)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        try:
            tensors = safetensors.torch.load(content)
            length = int.from_bytes(content[:8], "little")
            header: dict[str, Any] = json.loads(
                json.loads(content[8 : 8 + length])["__metadata__"]["capsweep"]
            )
        except (SafetensorError, ValueError, KeyError):
            raise CheckpointError("it is cut off, or is not a capsweep checkpoint") from None
        if header["format"] > FORMAT:
            raise CheckpointError(f"its format is {header['format']}; upgrade capsweep")
        if header["sha256"] != _digest(tensors):
            raise CheckpointError("its weights are damaged")

        def under(prefix: str) -> dict[str, Tensor]:
            return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

        return cls(
            Config.model_validate(header["config"]),
            header["classes"],
            header["channels"],
            header["history"],
            under("model/"),
            under("optimiser/"),
            header.get("stored_side"),
            header.get("source"),
            header.get("decoding", {}),
            under("snapshots/"),
        )


def _digest(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()
