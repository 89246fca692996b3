"""A user's routing method that takes formed votes: its base class, and the layer that runs it.

Shapes: B batch; P parent positions; N parts in a window; J parent types; D numbers in a pose.
"""

import inspect
from collections.abc import Iterator

from torch import Tensor, nn

from capsweep.errors import InputError
from capsweep.models.capsnet import Capsules
from capsweep.models.geometry import LayerShape
from capsweep.models.optional_methods import unused_in_routing
from capsweep.models.routing.base import CapsuleLayer
from capsweep.models.routing.operations import LayerVotes
from capsweep.models.settings import CapsuleSettings

_MARGIN = 1e-6  # keeps the logit of an activation finite
_SLACK = 1e-3  # for rounding


class Routing(nn.Module):
    """Subclass this and write `route`. Class attributes with a type become settings.

    A model makes one instance for each layer. To give it parameters, extend `__init__`.
    """

    def __init__(self, parts: int, parents: int, pose: int) -> None:
        """`parts` is N, `parents` is J and `pose` is D. The settings are already in place."""
        super().__init__()

    def route(self, parts: Capsules, votes: Tensor) -> Capsules:
        """The parents, from the parts in their windows and the votes [B, P, N, J, D]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method route(parts, votes)")

    def softmax_over_parents(self, logits: Tensor) -> Tensor:
        """For [B, P, N, J]: over all of a part's parents, at whatever position."""
        return self.__dict__["_layer"].softmax_over_parents(logits)

    def add_loss(self, term: Tensor) -> None:
        """Add a scalar, meant as a mean over the batch, to this step's loss."""
        self.__dict__["_layer"].add_loss(term)


def check_signatures(kind: type) -> None:
    """Raise `InputError` unless the class can be made and called as the backbone does it."""
    calls: dict[str, tuple[str, ...]]
    calls = {"__init__": ("parts", "parents", "pose"), "route": ("parts", "votes")}
    if issubclass(kind, CapsuleLayer):
        calls = {"__init__": ("shape", "settings"), "route": ("votes",)}
    for name, arguments in calls.items():
        function = inspect.getattr_static(kind, name)
        if inspect.isfunction(function):
            try:
                inspect.signature(function, follow_wrapped=False).bind("self", *arguments)
            except TypeError:
                raise InputError(
                    f"{kind.__name__}.{name} takes {inspect.signature(function)}, but should take "
                    f"(self, {', '.join(arguments)})"
                ) from None


class OwnRouting(CapsuleLayer):
    """Forms the votes, and translates to and from the batch-first layout."""

    def __init__(self, shape: LayerShape, settings: CapsuleSettings, kind: type[Routing]) -> None:
        super().__init__(shape, settings)
        self.checked = False
        method = kind.__new__(kind)
        own = type(settings).model_fields.keys() - CapsuleSettings.model_fields.keys()
        for name in own:
            method.__dict__[name] = getattr(settings, name)
        method.__dict__["_layer"] = self  # past `__setattr__`, which would make it a submodule
        sizes = (shape.window.area * shape.parts, shape.parents, shape.pose**2)
        kind.__init__(method, *sizes)
        self.method = method

    def route(self, votes: LayerVotes) -> tuple[Tensor, Tensor]:
        formed_BPNJD = self._transposed(votes.formed().permute(4, 0, 1, 3, 2))
        parts = Capsules(
            votes.activations[:, :, 0].movedim(-1, 0), self._transposed(votes.poses.movedim(-1, 0))
        )
        parents = self.method.route(parts, formed_BPNJD)
        wanted = [*formed_BPNJD.shape[:2], self.shape.parents]
        got = [list(getattr(part, "shape", ())) for part in parents or ()]
        if got != [wanted, [*wanted, self.shape.pose**2]]:
            raise ValueError(
                f"{type(self.method).__name__}.route should return Capsules with {wanted} "
                f"activations and {[*wanted, self.shape.pose**2]} poses, not shapes {got}"
            )
        activations, poses = parents
        if not self.checked:  # once, since it waits for the device
            if ((activations < -_SLACK) | (activations > 1 + _SLACK)).any():
                raise ValueError(
                    f"{type(self.method).__name__}.route should return activations from 0 to 1; "
                    "if they are logits, take their sigmoid"
                )
            self.checked = True
        logits_PJB = activations.logit(_MARGIN).movedim(0, -1).contiguous()
        poses_PJDB = self._transposed(poses).movedim(0, -1).contiguous()
        return logits_PJB[:, None], poses_PJDB.transpose(1, 2)

    def softmax_over_parents(self, logits_BPNJ: Tensor) -> Tensor:
        weights = self.links.softmax(logits_BPNJ.movedim(0, -1), floor=0)
        return self.links.in_force(weights).movedim(-1, 0)

    def unused_members(self) -> Iterator[str]:
        return unused_in_routing(type(self.method), type(self.settings), ["route"])

    def _transposed(self, poses: Tensor) -> Tensor:
        """Matrices [..., D], from column by column to row by row, or back."""
        return poses.unflatten(-1, (self.shape.pose, -1)).mT.flatten(-2)
