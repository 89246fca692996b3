"""A config: one complete set of settings, and what makes two of them the same."""

import hashlib
import json
import re
from functools import cache
from typing import Any

from pydantic import (
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from capsweep.data.settings import AUTO as FOUND_GROUPS
from capsweep.data.settings import DataSettings
from capsweep.errors import suggestion
from capsweep.fields import Mark, SettingProblem, Settings, as_list
from capsweep.metrics import DIRECTIONS, OPTIONAL, is_taken, own_paths
from capsweep.models import catalog
from capsweep.models.settings import CapsuleSettings
from capsweep.study.dotted import flatten, look_up
from capsweep.study.idle import idle_settings
from capsweep.study.keys import (
    CONFIG_SECTIONS,
    OWN_FUNCTIONS,
    is_argument,
)
from capsweep.study.train_settings import TrainSettings

_METRIC_PATH = r"[\w.]+:([\w.]+\.)?[A-Za-z][A-Za-z0-9_]{0,49}"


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

    @property
    def calibrates_on_augmented_images(self) -> bool:
        """Whether batch statistics must come from images as training shifts them.

        An uncentred VAE normalises a dense layer, whose statistics depend on where the ink lies.
        On MNIST, centred images cost it 5 nats at shifts of one pixel, 30 at two, and 400 at six.
        """
        is_uncentred_vae = self.model["name"] == "vae" and not self.model.get("centre")
        return is_uncentred_vae and self.data.shift > 1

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
