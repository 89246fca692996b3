"""Building a checked `Config` from settings by dotted name, such as `train.lr`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from capsweep import reads
from capsweep.data.settings import DataSettings
from capsweep.errors import InputError
from capsweep.fields import Mark, explain_error
from capsweep.formatting import count, listed
from capsweep.models import build, catalog
from capsweep.models.entry import Model
from capsweep.models.geometry import ImageShape
from capsweep.models.settings import FITTED, TIMM, CapsuleSettings, ModelSettings
from capsweep.study.keys import OWN_FUNCTIONS, setting_of
from capsweep.study.own_functions import find_function, own_functions
from capsweep.study.own_metrics import own_metrics
from capsweep.study.schema import Config
from capsweep.study.sections import SettingError, validate
from capsweep.study.train_settings import TrainSettings

if TYPE_CHECKING:
    from torch import nn


DEFAULT_MODEL = "uncertain"
GENERAL = "general"  # the recipe of a study that names none
# Defaults that `train.recipe` lays over the model's own.
RECIPES: dict[str, dict[str, Any]] = {
    GENERAL: {
        "model.concentration": 10.0,
        "model.stem": FITTED,
        "train.optimizer": "muon",
        "train.weight_decay": 0.1,
    },
    "paper": {
        "train.lr": 1e-3,
        "train.schedule": "constant",
        "train.warmup_steps": 0,
        "model.concentration": 1.0,
    },
    "ours": {"model.concentration": 10.0},
    "strong": {  # the winner of the study recipe-search
        "model.concentration": 10.0,
        "model.stem": "deep",
        "data.standardise": True,
        "data.brightness": 1.0,
        "data.contrast": 0.5,
        "data.scale": 0.2,
        "data.shear": 0.2,
        "train.mixup": 0.2,
        "train.optimizer": "adamw",
        "train.weight_decay": 0.05,
    },
}
# The standard deviation of a photograph's pixels, where white is 1. It is the unit of a recipe's
# brightness.
_USUAL_DEVIATION = 0.2


def model_keys(name: Any) -> list[str]:
    """The dotted settings that a model has."""
    try:
        fields = catalog.find(name).settings.model_fields
    except InputError as error:
        raise SettingError("model.name", str(error)) from None
    return [f"model.{field}" for field in ("name", *fields)]


def keys_under(chooser: str, value: Any) -> list[str]:
    """The dotted settings that come with a value of one of `CHOOSERS`."""
    if chooser == "model.name":
        return model_keys(value)
    try:
        return [] if value is None else list(find_function(chooser, value).arguments)
    except InputError as error:
        raise SettingError(chooser, str(error)) from None


def make_config(settings: Mapping[str, Any]) -> Config:
    """Fill in defaults and check. Settings that belong to other models or functions are ignored."""
    name = settings.get("model.name", DEFAULT_MODEL)
    own_keys = set(model_keys(name)) - {"model.name"}
    model = catalog.find(name)
    recipe = _recipe_for(model, settings)
    from_recipe = recipe.keys() - settings.keys()

    defaults = {f"train.{key}": value for key, value in model.train.items()}
    defaults.update(recipe)
    if model.form == "authors":
        defaults.pop("model.stem", None)  # a recipe leaves the authors' network as it is
    if "model.stem" in own_keys and str(settings.get("model.stem")).startswith(TIMM):
        defaults["data.standardise"] = False  # a timm stem normalises its own input
        defaults["model.input_norm"] = False
    defaults.update(model.over_recipes(settings))
    settings = {**defaults, **settings}

    arguments = _own_arguments(settings)
    data = validate(DataSettings, "data", settings)
    if "data.brightness" in from_recipe and not data.standardise:
        data = data.model_copy(update={"brightness": data.brightness * _USUAL_DEVIATION})
    train = validate(TrainSettings, "train", settings)
    given = {key: value for key, value in settings.items() if setting_of(key) in own_keys}
    model_settings = validate(model.settings, "model", given)

    for key, problem in _conflicts(data, name, model.supervised, model_settings, train):
        if key in from_recipe:
            raise SettingError("train.recipe", f"{problem}. train.recipe: {train.recipe} sets it")
        raise SettingError(key, problem)
    try:
        catalog.own_sources({"name": name} | dict(model_settings))
    except InputError as error:
        raise SettingError("model.stem", str(error)) from None
    _check_image_size(data, model_settings)

    model_tree = {"name": name} | model_settings.model_dump(mode="json")
    metrics = settings.get("metrics", [])
    try:
        config = Config(
            data=data, model=model_tree, train=train, metrics=metrics, arguments=arguments
        )
        own_metrics(config)
    except ValidationError as error:
        raise SettingError(*explain_error(error, ())) from None
    except InputError as error:
        raise SettingError("metrics", str(error)) from None
    return config


def _recipe_for(model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's defaults. `general` comes unasked, so it gives way wherever it could harm."""
    name = str(settings.get("train.recipe"))
    recipe = dict(RECIPES.get(name, {}))
    if name != GENERAL:
        return recipe
    if model.form == "authors" or not model.supervised:
        return {}
    has_its_own_ways = model.sources or model.train  # a user's network, or a rate meant for Adam
    if has_its_own_ways and not issubclass(model.settings, CapsuleSettings):
        return {}
    if model.sources:  # a user's routing method may have an argument of that name
        del recipe["model.concentration"]
    if settings.get("model.weight_posterior") == "gaussian":  # only `conv` has a posterior
        del recipe["model.stem"]
    if settings.get("train.optimizer") in ("adam", "sgd"):  # they would add it to the gradient
        del recipe["train.weight_decay"]
    return recipe


