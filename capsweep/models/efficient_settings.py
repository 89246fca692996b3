"""Settings of Efficient-CapsNet. The defaults are those of the released networks."""

from typing import Literal

from capsweep.fields import Count
from capsweep.models.authors_settings import Convolutions, OwnConvolutions
from capsweep.models.geometry import Sides
from capsweep.models.settings import Depth, Loss, PoseNorm, Probabilities, Widths

_SMALLNORB_SIDE = 48
_SMALLEST_MAPS = 2  # normalising an image's one position would erase it


class EfficientSettings(OwnConvolutions):
    depth: Depth = 0
    widths: Widths = [128, 16]
    pose_norm: PoseNorm = False
    activation_norm: bool = False
    probabilities: Probabilities = "proportional"
    loss: Loss = "margin"
    primary_size: Count = 8  #: The numbers in a primary capsule's pose.
    #: Which of the authors' convolutions. By default, `smallnorb` from 48 pixels a side.
    network: Literal["mnist", "smallnorb"] | None = None

    @property
    def primary_pose(self) -> tuple[int, int]:
        return self.primary_size, 1

    def network_for(self, image: Sides) -> str:
        return self.network or ("mnist" if min(image) < _SMALLNORB_SIDE else "smallnorb")

    def convolutions(self, image: Sides) -> Convolutions:
        first = (5, 1, 0) if self.network_for(image) == "mnist" else (7, 2, 0)
        return [first, (3, 1, 0), (3, 1, 0), (3, 2, 0)]

    def maps(self, image: Sides) -> Sides:
        """The height and width of the last convolution's output."""
        return super().grid(image)

    def grid(self, image: Sides) -> Sides:
        """The depthwise convolution covers all of the maps, so it leaves one position."""
        if self.stem != "conv":
            return super().grid(image)
        return (1, 1) if min(self.maps(image)) >= _SMALLEST_MAPS else (0, 0)

    def smallest_input(self, first: int = 0) -> int:
        if not first and self.stem == "conv" and super().smallest_input(1) > 1:
            raise ValueError(
                "size cannot make room for these capsule layers, as the authors' convolutions "
                "leave one position. Set model.depth: 0, or choose another model.stem"
            )
        return super().smallest_input(first)
