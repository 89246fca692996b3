"""Settings of the shipped models, apart from their code so that checking them needs no torch.

docs/model.md and docs/rivals.md explain each one.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from capsweep.fields import Count, NonNegative, Positive, SettingProblem, Settings, Whole, one_rule
from capsweep.models.geometry import ImageShape, LayerShape, Window

# Outside this range float32 cannot hold the posterior's gradients.
Concentration = Annotated[Positive, Field(ge=1e-6, le=1e8)]
Concentrations = Annotated[
    Annotated[Concentration, Tag("<one>")] | Annotated[list[Concentration], Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list | tuple) else "<one>"),
]
Iterations = Annotated[Count, Field(le=100)]
PoseNorm = Annotated[bool | Literal["by_type"], one_rule("should be true, false or by_type")]
Loss = Literal["cross_entropy", "spread", "margin"]
Probabilities = Literal["softmax", "proportional"]

_USUAL_DEPTH = 2


class ModelSettings(Settings):
    """The keyword arguments of one model."""

    def check_fit(self, shape: ImageShape) -> None:
        """Raise `ValueError` if the model cannot take such images."""


class CapsuleSettings(ModelSettings):
    """The backbone. Lists run from the convolution upwards, and their last item repeats."""

    stem: str = "conv"
    depth: Annotated[Whole, Field(le=32)] | None = None
    widths: Annotated[list[Count], Field(min_length=2, max_length=34)] = [64, 8, 16, 16]
    kernels: Annotated[list[Count], Field(min_length=1)] = [5, 3, 3]
    strides: Annotated[list[Count], Field(min_length=1)] = [2, 2, 1]
    padding: Annotated[list[Whole], Field(min_length=1)] = [0, 0, 0]
    pose_size: Annotated[Count, Field(le=8)] = 4
    input_norm: bool = False
    matrix_init: Literal["normal", "identity"] = "normal"
    pose_norm: PoseNorm = True
    activation_norm: bool = True
    probabilities: Probabilities = "softmax"
    loss: Loss = "cross_entropy"

    @field_validator("stem")
    @classmethod
    def _is_a_stem(cls, stem: str) -> str:
        if stem not in ("conv", "deep") and ":" not in stem:
            raise ValueError("should be conv, deep, or your own as my_module:build")
        return stem

    @field_validator("widths")
    @classmethod
    def _are_enough(cls, widths: list[int], info: ValidationInfo) -> list[int]:
        if info.data.get("depth") is None and len(widths) < _USUAL_DEPTH + 2:
            raise ValueError("should have at least 4 items. For a shallower model, set depth")
        return widths

    @field_validator("kernels", "strides", "padding", mode="before")
    @classmethod
    def _one_for_all(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [given]

    @model_validator(mode="after")
    def _windows_hold_parts(self) -> Self:
        for window, padding in self.windows():
            if padding >= window.kernel:
                raise SettingProblem("padding", f"should be below the kernel, {window.kernel}")
        for name in ("kernels", "strides", "padding"):
            given = getattr(self, name)
            if self.depth is None and len(given) > self.routing_layers:
                raise SettingProblem(name, f"these widths need {self.routing_layers} items")
        return self

    @property
    def routing_layers(self) -> int:
        """The convolutional capsule layers and the class layer."""
        return len(self.widths) - 1 if self.depth is None else self.depth + 1

    @property
    def weight_prior(self) -> float | None:
        """The deviation of the weights' prior, if they have one."""
        return None

    def windows(self) -> list[tuple[Window, int]]:
        """Each window and its padding: the convolution's, then the capsule layers'."""
        return [
            (Window(_at(self.kernels, n), _at(self.strides, n)), _at(self.padding, n))
            for n in range(self.routing_layers)
        ]

    def grid(self, size: int) -> int:
        """The side of the primary capsules' grid, unless the stem is a user's own."""
        window, padding = self.windows()[0]
        return window.positions(size + 2 * padding)

    def layer_shapes(self, shape: ImageShape, grid: int | None = None) -> list[LayerShape]:
        size, layers = grid or self.grid(shape.size), []
        for index, (window, padding) in enumerate(self.windows()[1:]):
            types = (_at(self.widths, index + 1), _at(self.widths, index + 2))
            layers.append(LayerShape(size, window, *types, padding, self.pose_size, index))
            size = layers[-1].side
        types = (_at(self.widths, len(layers) + 1), shape.classes)
        last = LayerShape(size, Window(size, 1), *types, 0, self.pose_size, len(layers), True)
        return [*layers, last]

    def smallest_input(self, first: int = 0) -> int:
        """The side that the window with this number needs."""
        smallest = 1
        for window, padding in reversed(self.windows()[first:]):
            smallest = max(1, (smallest - 1) * window.stride + window.kernel - 2 * padding)
        return smallest

    def check_fit(self, shape: ImageShape) -> None:
        if ":" not in self.stem and shape.size < (smallest := self.smallest_input()):
            raise ValueError(
                f"size {shape.size} is too small: the capsule layers need images of "
                f"at least {smallest} pixels a side"
            )


