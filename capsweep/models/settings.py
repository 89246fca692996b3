"""Settings of the shipped models, apart from their code so that checking them needs no torch."""

from typing import Annotated, Literal

from pydantic import Field

from capsweep.fields import Count, Positive, Settings
from capsweep.models.geometry import ImageShape, smallest_image

# Outside this range float32 cannot hold the posterior's gradients.
Concentration = Annotated[Positive, Field(ge=1e-6, le=1e8)]


class ModelSettings(Settings):
    """The keyword arguments of one model."""

    def check_fit(self, shape: ImageShape) -> None:
        """Raise `ValueError` if the model cannot take such images."""


class UncertainSettings(ModelSettings):
    """The routing-uncertainty CapsNet; docs/model.md explains each setting."""

    widths: Annotated[list[Count], Field(min_length=4, max_length=4)] = [64, 8, 16, 16]
    prior: Literal["dirichlet"] = "dirichlet"
    concentration: Concentration = 1.0
    initial_concentration: Concentration | None = None
    input_norm: bool = False
    pose_norm: bool = True
    activation_norm: bool = True
    probabilities: Literal["softmax", "proportional"] = "softmax"

    def check_fit(self, shape: ImageShape) -> None:
        if shape.size < smallest_image():
            raise ValueError(
                f"size {shape.size} is too small: the capsule layers need images of "
                f"at least {smallest_image()} pixels a side"
            )
