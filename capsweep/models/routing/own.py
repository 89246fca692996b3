"""A user's own routing method: the class to subclass, and the layer that runs it.

Shapes: B batch; P parent positions; N parts in a window; J parent types; D numbers in a pose.
"""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from capsweep.errors import InputError, nearest
from capsweep.models import optional_methods
from capsweep.models.geometry import LayerShape
from capsweep.models.routing.base import IterativeLayer
from capsweep.models.settings import CapsuleSettings
from capsweep.models.votes.base import Votes
from capsweep.models.votes.literal import FormedVotes, gather_windows

_MARGIN = 1e-6  # keeps the logit of an activation finite
_SLACK = 1e-3  # for rounding


class Capsules(NamedTuple):
    """`activations` is [B, P, N or J], from 0 to 1, and `poses` is [B, P, N or J, D]."""

    activations: Tensor
    poses: Tensor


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
        return self.__dict__["_layer"].compete_batch_first(logits)

    def add_loss(self, term: Tensor) -> None:
        """Add a scalar, meant as a mean over the batch, to this step's loss."""
        self.__dict__["_layer"].add_term(term)


def check_signatures(kind: type[Routing]) -> None:
    """Raise `InputError` unless the class can be made and called as the backbone does it."""
    calls = {"__init__": ("parts", "parents", "pose"), "route": ("parts", "votes")}
    for name, arguments in calls.items():
        if inspect.isfunction(function := inspect.getattr_static(kind, name)):
            try:
                inspect.signature(function, follow_wrapped=False).bind("self", *arguments)
            except TypeError:
                raise InputError(
                    f"{kind.__name__}.{name} takes {inspect.signature(function)}, but should take "
                    f"(self, {', '.join(arguments)})"
                ) from None


class OwnRouting(IterativeLayer):
    """Forms the votes, and translates to and from the batch-first layout."""

    def __init__(self, shape: LayerShape, settings: CapsuleSettings, kind: type[Routing]) -> None:
        super().__init__(shape, settings)
        self.terms: list[Tensor] = []
        self.checked = False
        method = kind.__new__(kind)
        own = type(settings).model_fields.keys() - CapsuleSettings.model_fields.keys()
        method.__dict__.update({name: getattr(settings, name) for name in own}, _layer=self)
        sizes = (shape.window.kernel**2 * shape.parts, shape.parents, shape.pose**2)
        kind.__init__(method, *sizes)
        self.method = method
        self.own_settings = sorted(own)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"terms": []}  # a step's graph cannot be copied

    def route(self, active_HWIB: Tensor, votes: Votes) -> tuple[Tensor, Tensor]:
        formed = FormedVotes(votes.poses_HWICRB, votes.weights_KIJCQ, votes.window).formed_PKIJQRB
        parts = Capsules(
            gather_windows(active_HWIB, votes.window).flatten(1, 2).movedim(-1, 0),
            _batch_first(gather_windows(votes.poses_HWICRB, votes.window)),
        )
        self.terms = []
        parents = self.method.route(parts, _batch_first(formed))
        wanted = [formed.shape[-1], len(formed), self.shape.parents]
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
        poses_PJQRB = poses.unflatten(-1, (self.shape.pose, -1)).mT.movedim(0, -1)
        return activations.logit(_MARGIN).movedim(0, -1).contiguous(), poses_PJQRB.contiguous()

    def compete_batch_first(self, logits_BPNJ: Tensor) -> Tensor:
        logits_PKIJB = logits_BPNJ.movedim(0, -1).unflatten(1, (-1, self.shape.parts))
        return self.compete(logits_PKIJB.contiguous()).flatten(1, 2).movedim(-1, 0)

    def unused_members(self) -> Iterator[str]:
        """Sentences on what the user's class defines that has no effect."""
        kind, backbone = type(self.method), CapsuleSettings.model_fields
        for name in optional_methods.unread_members(kind):
            whole = f"{kind.__name__}.{name}"
            if callable(getattr(kind, name)):
                if nearest(name, optional_methods.ARGUMENTS):
                    yield f"{whole} is never called (a routing method has add_loss for its terms)"
                elif name == "forward" or (name != "route" and nearest(name, ["route", "init"])):
                    yield f"{whole} is never called (capsweep calls __init__ and route)"
            elif name in backbone:
                if not any(name in inspect.get_annotations(base) for base in kind.__mro__):
                    yield f"{whole} is not used, as only an attribute with a type is a setting"
            elif near := nearest(name, backbone):
                yield f"{whole} is never read (the backbone's setting is {near[0]})"
        for name in (name for base in optional_methods.own_classes(kind) for name in vars(base)):
            if name in ("_init_", "__init", "__init_", "_init__", "__int__", "__innit__"):
                yield f"{kind.__name__}.{name} is never called (Python calls __init__)"
        for name in self.own_settings:
            if optional_methods.is_overwritten(kind, name):
                yield f"model.{name} is not used, as {kind.__name__}.__init__ overwrites it"

    def add_term(self, term: Tensor) -> None:
        if not isinstance(term, Tensor) or term.ndim:
            raise ValueError("add_loss takes a scalar tensor; take the mean first")
        self.terms.append(term)


def _batch_first(matrices: Tensor) -> Tensor:
    """[P, K, I, ..., C, R, B] to [B, P, N, ..., D], with each matrix row by row."""
    return matrices.flatten(1, 2).movedim(-1, 0).mT.flatten(-2)
