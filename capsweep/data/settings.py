"""The settings under `data`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationError,
    model_serializer,
    model_validator,
)

from capsweep.data.catalog import DATA_SETS, NamedSet, proper_name
from capsweep.data.origin import SPLIT, Degrees, Fraction, Origin, Share, Where
from capsweep.data.own.name_pattern import Pattern
from capsweep.data.sizes import Fit, Shape, Size, as_shape, as_size, side_or_shape
from capsweep.data.test_set_settings import Tests, TestSet
from capsweep.data.test_set_settings import tests_by_name as tests_by_name
from capsweep.fields import (
    Count,
    Mark,
    NonNegative,
    Positive,
    SettingProblem,
    Whole,
    as_list,
    one_rule,
)

AUTO = "auto"
_READING = SPLIT | Mark.OWN_FILES
_OWN_DEFAULTS = NamedSet("", "", 0, (), 0, size=32, val_size=0.15, shift=2)
# What capsweep stores has every setting. If it lacks `fit`, its images were stretched.
_OF_STORED_SETTINGS = {"root", "split_seed", "pairs", "test_pairs"}
_WRITTEN_IF_SET = ("augment", "positive", "test_folds", "test_fold", "filter", "crops")
_SIZE: TypeAdapter[int | list[int]] = TypeAdapter(Size)
_FIT_THE_AFFINE_CANVAS = ("mnist", "fashion-mnist")


def _as_grouping(given: Any) -> Any:
    word = str(given).lower()
    if word == AUTO:
        return AUTO
    if word in ("none", "false", ""):
        return []
    return as_list(given)


def _is_a_pattern(text: str) -> str:
    Pattern(text)
    return text


GroupBy = Annotated[
    list[str] | Literal["auto"],
    one_rule("should be the names of attributes, auto or none"),
    BeforeValidator(_as_grouping),
]
Column = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
ClassName = Annotated[Column, BeforeValidator(lambda v: str(v) if isinstance(v, bool) else v)]
Folds = Annotated[Count, Field(ge=2, le=100)]
NamePattern = Annotated[str, AfterValidator(_is_a_pattern)]


class DataSettings(Origin):
    """Which images, how they are split, and how they are augmented."""

    #: Where named sets are stored. The default is `$CAPSWEEP_DATA`, or else your cache folder.
    root: Annotated[str | None, SPLIT | Mark.SAME_MODEL] = None
    #: The column of your table that holds the labels, if it has no usual name.
    label_column: Annotated[Column | None, _READING] = None
    #: Read labels and attributes from file or folder names, as in `'{label}.{number}'`.
    name_pattern: Annotated[NamePattern | None, _READING] = None
    skip_unreadable: Annotated[bool, _READING] = False  #: Leave out corrupt and missing images.
    #: The value of white in your own images. By default it is measured.
    white: Annotated[Positive | None, _READING] = None
    size: Size  #: The model's input in pixels: the side of a square, or `[height, width]`.
    #: How your own images of other proportions get those of `size`. `pad` adds the colour of the
    #: image's edge, and `crop` keeps its middle.
    fit: Annotated[Fit, _READING] = "pad"
    #: Resize to this size, then crop or pad to `size` with black. For `smallnorb` the default is
    #: 1.5 times `size`.
    resize: Size | None = None
    #: `box` resizes by plain means of pixels. The default is bilinear, with antialiasing.
    filter: Literal["box"] | None = None
    #: The size at which your own images are decoded. The default is the largest `resize` or `size`.
    stored_size: Annotated[Size | None, SPLIT] = None
    #: Move training images at random by up to this many pixels. With `resize`, the default is half
    #: of its difference from `size`. Evaluation images are centred.
    shift: Whole
    #: Average a classifier's predictions over the centre and the four corners that `shift` reaches;
    #: with 9, over the middles of the sides too.
    crops: Annotated[Literal[5, 9] | None, Mark.SAME_STEP] = None
    #: Turn all images by up to this many degrees. Validation and test images keep one angle each.
    rotation: Annotated[Degrees, Mark.LOADING] = 0
    #: Turn training images by up to this many degrees.
    train_rotation: Annotated[Degrees, Mark.SWITCH | Mark.WARP] = 0
    #: Mirror half of the training images, left to right. smallNORB's two cameras change places.
    flip: Annotated[bool, Mark.WARP] = False
    #: Add up to ± this to a training image. The unit is white; with `standardise`, its deviation.
    brightness: Annotated[NonNegative, Field(le=10), Mark.SWITCH | Mark.UNBOUNDED] = 0
    #: Multiply a training image's distances from its mean by up to 1 ± this.
    contrast: Annotated[Fraction, Mark.SWITCH | Mark.UNBOUNDED] = 0
    #: Stretch each axis of a training image by up to 1 ± this.
    scale: Annotated[NonNegative, Field(lt=1), Mark.SWITCH | Mark.WARP] = 0
    #: Shear training images along each axis by up to ± this.
    shear: Annotated[Fraction, Mark.SWITCH | Mark.WARP] = 0
    #: Your own augmentation, as `my_module:function`. Its further arguments become settings here.
    augment: Annotated[str | None, Mark.SWITCH] = None
    #: Give each image zero mean and unit variance. `after_crop` does it by channel, after the crop.
    standardise: Annotated[
        bool | Literal["after_crop"], one_rule("should be true, false or after_crop")
    ] = False
    #: Chooses the validation images and the `train_size` subset, but never the test images.
    split_seed: Annotated[Whole, SPLIT] = 0
    #: How many training images to validate on, or what fraction.
    val_size: Annotated[Share, SPLIT]
    #: For `mnist` and `fashion-mnist`: also validate under the maps of `generated-affine`. With
    #: `val_affine_error` you can then tune for affNIST without its images.
    affine_val: Annotated[bool, SPLIT] = False
    #: Use only this much of the test split. If there is none, hold out this much (default 0.2).
    test_size: Annotated[Share | None, SPLIT] = None
    #: Train on only this many of the images that are left after validation.
    train_size: Annotated[Count | None, Mark.SAME_STEP] = None
    redraw: Annotated[bool, Mark.SAME_STEP] = False  #: Each seed draws its own `train_size` subset.
    #: A search cross-validates on this many folds.
    folds: Annotated[Folds | None, SPLIT] = None
    #: Report cross-validation: every image is tested in one of this many folds, each of which has
    #: its own validation images and its own search.
    test_folds: Annotated[Folds | None, SPLIT] = None
    #: Test on only this one of `test_folds`, counted from 1. By default, on each in turn.
    test_fold: Annotated[Count | None, SPLIT] = None
    #: The class that sensitivity, specificity and average precision speak of. Of two classes, the
    #: default is the one that is not named like `0`, `no` or `healthy`, or else the rarer.
    positive: Annotated[ClassName | None, SPLIT | Mark.SAME_MODEL] = None
    #: Final runs train on the validation images too, even beyond `train_size`. The default is true
    #: with `folds` and no `train_size`.
    refit: Annotated[bool, Mark.SAME_STEP | Mark.NOT_SEARCHED] = False
    #: Check `train.target_error` on half of the test images, and report the other half.
    match_on_test: Annotated[bool, SPLIT] = False
    #: The attributes that identify an object, such as `[label, instance]`, or `none`. No object is
    #: split. For your own images the default is `auto`, which finds them by their names and values.
    group_by: Annotated[GroupBy, SPLIT] = []
    #: Train only on images with these attribute values, as in `{azimuth: [0, 20]}`.
    train_where: Annotated[Where, SPLIT | Mark.MAPPING] = {}
    #: Also validate on what `train_where` leaves out of the training split. With `val_novel_error`
    #: you can then tune for novel viewpoints without a test image.
    novel_val: Annotated[bool, SPLIT] = False
    #: For `multimnist`: training pairs for each digit.
    pairs: Annotated[Count, Mark.SAME_STEP] = 1000
    test_pairs: Annotated[Count, SPLIT] = 1  #: For `multimnist`: test pairs for each digit.
    #: More test sets, each under a name of your choice. Each gets a column in the table.
    tests: Annotated[Tests, SPLIT | Mark.MAPPING | Mark.SAME_MODEL] = {}
    #: Out-of-distribution images, for the AUROC. Give them as you would one of `tests`.
    ood: Annotated[TestSet | None, SPLIT | Mark.MAPPING] = None

    @property
    def paired(self) -> bool:
        return self.named is not None and self.named.paired

    @property
    def stereo(self) -> bool:
        return self.named is not None and self.named.stereo

    @property
    def shape(self) -> Shape:
        """The height and width of the model's input."""
        return as_shape(self.size)

    @property
    def resized_shape(self) -> Shape:
        """The height and width of an image before it is cropped or padded to `shape`."""
        return as_shape(self.resize or self.size)

    @property
    def stored_side(self) -> int | Shape:
        """The size at which a user's images are decoded."""
        return side_or_shape(self.stored_size or self.resize or self.size)

    @property
    def is_square(self) -> bool:
        """Whether the images are square at every step."""
        shapes = (self.shape, self.resized_shape, as_shape(self.stored_side))
        return all(height == width for height, width in shapes)

    @property
    def most_images(self) -> int | None:
        """The training images, as far as they are known without loading any."""
        if self.train_size or self.named is None:
            return self.train_size
        return self.named.training_images - self._held_out(self.named)

    @property
    def split_key(self) -> str:
        """Equal for settings that `load_splits` cannot tell apart."""
        deciding = self.model_dump(mode="json", include={*self.marked(Mark.LOADING)})
        return json.dumps([deciding, self.stored_side if self.own_origins() else None])

    @property
    def folder(self) -> Path:
        """Where named data sets live."""
        root = self.root or os.environ.get("CAPSWEEP_DATA")
        return Path(root).expanduser() if root else platformdirs.user_cache_path("capsweep")

    def origins(self) -> list[Origin]:
        """Everything here that names images: the study's own set, `ood` and `tests`."""
        origins: list[Origin] = [self]
        if self.ood:
            origins.append(self.ood)
        origins.extend(self.tests.values())
        return origins

    def own_origins(self) -> list[str]:
        """The paths and import paths of the user's own images."""
        own = []
        for origin in self.origins():
            location = origin.path or origin.name
            if location and not origin.named:
                own.append(location)
        return own

    @model_validator(mode="before")
    @classmethod
    def _take_defaults_from_the_set(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "path" in given and not given["path"] and not given.get("name"):
            raise SettingProblem("path", "it is empty; give your images' folder, or data.name")
        name = given.get("name") or None
        if not name and not given.get("path"):
            name = "digits"
        source = DATA_SETS.get(proper_name(str(name)) or "", _OWN_DEFAULTS)
        resize, shift = _default_resize_and_shift(given, source)
        defaults = {
            "name": name,
            "size": source.size,
            "resize": resize,
            "shift": shift,
            "val_size": source.val_size,
            "standardise": source.standardise,
            "group_by": AUTO if source is _OWN_DEFAULTS else list(source.group_by),
            "refit": bool(given.get("folds")) and not given.get("train_size"),
        }
        values = dict(given)
        if given.keys() >= _OF_STORED_SETTINGS:
            values.setdefault("fit", "stretch")
        if _as_grouping(given.get("group_by")) == AUTO:
            values["group_by"] = None  # for a named set, `auto` means its own grouping
        for key, default in defaults.items():
            if values.get(key) is None:
                values[key] = default
        return values

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if 2 * self.shift > min(self.shape):
            raise SettingProblem("shift", f"should be at most half of data.size ({self.size})")
        if self.crops and not self.shift:
            raise SettingProblem("crops", "needs a data.shift above 0, which places the crops")
        if self.filter and not (self.named or self.stored_size):
            rule = "needs a larger data.stored_size, since your images are resized as they are read"
            raise SettingProblem("filter", rule)
        if self.label_column and self.name_pattern and "label" in Pattern(self.name_pattern).fields:
            raise SettingProblem("label_column", "cannot go with {label} in data.name_pattern")
        if self.ood and not (self.ood.name or self.ood.path):
            raise SettingProblem("ood", "needs a name or a path")
        if self.ood and self.ood.attack:
            raise SettingProblem("ood", "cannot be attacked, since its images have no class")
        if self.affine_val and self.name not in _FIT_THE_AFFINE_CANVAS:
            rule = f"needs the 28×28 images of {' or '.join(_FIT_THE_AFFINE_CANVAS)}"
            raise SettingProblem("affine_val", rule)
        if self.novel_val and not self.train_where:
            raise SettingProblem("novel_val", "needs data.train_where, which says what is novel")
        for kind in ("affine", "novel"):
            if getattr(self, f"{kind}_val") and f"val_{kind}" in self.tests:
                raise SettingProblem("tests", f"val_{kind} is the name of data.{kind}_val's images")
        if self.named is not None:
            self._check_sizes(self.named)
        return self

    @model_validator(mode="after")
    def _can_cross_validate(self) -> Self:
        if self.test_fold and self.test_fold > (self.test_folds or 0):
            raise SettingProblem(
                "test_fold", f"it needs data.test_folds of {self.test_fold} or more"
            )
        if not self.test_folds:
            return self
        for name in ("test_size", "match_on_test"):
            if getattr(self, name):
                raise SettingProblem(
                    name, "cannot go with data.test_folds, which tests every image"
                )
        for name, test in self.tests.items():
            is_made_from_mnist = test.named is not None and not test.named.training_images
            if test.named and (
                test.name == self.name or (is_made_from_mnist and self.name == "mnist")
            ):
                raise SettingProblem(
                    "test_folds", f"it would train on the images of the set {name}"
                )
        return self

    @model_serializer(mode="wrap")
    def _without_unset_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A stored search is known by its settings, which lack these."""
        tree = dump(self)
        for name in _WRITTEN_IF_SET:
            if tree.get(name) is None:
                tree.pop(name, None)
        return tree

    def _check_sizes(self, source: NamedSet) -> None:
        if not source.training_images:
            rule = f"that set is for testing only. Train on mnist, with data.tests={self.name}"
            raise SettingProblem("name", rule)
        fewest = len(source.classes)
        held_out = self._held_out(source)
        left = source.training_images - held_out
        if held_out < fewest or left < fewest:
            most = source.training_images - fewest
            raise SettingProblem("val_size", f"should come to between {fewest} and {most} images")
        if self.train_size and not fewest <= self.train_size <= left:
            raise SettingProblem(
                "train_size",
                f"should lie between {fewest}, one for each class, and {left}, which is what "
                f"{self.name} has left after data.val_size ({held_out})",
            )

    def _held_out(self, source: NamedSet) -> int:
        if self.val_size < 1:
            return round(self.val_size * source.training_images)
        return round(self.val_size)


def _default_resize_and_shift(given: dict[str, Any], source: NamedSet) -> tuple[Any, int]:
    """The given values are not checked yet. Bad ones are left for their fields to report."""
    size = _shape_if_valid(given.get("size") or source.size)
    resize = given.get("resize")
    if size is None:
        return resize, source.shift
    if not resize:
        zoomed = [round(side * source.zoom) for side in size]
        resize = as_size(zoomed) if source.zoom != 1 else None
    shift = source.shift
    resized = _shape_if_valid(resize)
    if resized and resized != size:
        shift = min(abs(before - after) for before, after in zip(resized, size, strict=True)) // 2
    return resize, min(shift, min(size) // 2)


def _shape_if_valid(given: Any) -> Shape | None:
    try:
        return as_shape(_SIZE.validate_python(given))
    except ValidationError:
        return None
