"""The checkpoint format: safetensors, with a JSON header. Loading one runs no pickled code."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from capsweep.records.checkpoint_header import FORMAT, CheckpointError, checked_header
from capsweep.study.schema import Config

__all__ = ["BEST", "MATCHED", "Checkpoint", "CheckpointError", "Snapshots"]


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
    stored_side: int | list[int] | None = None  # of the images, before they were resized
    source: str | None = None  # the digest of a user's own model's code
    decoding: dict[str, Any] = field(default_factory=dict)  # see `Splits.decoding`
    snapshots: dict[str, Tensor] = field(default_factory=dict)  # earlier weights; see `Snapshots`
    known_answer: list[float] | None = None  # see `inference.known_answer`
    read: dict[str, str] = field(default_factory=dict)  # see `reads.files_read`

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
        if self.known_answer is not None:
            header["known_answer"] = self.known_answer
            header["read"] = self.read
        return safetensors.torch.save(tensors, {"capsweep": json.dumps(header)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        header = checked_header(content)
        try:
            tensors = safetensors.torch.load(content)
        except SafetensorError as error:
            raise CheckpointError(f"its weights cannot be read ({error})") from None
        return cls(
            header["config"],
            header["classes"],
            header["channels"],
            header["history"],
            _under("model/", tensors),
            _under("optimiser/", tensors),
            header.get("stored_side"),
            header.get("source"),
            header.get("decoding", {}),
            _under("snapshots/", tensors),
            header.get("known_answer"),
            header.get("read", {}),
        )


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors[name] for name in names}


def _digest(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()


BEST = "best"
MATCHED = "matched"


class Snapshots:
    """`tensors` is keyed as in `best/primary.conv.weight`, and goes into checkpoints."""

    def __init__(self, tensors: Mapping[str, Tensor] | None = None) -> None:
        self.tensors = dict(tensors or {})

    def __contains__(self, name: str) -> bool:
        return bool(self._weights(name))

    def take(self, name: str, net: nn.Module) -> None:
        self.tensors |= {f"{name}/{key}": one.clone() for key, one in net.state_dict().items()}

    def restore(self, name: str, net: nn.Module) -> None:
        """Give the model those weights for good."""
        weights = self._weights(name)
        net.load_state_dict(weights)
        for key in weights:
            del self.tensors[f"{name}/{key}"]

    @contextmanager
    def lent(self, name: str, net: nn.Module) -> Iterator[None]:
        """Give the model those weights for the length of a block, if they were ever taken."""
        own = {key: one.clone() for key, one in net.state_dict().items()}
        net.load_state_dict(self._weights(name) or own)
        try:
            yield
        finally:
            net.load_state_dict(own)

    def _weights(self, name: str) -> dict[str, Tensor]:
        return _under(f"{name}/", self.tensors)
