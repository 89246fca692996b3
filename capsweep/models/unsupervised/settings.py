"""Settings of the unsupervised models. They need no torch."""

from typing import Annotated

from pydantic import Field

from capsweep.fields import Count, NonNegative, Positive, Whole
from capsweep.models.geometry import ImageShape, format_size
from capsweep.models.settings import ModelSettings

Widths = Annotated[list[Count], Field(min_length=2)]


class _OfSquares(ModelSettings):
    def check_fit(self, shape: ImageShape) -> None:
        if shape.height != shape.width:
            raise ValueError(
                f"size {format_size(shape.size)} is not square, and the models without labels "
                f"take only squares. Give one number, such as {min(shape.sides)}"
            )


class TemplateSettings(_OfSquares):
    """What the two models that draw with templates share."""

    parts: Count = 16  #: Templates. An image uses each at most once.
    objects: Count = 32  #: Top-level capsules.
    template: Annotated[Count, Field(ge=3)] = 9  #: A template's side in pixels.
    window: Count = 14  #: Parts are clipped to this side. Keep it near 1.5 × `template`.
    widths: Widths = [16, 32, 32]  #: Channels of each of the encoder's convolutions.
    hidden: Whole = 256  #: Units of the network that lets parts see each other; 0 for none.
    noise: Positive = 0.12  #: A pixel's standard deviation. Lower values favour detail.

    def check_fit(self, shape: ImageShape) -> None:
        super().check_fit(shape)
        if shape.height < self.template:
            raise ValueError(shape.too_small(f"a template has {self.template} pixels a side"))


class GenerativeSettings(TemplateSettings):
    """The generative capsule model."""

    middle: list[Count] = []  #: Capsules in each level between parts and objects, lowest first.
    temperature: Positive = 0.5  #: The temperature of parts' relaxed presences in training.
    #: Weight of the KL from uniform of the parents' use over a batch. With 0, most go unused.
    balance: NonNegative = 150.0
    #: Turn each image to a learned orientation before encoding it, so that poses follow a turn.
    canonicalise: bool = False
    #: A prior of exactly one object, whose parts deform together. Its samples are coherent.
    single_object: bool = False


class ScaeSettings(TemplateSettings):
    """The stacked capsule autoencoder."""

    noise: Positive = 0.2
    features: Count = 8  #: A part's special features, which also tint its template.
    set_layers: Count = 1  #: Self-attention layers of the set transformer.
    set_width: Count = 16  #: The width of those layers.
    code: Count = 32  #: The set transformer's outputs for each object.
    object_hidden: Count = 32  #: Hidden units of each object's own decoder.
    presence_noise: NonNegative = 4.0  #: Width of the uniform training noise on presence logits.
    active_objects: Positive = 4.3  #: The target for the sum of an image's object presences.
    prior_within: NonNegative = 2.0  #: Weight of the squared miss of that target.
    prior_between: NonNegative = 3.0  #: The same for `objects` × each object's batch mean.
    posterior_within: NonNegative = 3.0  #: Weight of the entropy of objects' shares of an image.
    posterior_between: NonNegative = 30.0  #: Weight of the negative entropy of shares of a batch.
    deformation: NonNegative = 1000.0  #: Weight of half the squared changes to relative poses.


class VaeSettings(_OfSquares):
    """The convolutional variational autoencoder."""

    latent: Count = 128  #: Dimensions of the code.
    widths: Widths = [16, 32, 32]  #: Channels of each 4×4 convolution of stride 2.
    hidden: Count = 128  #: Units between the convolutions and the code, on each side.
    noise: Positive = 0.12  #: A pixel's standard deviation.
    #: Move each image's centre of mass to the middle before encoding it, so as to follow shifts.
    centre: bool = False

    def check_fit(self, shape: ImageShape) -> None:
        super().check_fit(shape)
        if shape.height < 2 ** len(self.widths):
            raise ValueError(
                f"size {shape.size} is too small: {len(self.widths)} convolutions of stride 2 "
                f"need images of at least {2 ** len(self.widths)} pixels a side"
            )
