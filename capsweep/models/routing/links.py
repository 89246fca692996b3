"""The links between a layer's parts and parents. Shapes are those of `operations.py`."""

from torch import Tensor, nn

from capsweep.models.connectivity import Groups, window_entries
from capsweep.models.geometry import LayerShape


class Links(nn.Module):
    """Normalises routing weights. All of them pass through here, to be watched or made uniform."""

    share_E: Tensor  # for each position and offset: one over the part's number of parents
    over_parts = False  # a parent's weights are normalised, not a part's
    made_uniform = False
    seen: list[Tensor] | None = None

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        read_E, _ = window_entries(shape)
        self.groups = Groups(read_E, axis=2)
        self.sizes = (shape.positions, shape.window.area, shape.parts, shape.parents)
        share_E = 1 / (read_E.bincount()[read_E] * shape.parents)
        self.register_buffer("share_E", share_E, persistent=False)

    def uniform(self) -> Tensor:
        share_PKIJ = self.share_E.view(*self.sizes[:2], 1, 1).expand(self.sizes)
        return share_PKIJ.contiguous().flatten(1, 2)[..., None]

    def whole(self, values: Tensor, name: str) -> Tensor:
        """Broadcast to [P, N, J, B], or to [P, N, J, 1] if all images share them."""
        positions, offsets, parts, parents = self.sizes
        return broadcast(values, (positions, offsets * parts, parents), name, "P, N, J")

    def softmax(self, logits: Tensor, floor: float) -> Tensor:
        logits_EIJB = self._by_entry(logits)
        if not floor:
            return self.groups.softmax(logits_EIJB.contiguous()).view(logits.shape)
        powers = logits_EIJB.clamp(-60, 60).exp()  # no overflow, and no slow denormal numbers
        scale = self.groups.total(powers).clamp_min(floor).reciprocal()
        return (powers * self.groups.spread(scale)).reshape(logits.shape)

    def evened(self, weights: Tensor) -> Tensor:
        """Each part's total weight, shared equally among its parents."""
        if self.over_parts:
            linked = (weights > 0).to(weights.dtype)  # padding has no weight
            return linked * weights.sum(1, keepdim=True) / linked.sum(1, keepdim=True)
        totals = self.groups.spread(self.groups.total(self._by_entry(weights)))
        even_EIJB = (totals * self.share_E.view(-1, 1, 1, 1)).expand(-1, -1, self.sizes[3], -1)
        return even_EIJB.reshape(weights.shape)

    def in_force(self, weights: Tensor) -> Tensor:
        """The weights to route with: made uniform, and recorded in `seen`, if that is asked for."""
        if self.made_uniform:
            weights = self.evened(weights)
        if self.seen is not None:
            self.seen[:] = [weights]
        return weights

    def _by_entry(self, values: Tensor) -> Tensor:
        return values.unflatten(1, self.sizes[1:3]).flatten(0, 1)


def broadcast(values: Tensor, sizes: tuple[int, ...], name: str, axes: str) -> Tensor:
    """Expand to `sizes` and a last axis for the batch, or raise `ValueError` with both shapes."""
    given = (1,) * (4 - values.ndim) + tuple(values.shape)
    if values.ndim > 4 or any(n not in (1, size) for n, size in zip(given, sizes, strict=False)):
        raise ValueError(
            f"{name} should broadcast to [{axes}, B] = [{', '.join(map(str, sizes))}, batch], "
            f"but has the shape {list(values.shape)}"
        )
    return values.expand(*sizes, given[3])
