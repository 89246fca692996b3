"""Settings of the rivals in their authors' form. The defaults are the released networks'."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from capsweep.fields import Count, NonNegative, Positive, SettingProblem
from capsweep.models import settings
from capsweep.models.geometry import ImageShape, LayerShape, Sides, Window
from capsweep.models.settings import (
    CapsuleSettings,
    Depth,
    Iterations,
    Paddings,
    PoseNorm,
    Probabilities,
    Sizes,
    Widths,
)

Convolutions = list[tuple[int, int, int]]  # each one's kernel, stride and padding


class _WithCoordinates(CapsuleSettings):
    #: Add to two entries of the class layer's votes, as the authors' code does.
    coordinate_addition: bool = True

    @model_validator(mode="after")
    def _poses_hold_coordinates(self) -> Self:
        if self.coordinate_addition and self.pose_size < 2:
            raise SettingProblem("pose_size", "should be at least 2 for coordinate_addition")
        return self


class OwnConvolutions(CapsuleSettings):
    """`stem: conv` means the authors' convolutions, in place of the first window."""

    def convolutions(self, image: Sides) -> Convolutions:
        raise NotImplementedError

    def grid(self, image: Sides) -> Sides:
        if self.stem != "conv":
            return super().grid(image)
        grid = image
        for kernel, stride, padding in self.convolutions(image):
            grid = Window(kernel, stride).positions(grid, padding)
        return grid

    def smallest_input(self, first: int = 0) -> int:
        if first or self.stem != "conv":
            return super().smallest_input(first)
        needed = super().smallest_input(1)
        size = 1
        while min(self.grid((size, size))) < needed:
            size += 1
        return size


class AuthorsEmSettings(settings.EmSettings, _WithCoordinates):
    widths: Widths = [32, 32, 32, 32]
    pose_norm: PoseNorm = False
    activation_norm: bool = False
    #: λ is this times 1 − 0.95^round, and a quarter of that in the class layer.
    inverse_temperature: Positive = 0.01
    extra_variance: Positive = 5e-4
    #: The share of the way from 0.2 to 0.9 that the spread loss's margin goes in a run. A study's
    #: default is 0, since in the authors' code the margin is below 0.3 for 100,000 steps.
    margin_rise: Annotated[NonNegative, Field(le=1)] = 1.0


class AuthorsVbSettings(settings.VbSettings, _WithCoordinates):
    pose_norm: PoseNorm = "by_type"
    probabilities: Probabilities = "softmax_of_activations"

    def affine_norms(self, index: int) -> tuple[bool, bool]:
        return index == 0, index == 0


class AuthorsDynamicSettings(settings.DynamicSettings, OwnConvolutions):
    depth: Depth = 0
    widths: Widths = [256, 32]
    reconstruction: NonNegative = 5e-4
    primary_size: Count = 8  #: The numbers in a primary capsule's pose.

    @property
    def primary_pose(self) -> tuple[int, int]:
        return self.primary_size, 1

    def convolutions(self, image: Sides) -> Convolutions:
        return [(9, 1, 0), (9, 2, 0)]


class AuthorsSelfRoutingSettings(settings.SelfRoutingSettings, OwnConvolutions):
    depth: Depth = 0
    widths: Widths = [128, 32]
    strides: Sizes = [2, 1]
    padding: Paddings = [0, 1]

    def affine_norms(self, index: int) -> tuple[bool, bool]:
        return True, True

    def convolutions(self, image: Sides) -> Convolutions:
        return [(3, 1, 1), (3, 2, 1)] * 3


class AuthorsInvertedAttentionSettings(settings.InvertedAttentionSettings, OwnConvolutions):
    widths: Widths = [128, 32, 32, 32]

    def convolutions(self, image: Sides) -> Convolutions:
        return [(3, 2, 1)]  # the others keep the size


class HeinsenSettings(OwnConvolutions):
    depth: Depth = 1
    widths: Widths = [64, 64, 64]
    pose_norm: PoseNorm = False
    activation_norm: bool = False
    iterations: Iterations = 3  #: Rounds of routing.

    def convolutions(self, image: Sides) -> Convolutions:
        # Without padding, 32 pixels would leave one position, and 28 none.
        padding = 1 if min(image) < 64 else 0
        return [(3, 1, padding), (3, 2, padding)] * 3

    def windows(self) -> list[tuple[Window, int]]:
        """The layers have none: each takes the whole grid, which `layer_shapes` knows."""
        of_capsules = [(Window(1, 1), 0)] * (self.routing_layers - 1)
        return [super().windows()[0], *of_capsules]

    def layer_shapes(self, shape: ImageShape, grid: Sides | None = None) -> list[LayerShape]:
        first, *later = super().layer_shapes(shape, grid)
        layers = [replace(first, window=Window.over(first.grid))]
        for layer in later:
            layers.append(replace(layer, grid=(1, 1), window=Window(1, 1)))
        return layers