def _own_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """All those of the user's loss and augmentation, checked, by dotted setting."""
    arguments = {}
    for key in OWN_FUNCTIONS:
        if not keys_under(key, settings.get(key)):
            continue
        own = find_function(key, settings[key])
        section = key.partition(".")[0]
        checked = validate(own.settings, section, own.changed(settings))
        for name, value in checked.model_dump(mode="json").items():
            arguments[f"{section}.{name}"] = value
    return arguments


def _check_image_size(data: DataSettings, model: ModelSettings) -> None:
    if data.named:
        classes = len(data.named.classes)
        shape = ImageShape(channels=data.named.channels, size=data.size, classes=classes)
    else:  # a user's images are not loaded yet
        shape = ImageShape(channels=3, size=data.size, classes=2)
    try:
        model.check_fit(shape)
    except ValueError as error:
        raise SettingError("data.size", f"data.{error}") from None


def build_net(config: Config, channels: int, classes: int) -> "nn.Module":
    shape: dict[str, Any] = {"channels": channels, "size": config.data.size, "classes": classes}
    with recording_reads(config):
        return build(config.model["name"], **shape, **config.model_settings)


def files_read_by(config: Config) -> dict[str, str]:
    """By all the user's code that training runs, in this process so far."""
    files = files_read_by_the_model(config)
    for own in own_functions(config).values():
        files |= own.files_read()
    return files


def files_read_by_the_model(config: Config) -> dict[str, str]:
    """By the user's model or stem, which is all of their code that a saved model needs."""
    files: dict[str, str] = {}
    for path, sources in catalog.own_sources(config.model).items():
        files |= reads.files_read(path, sources.root)
    return files


def files_edited_since(read: Mapping[str, str], config: Config) -> list[str]:
    """Those of a model's files that are no longer as it read them."""
    sources = catalog.own_sources(config.model)
    edited = []
    for name, digest in read.items():
        path = reads.path_of(name, sources[reads.owner_of(name)].root)
        if reads.file_digest(path) != digest:
            edited.append(reads.file_in(name))
    return edited


def recording_reads(config: Config) -> AbstractContextManager[None]:
    """Of the files that the user's model or stem reads, if the config has one."""
    owners = list(catalog.own_sources(config.model))
    if not owners:
        return nullcontext()
    reads.note_settings(owners[0], config.model.values())
    return reads.recording(owners[0])


