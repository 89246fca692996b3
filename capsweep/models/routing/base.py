"""What every capsule layer shares. Shapes are those of `operations.py` and `votes/base.py`."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.models.geometry import LayerShape
from capsweep.models.optional_methods import unused_in_routing
from capsweep.models.priors.gaussian import weight_noise
from capsweep.models.routing.links import Links
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import CapsuleSettings
from capsweep.models.votes import Form, cast_votes
from capsweep.models.votes.literal import FormedVotes
from capsweep.models.votes.stored import StoredVotes

GAUSSIAN_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # at unit variance
_SQUARE_FLOOR = 1e-12
_TRUNCATED_DEVIATION = 0.87962566  # of a unit normal that is cut off at two


class CapsuleLayer(nn.Module):
    """Subclass this and write `route`. Class attributes with a type become settings.

    A model makes one instance for each layer. It holds the transformation matrices; to give it
    more parameters, extend `__init__`.
    """

    uses_activations: ClassVar[bool] = True  # if not, its parts are all fully active
    weight_spread: ClassVar[float] = 0.1  # at the start
    form: Form = "auto"

    def __init__(self, shape: LayerShape, settings: CapsuleSettings) -> None:
        super().__init__()
        for name, value in settings:
            if hasattr(type(self), name):
                self.__dict__[name] = value
        self.shape = shape
        self.settings: Any = settings
        self.terms: list[Tensor] = []
        self.links = Links(shape)
        sizes = self._matrix_sizes()
        if settings.matrix_init == "identity":  # votes then agree from the first step
            start = self.weight_spread * (torch.eye(*sizes[-2:]) + 0.1 * torch.rand(sizes))
        else:
            start = self._random_matrices(sizes)
        self.weights = nn.Parameter(start)
        self.noise = weight_noise(self.weights, self.weight_spread, settings.weight_prior)

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        """The parents' activation logits [P, 1, J, B] and poses [P, D, J, B]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method route(votes)")

    def add_loss(self, term: Tensor) -> None:
        """Add a scalar, meant as a mean over the batch, to this step's loss."""
        if not isinstance(term, Tensor) or term.ndim:
            raise ValueError("add_loss takes a scalar tensor; take the mean first")
        if not torch.compiler.is_exporting():
            self.terms.append(term)

    def forward(
        self, active_HWIB: Tensor, poses_HWICRB: Tensor, *more: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The parents' activation logits and poses, laid out like the parts."""
        self.terms = []
        with _full_precision(self.weights.device.type):
            dtype = self.weights.dtype
            parents = self.route(self._votes(active_HWIB.to(dtype), poses_HWICRB.to(dtype)), *more)
        self._check_parents(parents, batch=active_HWIB.shape[-1])
        grid = self.shape.parent_grid
        logits_PJB = parents[0].squeeze(1)
        poses_PJQRB = parents[1].transpose(1, 2).unflatten(2, (self.shape.pose, -1))
        return logits_PJB.unflatten(0, grid), poses_PJQRB.unflatten(0, grid)

    def _check_parents(self, parents: Any, batch: int) -> None:
        shape = self.shape
        of_logits = [shape.positions, 1, shape.parents, batch]
        of_poses = [shape.positions, shape.pose**2, shape.parents, batch]
        got = []
        if parents is not None:
            got = [list(getattr(part, "shape", ())) for part in parents]
        if got != [of_logits, of_poses]:
            raise ValueError(
                f"{type(self).__name__}.route should return {of_logits} logits and {of_poses} "
                f"poses, not shapes {got}"
            )

    def unused_members(self) -> Iterator[str]:
        """Sentences on what a user's class defines that has no effect."""
        return unused_in_routing(type(self), type(self.settings), dir(CapsuleLayer))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"terms": []}  # a step's graph cannot be copied

    # What follows is for the shipped methods to override.

    @staticmethod
    def _as_capsules(active: Tensor, poses: Tensor) -> tuple[Tensor, Tensor]:
        """The activations and poses [..., D, J, B] that a layer's output stands for."""
        return active, poses

    def _matrix_sizes(self) -> tuple[int, ...]:
        """[K, I, J, C, Q]. With C = D, a vote is a vector times a matrix, and is stored."""
        shape = self.shape
        offsets = 1 if shape.is_last else shape.window.area
        return offsets, shape.parts, shape.parents, shape.pose, shape.pose

    def _random_matrices(self, sizes: tuple[int, ...]) -> Tensor:
        return self.weight_spread * torch.randn(sizes)

    def _matrices(self) -> Tensor:
        return self.weights

    def _prepare(self, poses_HWDIB: Tensor) -> Tensor:
        """The poses that vote."""
        return poses_HWDIB

    def _offsets(self) -> Tensor | None:
        """[N or 1, D, J or 1] to add to the votes, which are stored if it has N."""
        return None

    def _votes(self, active_HWIB: Tensor, poses_HWICRB: Tensor) -> LayerVotes:
        weights = self.noise(self._matrices())
        window = self.shape.window
        offsets = self._offsets()
        poses_HWIDB = self._prepare(poses_HWICRB.flatten(3, 4).transpose(2, 3)).transpose(2, 3)
        poses = self._padded(poses_HWIDB.unflatten(3, (weights.shape[3], -1)))
        active = self._padded(active_HWIB)
        literal = self.form == "literal"
        is_square = poses.shape[3] == poses.shape[4] == weights.shape[4]
        if is_square and (offsets is None or (len(offsets) == 1 and not literal)):
            shift = None if offsets is None else offsets[0, :, :, None]
            votes = cast_votes(self.form, poses, weights, window)
            return LayerVotes(votes, active, self.links, shift)
        kind = FormedVotes if literal else StoredVotes
        formed = kind(poses, weights, window)
        if offsets is not None:
            formed.add(offsets.mT)
        return LayerVotes(formed, active, self.links)

    def _padded(self, grid: Tensor) -> Tensor:
        """Padding is inactive, so it adds nothing to any parent."""
        padding = self.shape.padding
        if not padding:
            return grid
        return F.pad(grid, [0, 0] * (grid.ndim - 2) + [padding] * 4)


def length_logit(poses: Tensor) -> Tensor:
    """For [..., D, J, B]. Its logistic function is the squashed length, |s|² / (1 + |s|²)."""
    return (poses.square().sum(-3, keepdim=True) + _SQUARE_FLOOR).log()


def truncated_normal(sizes: tuple[int, ...], deviation: float) -> Tensor:
    """Cut off at two deviations, as TensorFlow does it."""
    return deviation * nn.init.trunc_normal_(torch.empty(sizes))


def he_normal(sizes: tuple[int, ...], fan_in: int) -> Tensor:
    """As Keras draws it: cut off, and widened to make up for that."""
    return truncated_normal(sizes, math.sqrt(2 / fan_in) / _TRUNCATED_DEVIATION)


def _full_precision(device: str) -> AbstractContextManager[object]:
    """The variance is a difference of nearly equal sums, which half precision cannot hold."""
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()