class UncertainSettings(CapsuleSettings):
    prior: Literal["dirichlet", "logistic_normal", "beta", "uniform"] = "dirichlet"
    concentration: Concentrations = 1.0
    initial_concentration: Concentrations | None = None
    normalise_over: Literal["objects", "parts"] = "objects"
    activation: Literal["entropy", "norm"] = "entropy"
    weight_posterior: Literal["point", "gaussian"] = "point"
    weight_prior_deviation: Positive = 1.0

    @model_validator(mode="after")
    def _has_one_for_each_layer(self) -> Self:
        for name in ("concentration", "initial_concentration"):
            given = getattr(self, name)
            if isinstance(given, list) and len(given) != self.routing_layers:
                rule = f"should be one number, or one for each of the {self.routing_layers} layers"
                raise SettingProblem(name, rule)
        return self

    @property
    def weight_prior(self) -> float | None:
        return self.weight_prior_deviation if self.weight_posterior == "gaussian" else None

    def concentrations(self, layer: int) -> tuple[float, float]:
        """The prior's, and where the posterior starts."""
        prior, initial = self.concentration, self.initial_concentration or self.concentration
        return (
            prior[layer] if isinstance(prior, list) else prior,
            initial[layer] if isinstance(initial, list) else initial,
        )


class EmSettings(CapsuleSettings):
    iterations: Iterations = 3
    inverse_temperature: Positive = 0.1
    extra_variance: NonNegative = 0.5
    loss: Loss = "spread"


class VbSettings(CapsuleSettings):
    iterations: Iterations = 3


class DynamicSettings(CapsuleSettings):
    iterations: Iterations = 3
    pose_norm: PoseNorm = False
    activation_norm: bool = False
    probabilities: Probabilities = "proportional"
    loss: Loss = "margin"


class SelfRoutingSettings(CapsuleSettings):
    activation_norm: bool = False
    probabilities: Probabilities = "proportional"


class InvertedAttentionSettings(CapsuleSettings):
    iterations: Iterations = 2
    pose_norm: PoseNorm = False
    activation_norm: bool = False


class CnnSettings(ModelSettings):
    filters: Annotated[list[Count], Field(min_length=1, max_length=10)] = [32, 64, 128]
    hidden: Count = 1024
    dropout: Annotated[NonNegative, Field(lt=1)] = 0.5

    def check_fit(self, shape: ImageShape) -> None:
        if shape.size < (smallest := 2 ** len(self.filters)):
            raise ValueError(f"size {shape.size} is too small: the pooling needs {smallest} pixels")


class PooledCnnSettings(ModelSettings):
    filters: Annotated[list[Count], Field(min_length=1, max_length=32)] = [24, 32, 48, 48, 48]


class ResNetSettings(ModelSettings):
    base_filters: Count = 16
    blocks: Annotated[Count, Field(le=200)] = 3

    def check_fit(self, shape: ImageShape) -> None:
        if shape.size < 5:
            raise ValueError(f"size {shape.size} is too small: the strides need 5 pixels")


def _at(items: list[int], index: int) -> int:
    return items[min(index, len(items) - 1)]