def own_code_digest(config: Config) -> str | None:
    """Of the model's code as it is now, if that is a user's own."""
    return "".join(own.digest for own in catalog.own_sources(config.model).values()) or None


def is_same_source(digest: str | None, config: Config) -> bool:
    """Whether a checkpoint's digest, which may be of every byte, fits the code as it is now."""
    files = "".join(own.file_digest for own in catalog.own_sources(config.model).values())
    return digest in (None, own_code_digest(config), files)


def _conflicts(
    data: DataSettings, name: str, supervised: bool, model: ModelSettings, train: TrainSettings
) -> Iterator[tuple[str, str]]:
    """For settings that cannot go together: the one to blame, and the problem."""
    need_validation = {
        "train.target_error": train.target_error is not None and not data.match_on_test,
        "train.keep: best": train.keep == "best",
        "train.patience": train.patience,
    }
    for setting, asked in need_validation.items():
        if asked and data.refit:
            refit = "the refit after data.folds" if data.folds else "data.refit"
            key = "data.folds" if data.folds else "data.refit"
            problem = f"{refit} trains on the validation images, which {setting} needs"
            yield key, f"{problem}; set data.refit: false"
    if data.match_on_test and train.target_error is None:
        yield "data.match_on_test", "data.match_on_test needs a train.target_error to match"
    if train.optimizer in ("adamw", "muon") and train.lr * train.weight_decay >= 1:
        yield (
            "train.weight_decay",
            "train.weight_decay times train.lr should be below 1, or a step erases the weights",
        )
    if data.named:
        yield from weights_for(train, data.named.classes)
    loss = getattr(model, "loss", "")
    if train.label_smoothing and not train.loss and loss in ("spread", "margin"):
        yield (
            "train.label_smoothing",
            f"train.label_smoothing needs model.loss: cross_entropy, not the {loss} loss",
        )
    if str(getattr(model, "stem", "")).startswith(TIMM):
        norms = {
            "data.standardise": data.standardise,
            "model.input_norm": getattr(model, "input_norm", False),
        }
        for key, is_on in norms.items():
            if is_on:
                yield key, f"a timm stem normalises its input as it was trained; set {key}: false"
    if name.startswith(TIMM) and getattr(model, "pretrained", False) and data.standardise:
        problem = f"{name} normalises its input as it was trained; set data.standardise: false"
        yield "data.standardise", f"{problem} for its row"
    if not supervised:
        yield from _unsupervised_conflicts(data, name, train)


def _unsupervised_conflicts(
    data: DataSettings, name: str, train: TrainSettings
) -> Iterator[tuple[str, str]]:
    if data.paired:
        yield "data.name", f"the probe of {name} needs one label an image"
    if train.precision != "float32":
        yield "train.precision", f"{name} trains in float32; only classifiers have mixed precision"
    for setting in train.marked(Mark.NEEDS_LABELS):
        if getattr(train, setting):
            yield f"train.{setting}", f"train.{setting} needs labels, which {name} never sees"
    if data.crops:
        yield "data.crops", f"data.crops averages a classifier's predictions, and {name} is none"
    unbounded = {f"data.{key}": getattr(data, key) for key in data.marked(Mark.UNBOUNDED)}
    unbounded["data.standardise"] = data.standardise == "after_crop"
    for key, asked in unbounded.items():
        if asked:
            yield key, f"{key} takes pixels outside 0 to 1, which {name} cannot draw"


def weights_for(train: TrainSettings, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The problem with `train.class_weights`, if it does not fit these classes."""
    weights = train.class_weights
    if isinstance(weights, list) and len(weights) != len(classes):
        yield (
            "train.class_weights",
            f"train.class_weights has {count(len(weights), 'weight')}, but needs one for each of "
            f"the {len(classes)} classes, in this order: {listed(classes, 20)}",
        )
