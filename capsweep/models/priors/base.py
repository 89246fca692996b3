"""What every posterior over connections shares. Shapes are those of `connectivity.py`."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from capsweep.models.connectivity import Groups, expected_support, shared_offsets, window_entries
from capsweep.models.geometry import LayerShape
from capsweep.models.sampling import Stochastic


class Connections(Stochastic, ABC):
    """One variable for each link from a part to a parent. Padding has none.

    `over` says what sums to one: a part's `objects`, or a parent's `parts`. If `shared`, all
    positions have the same variables, as they have the same matrices. They then sum to one away
    from the grid's edge, and to less at it.
    """

    prior: Tensor  # the concentration; a tensor, so that one CUDA graph serves any value of it
    entries_E: Tensor

    def __init__(
        self, layer: LayerShape, over: str, prior: float, initial: float, shared: bool = False
    ) -> None:
        super().__init__()
        read, real = window_entries(layer)
        offsets = layer.window.area
        by_object = over == "objects"
        self.z_shape = (layer.positions, offsets, layer.parts, layer.parents)
        self.own_shape = self.z_shape
        self.expected_support = expected_support(layer) if by_object else 1.0
        self.voters = int(real.sum()) * layer.parts / layer.positions  # of a parent, on average
        self.scale = 1.0
        if shared:
            keys = shared_offsets(layer)
            self.own_shape = (1, len(keys), layer.parts, layer.parents)
            if by_object:
                sizes = keys.bincount()[keys].repeat(len(real) // len(keys)).double()
                self.expected_support = (
                    float((real / sizes).mean()) * offsets * layer.parts / layer.parents
                )
            else:
                self.expected_support = self.voters / (offsets * layer.parts)
                self.scale = len(keys) / offsets  # each class variable stands for every position
            read = keys
            real = torch.ones_like(keys, dtype=torch.bool)
        entries_E = real.nonzero()[:, 0]
        self.register_buffer("entries_E", entries_E, persistent=False)
        self.register_buffer("prior", torch.tensor(prior, dtype=torch.float64), persistent=False)
        self.shape = (len(entries_E), *self.z_shape[2:])
        self.is_padded = len(entries_E) < len(real)
        self.groups = Groups(read[real], 2) if by_object else Groups(entries_E // offsets, 1)
        self.start(initial)

    def forward(self) -> Tensor:
        """z [P, K, I, J]: a draw with pathwise gradients, or the posterior's centre."""
        z_EIJ = self.draw() if self.draws else self.centre()
        if self.is_padded:
            every = z_EIJ.new_zeros(self.z_shape).flatten(0, 1)
            z_EIJ = every.index_copy(0, self.entries_E, z_EIJ)
        if self.scale != 1:
            z_EIJ = self.scale * z_EIJ
        return z_EIJ.view(self.own_shape).expand(self.z_shape)

    def filled(self, value: float) -> nn.Parameter:
        """A parameter with one number for each connection."""
        return nn.Parameter(torch.full(self.shape if self.is_padded else self.own_shape, value))

    @abstractmethod
    def start(self, initial: float) -> None:
        """Make the parameters, equal to those of a prior with the concentration `initial`."""

    @abstractmethod
    def draw(self) -> Tensor:
        """[E, I, J]."""

    @abstractmethod
    def centre(self) -> Tensor:
        """[E, I, J], for evaluation."""

    @abstractmethod
    def kl(self) -> Tensor:
        """KL(posterior ‖ prior) in nats."""
