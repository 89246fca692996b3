"""A config, and the settings under `train` and `resources`."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from capsweep.data.settings import AUTO as FOUND_GROUPS
from capsweep.data.settings import DataSettings
from capsweep.errors import suggestion
from capsweep.fields import (
    Count,
    Mark,
    NonNegative,
    Positive,
    SettingProblem,
    Settings,
    Whole,
    as_list,
)
from capsweep.metrics import (
    DIRECTIONS,
    OPTIONAL,
    is_taken,
    own_paths,
)
from capsweep.models import catalog
from capsweep.models.settings import CapsuleSettings
from capsweep.study.idle import idle_settings

CONFIG_SECTIONS = ("data", "model", "train")
AUGMENT = "data.augment"
LOSS = "train.loss"
OWN_FUNCTIONS = (AUGMENT, LOSS)  # their arguments are further settings of their sections
CHOOSERS = ("model.name", *OWN_FUNCTIONS)  # they decide which other settings there are
# Where images are. Fingerprints, not these, tell whether they differ.
LOCATIONS = ("data.path", *DataSettings.marked(Mark.SAME_MODEL, "data."))

Weights = Literal["balanced"] | list[NonNegative]
_METRIC_PATH = r"[\w.]+:([\w.]+\.)?[A-Za-z][A-Za-z0-9_]{0,49}"
FAST_PATHS = ("cuda_graph", "triton", "tf32")  # among `resources`


class TrainSettings(Settings):
    """The loss is the mean cross-entropy plus beta · KL / (training images)."""

    #: A named set of defaults. Your own settings win. A study that names no recipe gets `general`;
    #: with `none`, it has just the defaults on this page.
    recipe: Annotated[Literal["general", "paper", "ours", "strong"] | None, Mark.SAME_STEP] = None
    epochs: Annotated[Count, Mark.SAME_STEP] = 30  #: Passes over the training images.
    #: Images in a step, over all workers. An epoch has only whole batches, and at least one.
    batch_size: Annotated[Count, Field(ge=2)] = 128
    #: The optimiser. `sgd` has Nesterov momentum 0.9, and usually needs a larger `lr`. `muon`
    #: orthogonalises the steps of convolutions and linear layers, and is `adamw` for the rest.
    optimizer: Literal["adam", "adamw", "sgd", "muon"] = "adam"
    #: With `bfloat16`, a classifier's convolutions and linear layers train in mixed precision. The
    #: weights, routing and evaluation stay `float32`. It is slow where the hardware lacks it.
    precision: Literal["float32", "bfloat16"] = "float32"
    lr: Annotated[Positive, Mark.SAME_STEP] = 1e-2  #: The peak learning rate.
    #: It acts only on matrices and filters. `adamw` and `muon` decouple it; the others add it to
    #: the gradient.
    weight_decay: NonNegative = 0.0
    #: Your own loss, as `my_module:function`, in place of the model's. Its further arguments
    #: become settings here.
    loss: Annotated[str | None, Mark.NEEDS_LABELS] = None
    #: The share of each label that is spread over all classes. It needs the cross-entropy, or
    #: `train.loss`.
    label_smoothing: Annotated[NonNegative, Field(lt=1), Mark.NEEDS_LABELS] = 0.0
    #: Blend each image with another, by a weight from Beta(this, this) (Zhang et al. 2018).
    mixup: Annotated[NonNegative, Field(le=100), Mark.SWITCH | Mark.NEEDS_LABELS] = 0.0
    #: Weights of the classes in the loss, in the order that `capsweep data` prints. They are
    #: scaled to a mean of 1 over the training images. Errors are not weighted.
    class_weights: Annotated[Weights | None, Mark.SWITCH | Mark.NEEDS_LABELS] = None
    beta: Annotated[NonNegative, Mark.SAME_STEP] = 1.0  #: β, the weight of the KL in the loss.
    #: With `linear`, β rises from 0. With `cyclical`, it does so four times.
    beta_schedule: Annotated[Literal["constant", "linear", "cyclical"], Mark.SAME_STEP] = "constant"
    #: The part of the run, or of each cycle, in which β rises.
    beta_ramp: Annotated[Positive, Field(le=1), Mark.SAME_STEP] = 0.5
    #: Steps of linear warm-up of the learning rate; at most a fifth of the run.
    warmup_steps: Annotated[Whole, Mark.SAME_STEP] = 100
    #: The learning rate after the warm-up.
    schedule: Annotated[Literal["cosine", "constant"], Mark.SAME_STEP] = "cosine"
    #: Stop when the validation error, in percent, is this low.
    target_error: Annotated[Annotated[NonNegative, Field(lt=100)] | None, Mark.SAME_STEP] = None
    #: Steps between checks of `target_error`. By default the gap adapts.
    check_every: Annotated[Count | None, Mark.SAME_STEP] = None
    #: `best` keeps the epoch with the lowest validation error; the validation loss breaks ties.
    keep: Annotated[Literal["last", "best"], Mark.SAME_STEP] = "last"
    #: Stop after this many epochs without a better one. The schedule still spans `epochs`.
    patience: Annotated[Count | None, Mark.SAME_STEP] = None
    #: Start from a checkpoint, or a study folder's best model. It is relative to the study file.
    init_from: Annotated[Annotated[str, Field(min_length=1)] | None, Mark.SAME_STEP] = None
    #: Add this share of random blobs to each batch, and train the model to be unsure of them.
    decoys: Annotated[NonNegative, Field(le=1), Mark.NEEDS_LABELS] = 0.0
    #: Evaluate with the average of this many posterior draws. 0 uses the posterior's mean.
    eval_samples: Annotated[Whole, Field(le=10_000), Mark.SAME_STEP] = 0

    @field_validator("class_weights", mode="wrap")
    @classmethod
    def _are_weights(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        rule = "should be balanced, or a number from 0 for each class, not all of them 0"
        try:
            weights = check(value)
        except ValidationError:
            raise ValueError(rule) from None
        if weights is not None and not any(weights):
            raise ValueError(rule)
        return weights

    @model_serializer(mode="wrap")
    def _without_an_unset_loss(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A stored search is known by its settings, which may lack it."""
        tree = dump(self)
        if self.loss is None:
            tree.pop("loss", None)
        return tree


