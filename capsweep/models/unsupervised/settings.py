"""Settings of the unsupervised models; docs/generative.md explains each. They need no torch."""

from typing import Annotated

from pydantic import Field

from capsweep.fields import Count, NonNegative, Positive, Whole
from capsweep.models.geometry import ImageShape
from capsweep.models.settings import ModelSettings

Widths = Annotated[list[Count], Field(min_length=2)]


class CapsuleSettings(ModelSettings):
    """What the two models that draw with templates share."""

    parts: Count = 16
    objects: Count = 32
    template: Annotated[Count, Field(ge=3)] = 9
    window: Count = 14
    widths: Widths = [16, 32, 32]
    hidden: Whole = 256
    noise: Positive = 0.12

    def check_fit(self, shape: ImageShape) -> None:
        if shape.size < self.template:
            raise ValueError(
                f"size {shape.size} is too small: a template has {self.template} pixels a side"
            )


class GenerativeSettings(CapsuleSettings):
    """The generative capsule model."""

    middle: list[Count] = []
    temperature: Positive = 0.5
    balance: NonNegative = 150.0


class ScaeSettings(CapsuleSettings):
    """The stacked capsule autoencoder."""

    noise: Positive = 0.2
    features: Count = 8
    set_layers: Count = 1
    set_width: Count = 16
    code: Count = 32
    object_hidden: Count = 32
    presence_noise: NonNegative = 4.0
    active_objects: Positive = 4.3
    prior_within: NonNegative = 2.0
    prior_between: NonNegative = 3.0
    posterior_within: NonNegative = 3.0
    posterior_between: NonNegative = 30.0
    deformation: NonNegative = 1000.0


class VaeSettings(ModelSettings):
    """The convolutional variational autoencoder."""

    latent: Count = 128
    widths: Widths = [16, 32, 32]
    hidden: Count = 128
    noise: Positive = 0.12

    def check_fit(self, shape: ImageShape) -> None:
        if shape.size < 2 ** len(self.widths):
            raise ValueError(
                f"size {shape.size} is too small: {len(self.widths)} convolutions of stride 2 "
                f"need images of at least {2 ** len(self.widths)} pixels a side"
            )
