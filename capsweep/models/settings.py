"""Settings of the shipped models, apart from their code so that checking them needs no torch."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from capsweep.fields import (
    Count,
    Mark,
    NonNegative,
    Positive,
    SettingProblem,
    Settings,
    Whole,
    one_rule,
)
from capsweep.models.geometry import ImageShape, LayerShape, Sides, Window

# Outside this range float32 cannot hold the posterior's gradients.
Concentration = Annotated[Positive, Field(ge=1e-6, le=1e8)]
Concentrations = Annotated[
    Annotated[Concentration, Tag("<one>")] | Annotated[list[Concentration], Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list | tuple) else "<one>"),
]
Iterations = Annotated[Count, Field(le=100)]
PoseNorm = Annotated[bool | Literal["by_type"], one_rule("should be true, false or by_type")]
Loss = Literal["cross_entropy", "spread", "margin"]
Probabilities = Literal["softmax", "proportional", "softmax_of_activations"]
Depth = Annotated[Whole, Field(le=32)] | None
Widths = Annotated[list[Count], Field(min_length=2, max_length=34)]
Sizes = Annotated[list[Count], Field(min_length=1)]
Paddings = Annotated[list[Whole], Field(min_length=1)]

TIMM = "timm:"  # before the name of a pretrained stem
FITTED = "fitted"
_SMALLEST_FITTED_GRID = 4
_FEWEST_FITTED_FILTERS = 16
_RESIDUAL_STAGES = 3
_USUAL_DEPTH = 2
_DOWNSAMPLE = [1, 3]
# The 3×3 convolutions that a stem adds to the first: their strides.
_STEM_STRIDES = {"deep": (1, 1), "deeper": (2, 1, 1, 1, 1, 1), "strided": (2, 1, 1, 2, 1)}


class Stage(NamedTuple):
    """Of a `fitted` stem: a 3×3 convolution, and perhaps a residual block of two more."""

    filters: int
    stride: int
    is_residual: bool


class ModelSettings(Settings):
    """The keyword arguments of one model."""

    def check_fit(self, shape: ImageShape) -> None:
        """Raise `ValueError` if the model cannot take such images."""


class CapsuleSettings(ModelSettings):
    """The backbone. Lists run from the convolution upwards, and their last item repeats."""

    #: The first layers: `conv`; `fitted`, with as many residual stages as the image needs; `deep`,
    #: with two more 3×3 convolutions than `conv`; `deeper`, with six more that halve the grid once;
    #: `strided`, with five more that halve it twice; a pretrained `timm:NAME`; or your
    #: `my_module:build`.
    stem: str = "conv"
    #: The last stage of a `timm:` stem, from 0. By default, the deepest that is large enough.
    stem_stage: Annotated[Whole, Field(le=64)] | None = None
    stem_frozen: bool = True  #: Keep the weights of a `timm:` stem as they were published.
    #: The number of convolutional capsule layers; by default, from `widths`. Lists are cut to fit.
    depth: Depth = None
    #: The convolution's filters, then the capsule types of each layer below the classes.
    widths: Widths = [64, 8, 16, 16]
    #: The window of the convolution, then of each capsule layer. The last item repeats.
    kernels: Sizes = [5, 3, 3]
    #: The strides of the same layers. A `fitted` stem chooses its own window and strides.
    strides: Sizes = [2, 2, 1]
    #: The padding of the same layers. Capsule layers are padded with inactive parts.
    padding: Paddings = [0, 0, 0]
    pose_size: Annotated[Count, Field(le=8)] = 4  #: The side of a pose matrix.
    input_norm: bool = False  #: Standardise each image inside the model.
    #: How transformation matrices start: at random, or at 0.1·I plus noise up to 0.01.
    matrix_init: Literal["normal", "identity"] = "normal"
    #: Batch-normalise the poses that enter a routing layer. `by_type` keeps each pose's shape.
    pose_norm: PoseNorm = True
    activation_norm: bool = True  #: Batch-normalise the activation logits, also of the classes.
    #: The softmax of the class logits, proportional to their logistic activations, or the softmax
    #: of those.
    probabilities: Probabilities = "softmax"
    loss: Loss = "cross_entropy"  #: `spread` and `margin` act on the class activations.
    #: The weight of a decoder's summed squared error, for which Sabour et al. have 0.0005. With 0
    #: there is no decoder.
    reconstruction: NonNegative = 0.0

    @field_validator("stem")
    @classmethod
    def _is_a_stem(cls, stem: str) -> str:
        if stem not in ("conv", FITTED, *_STEM_STRIDES) and ":" not in stem:
            raise ValueError(
                "should be conv, fitted, deep, deeper, strided, timm:NAME, or your own as "
                "my_module:build"
            )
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

    @property
    def primary_pose(self) -> tuple[int, int]:
        """The columns and rows of a primary capsule's pose."""
        return self.pose_size, self.pose_size

    def pose_entries(self, index: int) -> int:
        """The numbers in the pose of a capsule that enters this routing layer."""
        return self.pose_size**2 if index else math.prod(self.primary_pose)

    def affine_norms(self, index: int) -> tuple[bool, bool]:
        """Whether the batch norms before this layer learn a gain and shift: of logits, of poses."""
        return True, index == 0

    def windows(self) -> list[tuple[Window, int]]:
        """Each window and its padding: the convolution's, then the capsule layers'."""
        windows = []
        for index in range(self.routing_layers):
            window = Window(_at(self.kernels, index), _at(self.strides, index))
            windows.append((window, _at(self.padding, index)))
        return windows

    @property
    def stem_strides(self) -> tuple[int, ...]:
        """The strides of the stem's padded 3×3 convolutions, which follow the first window."""
        return _STEM_STRIDES.get(self.stem, ())

    def fitted_stages(self, image: Sides) -> list[Stage]:
        """A `fitted` stem halves the grid and doubles the filters while the capsule layers fit.

        Only the last stages have a residual block, and only a small image is convolved at its full
        size. So the cost grows more slowly than the image.
        """
        smallest = max(self.smallest_input(first=1), _SMALLEST_FITTED_GRID)
        halvings = 0
        while math.ceil(min(image) / 2 ** (halvings + 1)) >= smallest:
            halvings += 1
        most = self.widths[0]
        fewest = min(most, _FEWEST_FITTED_FILTERS)
        stages = []
        if halvings <= _RESIDUAL_STAGES:
            stages.append(Stage(max(most // 2**halvings, fewest), 1, is_residual=not halvings))
        for above in reversed(range(halvings)):
            stages.append(Stage(max(most // 2**above, fewest), 2, above < _RESIDUAL_STAGES))
        return stages

    def all_windows(self) -> list[tuple[Window, int]]:
        """`windows` and the stem's later convolutions, unless the stem is pretrained or own.

        A `fitted` stem has none that limits the image's size.
        """
        first, *capsules = self.windows()
        if self.stem == FITTED:
            return capsules
        of_stem = [(Window(3, stride), 1) for stride in self.stem_strides]
        return [first, *of_stem, *capsules]

    def receptive_fields(self, last: LayerShape, axis: int) -> tuple[list[float], int | None]:
        """The centres of what the class layer's parts see, and its width in pixels.

        `axis` is 0 for their rows, and 1 for their columns.
        A fitted, pretrained or own stem is taken to tile the image evenly, and gives no width.
        """
        windows = self.all_windows()
        step = 1.0  # in pixels, between neighbouring positions
        is_unknown_stem = ":" in self.stem or self.stem == FITTED
        if is_unknown_stem:
            step = last.image[axis] / last.primary_grid[axis]
            windows = self.windows()[1:]
        first_centre = (step - 1) / 2
        width = 1.0
        for window, padding in windows:
            first_centre += ((window.kernel - 1) / 2 - padding) * step
            width += (window.kernel - 1) * step
            step *= window.stride
        centres = [first_centre + step * position for position in range(last.grid[axis])]
        return centres, None if is_unknown_stem else round(width)

    def grid(self, image: Sides) -> Sides:
        """The primary capsules' grid, unless the stem is a user's own."""
        if self.stem == FITTED:
            height, width = image
            stride = math.prod(stage.stride for stage in self.fitted_stages(image))
        else:
            window, padding = self.windows()[0]
            height, width = window.positions(image, padding)
            stride = math.prod(self.stem_strides)
        return math.ceil(height / stride), math.ceil(width / stride)

    def layer_shapes(self, shape: ImageShape, grid: Sides | None = None) -> list[LayerShape]:
        primary_grid = grid = grid or self.grid(shape.sides)
        layers = []
        for index, (window, padding) in enumerate(self.windows()[1:]):
            types = (_at(self.widths, index + 1), _at(self.widths, index + 2))
            layers.append(LayerShape(grid, window, *types, padding, self.pose_size, index))
            grid = layers[-1].parent_grid
        types = (_at(self.widths, len(layers) + 1), shape.classes)
        last = LayerShape(grid, Window.over(grid), *types, 0, self.pose_size, len(layers))
        return [*layers, replace(last, is_last=True, image=shape.sides, primary_grid=primary_grid)]

    def smallest_input(self, first: int = 0) -> int:
        """The smallest side that the input of window number `first` can have."""
        windows = self.windows()[first:] if first else self.all_windows()
        smallest = 1
        for window, padding in reversed(windows):
            smallest = max(1, (smallest - 1) * window.stride + window.kernel - 2 * padding)
        return smallest

    def check_fit(self, shape: ImageShape) -> None:
        if ":" in self.stem:  # checked when the stem is built
            return
        smallest = self.smallest_input()
        if min(shape.sides) >= smallest:
            return
        message = shape.too_small(
            f"the capsule layers need images of at least {smallest} pixels a side"
        )
        if 2 in self.stem_strides and self.routing_layers > 2:
            message += f". With the {self.stem} stem, try model.depth=1 model.strides=2,1"
        raise ValueError(message)


class UncertainSettings(CapsuleSettings):
    #: The prior on connections. `beta` does not normalise them. `uniform` is the control.
    prior: Literal["dirichlet", "logistic_normal", "beta", "uniform"] = "dirichlet"
    #: The prior's concentration c, or one for each routing layer. Low values make routing sparse
    #: and noisy. For `beta` the prior is Beta(c, c); `logistic_normal` has precision c.
    concentration: Annotated[Concentrations, Mark.SAME_STEP] = 1.0
    #: Where the posterior starts. The default is `concentration`.
    initial_concentration: Annotated[Concentrations | None, Mark.SAME_STEP] = None
    #: With `parts`, each parent's connections sum to one, as in attention.
    normalise_over: Literal["objects", "parts"] = "objects"
    #: One posterior for all positions, so that the model's size does not grow with the image.
    share_connections: bool = False
    #: A parent's activation comes from its votes' entropy, or from its pose's squashed length.
    activation: Literal["entropy", "norm"] = "entropy"
    #: `gaussian` learns a mean-field posterior on matrices and filters; of stems, only on `conv`.
    weight_posterior: Literal["point", "gaussian"] = "point"
    #: The standard deviation of those weights' prior, which has zero mean.
    weight_prior_deviation: Annotated[Positive, Mark.SAME_STEP] = 1.0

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
        """A layer's concentration of the prior, and the one that its posterior starts at."""
        prior = self.concentration
        initial = self.initial_concentration or self.concentration
        return (
            prior[layer] if isinstance(prior, list) else prior,
            initial[layer] if isinstance(initial, list) else initial,
        )


class EmSettings(CapsuleSettings):
    iterations: Iterations = 3  #: Rounds of routing.
    inverse_temperature: Positive = 0.1  #: λ in the last round. It rises linearly to this.
    extra_variance: NonNegative = 0.5  #: Added to each parent's variances.
    loss: Loss = "spread"


class VbSettings(CapsuleSettings):
    iterations: Iterations = 3  #: Rounds of routing.


class DynamicSettings(CapsuleSettings):
    iterations: Iterations = 3  #: Rounds of routing.
    pose_norm: PoseNorm = False
    activation_norm: bool = False
    probabilities: Probabilities = "proportional"
    loss: Loss = "margin"


class SelfRoutingSettings(CapsuleSettings):
    activation_norm: bool = False
    probabilities: Probabilities = "proportional"


class InvertedAttentionSettings(CapsuleSettings):
    iterations: Iterations = 2  #: Rounds of routing.
    pose_norm: PoseNorm = False
    activation_norm: bool = False


class CnnSettings(ModelSettings):
    #: Filters of each stage, which has two 3×3 convolutions and a max-pool.
    filters: Annotated[list[Count], Field(min_length=1, max_length=10)] = [32, 64, 128]
    hidden: Count = 1024  #: Units of the one hidden layer.
    dropout: Annotated[NonNegative, Field(lt=1)] = 0.5  #: Dropout after the hidden layer.

    def check_fit(self, shape: ImageShape) -> None:
        smallest = 2 ** len(self.filters)
        if min(shape.sides) < smallest:
            raise ValueError(shape.too_small(f"the pooling needs {smallest} pixels"))


class PooledCnnSettings(ModelSettings):
    #: Filters of each padded convolution. The first is 5×5, and the others 3×3.
    filters: Annotated[list[Count], Field(min_length=1, max_length=32)] = [24, 32, 48, 48, 48]
    #: The convolutions that have a stride of 2, counted from 1.
    downsample: list[Count] = _DOWNSAMPLE

    @model_validator(mode="after")
    def _downsamples_its_own(self) -> Self:
        if self.downsample != _DOWNSAMPLE and max(self.downsample, default=0) > len(self.filters):
            raise SettingProblem("downsample", f"filters has only {len(self.filters)} convolutions")
        return self


class ResNetSettings(ModelSettings):
    base_filters: Count = 16  #: Filters of the first stage. They double in each of the next two.
    #: Blocks in each stage, which gives 6 × `blocks` + 2 layers.
    blocks: Annotated[Count, Field(le=200)] = 3

    def check_fit(self, shape: ImageShape) -> None:
        if min(shape.sides) < 5:
            raise ValueError(shape.too_small("the strides need 5 pixels"))


def _at(items: list[int], index: int) -> int:
    return items[min(index, len(items) - 1)]
