"""Settings that are each possible alone, but not together."""

from collections.abc import Iterator, Sequence

from capsweep.data.settings import DataSettings
from capsweep.fields import Mark
from capsweep.formatting import count, listed
from capsweep.models.settings import ModelSettings
from capsweep.study.schema import TrainSettings


def clashes(
    data: DataSettings, name: str, supervised: bool, model: ModelSettings, train: TrainSettings
) -> Iterator[tuple[str, str]]:
    """The setting to blame, and the problem. `name` is the model's."""
    need_validation = {
        "train.target_error": train.target_error is not None and not data.match_on_test,
        "train.keep: best": train.keep == "best",
        "train.patience": train.patience,
    }
    for setting, asked in need_validation.items():
        if asked and data.refit:
            refit = "the refit after data.folds" if data.folds else "data.refit"
            key = "data.folds" if data.folds else "data.refit"
            yield key, f"{refit} trains on the validation images, which {setting} needs"
    if data.match_on_test and train.target_error is None:
        yield "data.match_on_test", "data.match_on_test needs a train.target_error to match"
    if train.optimizer == "adamw" and train.lr * train.weight_decay >= 1:
        yield (
            "train.weight_decay",
            "train.weight_decay times train.lr should be below 1, or a step erases the weights",
        )
    if data.named:
        yield from weights_for(train, data.named.classes)
    if train.label_smoothing and (loss := getattr(model, "loss", "")) in ("spread", "margin"):
        yield (
            "train.label_smoothing",
            f"train.label_smoothing needs model.loss: cross_entropy, not the {loss} loss",
        )
    if supervised:
        return
    if data.paired:
        yield "data.name", f"the probe of {name} needs one label an image"
    for setting in train.marked(Mark.NEEDS_LABELS):
        if getattr(train, setting):
            yield f"train.{setting}", f"train.{setting} needs labels, which {name} never sees"
    unbounded = {f"data.{key}": getattr(data, key) for key in data.marked(Mark.UNBOUNDED)}
    for key, asked in (unbounded | {"data.standardise": data.standardise == "after_crop"}).items():
        if asked:
            yield key, f"{key} takes pixels outside 0 to 1, which {name} cannot draw"


def weights_for(train: TrainSettings, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    if isinstance(weights := train.class_weights, list) and len(weights) != len(classes):
        yield (
            "train.class_weights",
            f"train.class_weights has {count(len(weights), 'weight')}, but needs one for each of "
            f"the {len(classes)} classes, in this order: {listed(classes, 20)}",
        )
