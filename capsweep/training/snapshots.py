"""Weights from earlier in a run: the best epoch's, and those at which the target was matched."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from torch import Tensor, nn

BEST, MATCHED = "best", "matched"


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
        net.load_state_dict(weights := self._weights(name))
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
        parts = ((key.partition("/"), one) for key, one in self.tensors.items())
        return {key: one for (owner, _, key), one in parts if owner == name}


def best_line(history: Sequence[Mapping[str, float]]) -> Mapping[str, float]:
    """The first epoch with the lowest validation error and, among those, the lowest loss."""
    return min(history, key=lambda line: (line["val_error"], line["val_loss"]))