def chooser_of(key: str) -> str | None:
    """The setting whose value decides whether there is this one; `None` if every config has it."""
    section, _, rest = key.partition(".")
    name = rest.partition(".")[0]
    if section == "model" and name != "name":
        return "model.name"
    if section == "data" and name not in DataSettings.model_fields:
        return AUGMENT
    if section == "train" and name not in TrainSettings.model_fields:
        return LOSS
    return None


def is_argument(key: str) -> bool:
    """Whether only a user's loss or augmentation could have this setting."""
    return chooser_of(key) in OWN_FUNCTIONS


class Config(Settings):
    """One complete set of settings. `model` holds its name and every one of its settings."""

    data: DataSettings
    model: dict[str, Any]
    train: TrainSettings
    metrics: list[str] = []  # they leave the trained model as it is
    directions: dict[str, str] = {}  # of those that state one, by import path
    arguments: dict[str, Any] = {}  # of a user's loss and augmentation, by dotted setting

    @model_validator(mode="before")
    @classmethod
    def _take_arguments_apart(cls, given: Any) -> Any:
        """A stored config has them in their sections. Reading it imports no user's code."""
        if not isinstance(given, dict):
            return given
        apart = dict(given)
        arguments = dict(given.get("arguments", {}))
        for key in OWN_FUNCTIONS:
            section, _, function = key.partition(".")
            values = given.get(section)
            if not isinstance(values, dict) or not values.get(function):
                continue
            apart[section] = dict(values)
            for name in values:
                if is_argument(f"{section}.{name}"):
                    arguments[f"{section}.{name}"] = apart[section].pop(name)
        return apart | {"arguments": arguments}

    @model_validator(mode="before")
    @classmethod
    def _take_directions_apart(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        entries = as_list(given.get("metrics") or [])
        if not any(isinstance(entry, dict) for entry in entries):
            return given
        paths = []
        directions: dict[str, str] = {}
        for entry in entries:
            if not isinstance(entry, dict):
                paths.append(entry)
                continue
            path, direction = _path_and_direction(entry)
            paths.append(path)
            if direction:
                if directions.get(path, direction) != direction:
                    raise SettingProblem("metrics", f"it gives {path} both directions")
                directions[path] = direction
        return given | {"metrics": paths, "directions": directions}

    @field_validator("metrics", mode="before")
    @classmethod
    def _are_metrics(cls, given: Any) -> Any:
        if given is None:
            return []
        metrics = []
        for path in as_list(given):
            if path not in OPTIONAL and not re.fullmatch(_METRIC_PATH, str(path)):
                hint = suggestion(str(path), OPTIONAL)
                raise ValueError(f"{path} is no metric. {hint} Name your own as my_module:function")
            if path not in metrics:
                metrics.append(path)
        by_name = own_paths(metrics)
        for name in by_name:
            if is_taken(name):
                raise ValueError(f"capsweep has its own {name}; rename the function")
        for path in metrics:
            if path not in OPTIONAL and path not in by_name.values():
                raise ValueError(f"another function has the name of {path}; rename one")
        return metrics

    @model_serializer(mode="wrap")
    def _as_in_a_study(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        tree = {key: value for key, value in dump(self).items() if key in CONFIG_SECTIONS}
        for section in tree:
            tree[section] = tree[section] | self.arguments_under(section)
        if self.metrics:
            tree["metrics"] = self.metric_entries()
        return tree

    def arguments_under(self, section: str) -> dict[str, Any]:
        arguments = {}
        for key, value in self.arguments.items():
            if key.startswith(f"{section}."):
                arguments[key.partition(".")[2]] = value
        return arguments

    def metric_entries(self) -> list[Any]:
        """`metrics`, as a study file gives them."""
        entries: list[Any] = []
        for path in self.metrics:
            if path in self.directions:
                entries.append({"name": path, "direction": self.directions[path]})
            else:
                entries.append(path)
        return entries

    @property
    def model_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.items() if key != "name"}

    def flat(self) -> dict[str, Any]:
        """The settings by dotted name, without those that leave the trained model as it is."""
        tree = self.model_dump(mode="json", exclude={"data": {*self.data.marked(Mark.SAME_MODEL)}})
        tree.pop("metrics", None)
        return {key: value for key, value in flatten(tree).items() if value != {}}

    def idle(self) -> dict[str, str]:
        """The settings that have no effect here, each with what it would need."""
        return idle_settings(self.flat())

    def in_effect(self) -> dict[str, Any]:
        """As `flat`, without the settings that have no effect."""
        flat = self.flat()
        idle = idle_settings(flat)
        return {key: value for key, value in flat.items() if key not in idle}

    def uses(self, key: str) -> bool:
        """Whether a setting, or an item of one, has an effect here."""
        section, _, rest = key.partition(".")
        name = rest.partition(".")[0]
        if section == "model" and name not in self.model:
            return False
        if is_argument(key) and f"{section}.{name}" not in self.arguments:
            return False
        return key not in self.idle()

    def step_shape(self) -> str:
        """Equal for configs whose steps run the same operations, and so can share a CUDA graph."""
        data = self.data.in_step(self.data.model_dump())
        train = self.train.in_step(self.train.model_dump()) | self.arguments_under("train")
        return repr((data, self._model_in_step(), train))

    def model_shape(self) -> str:
        """Equal only for configs whose models have as many parameters, on the same images."""
        return repr((self.data.size, self._model_in_step()))

    def _model_in_step(self) -> dict[str, Any]:
        shipped = catalog.shipped(self.model["name"])
        return shipped.settings.in_step(self.model) if shipped else self.model

    def digest(self) -> str:
        """A short hash of `identity` and `data.path`."""
        text = repr((self.identity(), self.data.path))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def completed(self) -> "Config":
        """A stored config, with the defaults of the settings that its model has gained since."""
        shipped = catalog.shipped(self.model["name"])
        if shipped is None:
            return self
        try:
            settings = shipped.settings.model_validate(self.model_settings)
        except ValidationError:
            return self
        model = self.model | settings.model_dump(mode="json")
        return self.model_copy(update={"model": model})

    def identity(self) -> str:
        """Equal for configs that train alike on the same images, whichever release stored them.

        So it leaves out defaults, settings with no effect, and where and how the images are read.
        It imports no user's code.
        """
        shipped = catalog.shipped(self.model["name"])
        defaults = _defaults(shipped.settings if shipped else CapsuleSettings)
        config = self.completed()
        reading = {"path", *self.data.marked(Mark.SAME_MODEL | Mark.OWN_FILES)}
        if self.data.group_by == FOUND_GROUPS:  # the splits' fingerprint tells what it found
            reading.add("group_by")
        sections = {
            "data": self.data.model_dump(mode="json", exclude=reading, exclude_defaults=True),
            "model": dict(config.model),
            "train": self.train.model_dump(mode="json", exclude_defaults=True),
        }
        for section, values in sections.items():
            values.update(self.arguments_under(section))
        for key in config.idle():
            section, name, *index = key.split(".")
            if index:
                place = int(index[0])
                items = list(sections[section][name])
                items[place] = look_up(defaults, f"{name}.{place}")
                sections[section][name] = items
            else:
                sections[section].pop(name, None)
        for key, default in defaults.items():
            if sections["model"].get(key) == default:
                sections["model"].pop(key, None)
        parts = list(sections.values())
        return json.dumps(_whole_floats_as_ints(parts), sort_keys=True)


def _path_and_direction(entry: dict[str, Any]) -> tuple[str, str | None]:
    path = entry.get("name")
    direction = entry.get("direction")
    if not isinstance(path, str) or entry.keys() - {"name", "direction"}:
        rule = "an entry should be like {name: my_module:function, direction: minimize}"
        raise SettingProblem("metrics", rule)
    if direction is None:
        return path, None
    if path in OPTIONAL:
        raise SettingProblem("metrics", f"only your own metrics take a direction, not {path}")
    spelled = str(direction).lower().replace("ise", "ize")
    if spelled not in DIRECTIONS:
        raise SettingProblem("metrics", "a direction is minimize or maximize")
    return path, spelled


@cache
def _defaults(settings: type[Settings]) -> dict[str, Any]:
    return settings().model_dump(mode="json")


def _whole_floats_as_ints(value: Any) -> Any:
    """A user's default may be 1 where the study file that is written from it gives 1.0."""
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_whole_floats_as_ints, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings, as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def look_up(flat: Mapping[str, Any], key: str) -> Any:
    """A setting, or an item of one as in `model.widths.2`; `None` if there is none."""
    name, _, index = key.rpartition(".")
    items = flat.get(name)
    if index.isdecimal() and isinstance(items, list):
        return items[int(index)] if int(index) < len(items) else None
    return flat.get(key)


AUTO = BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)


class Resources(Settings):
    """What one run gets. `None` stands for `auto`."""

    workers: Count = 1  #: Data-parallel Ray Train workers in one run.
    cpus_per_worker: Count = 1  #: CPUs, and torch threads, for each worker.
    #: `auto` is 1 if each worker can have a GPU, else 0. With a fraction, runs share a GPU.
    gpus_per_worker: Annotated[Annotated[NonNegative, Field(le=1)] | None, AUTO] = None
    #: The most runs at once. `auto` is as many as fit.
    parallel_runs: Annotated[Count | None, AUTO] = None
    cuda_graph: Annotated[bool | None, AUTO] = None  #: Capture the whole step as a CUDA graph.
    triton: Annotated[bool | None, AUTO] = None  #: Route with Triton kernels.
    tf32: Annotated[bool | None, AUTO] = None  #: Let matrix products round to TF32.
    pack_gpus: Annotated[bool | None, AUTO] = None  #: Measure how many runs should share a GPU.

    def to_tree(self) -> dict[str, Any]:
        return {key: "auto" if value is None else value for key, value in self}
