"""What a row's class metrics need of its images, what they depend on, and what the table says."""

from capsweep.data.folds import fold
from capsweep.data.positive import has_both_sides
from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.metrics import CLASS_METRICS, NAMES_THE_POSITIVE, OF_THE_POSITIVE, class_objectives
from capsweep.planning.spec import RowSpec, names_digest
from capsweep.study.schema import Config


def add_the_positive_class(row: RowSpec, config: Config, splits: Splits) -> None:
    """A change of class is like an edit to the metrics that speak of it.

    Models are scored again, and only a search that optimises one of them trains again.
    """
    positive = [] if splits.positive is None else [splits.classes[splits.positive]]
    if config.data.positive is not None or CLASS_METRICS in config.metrics:
        row.metrics = dict.fromkeys(OF_THE_POSITIVE, names_digest(positive)) | row.metrics
    if positive:
        row.notes.append(_on_the_positive_class(positive[0], config, splits))
    if row.search and class_objectives(row.search.objective, config.metrics):
        _check_the_validation_images(config, splits)


def _on_the_positive_class(name: str, config: Config, splits: Splits) -> str:
    how = "the threshold that maximises their sum on each model's validation images"
    if config.data.refit:
        how = "a probability of 0.5, since data.refit leaves no images to choose a threshold on"
    elif not has_both_sides(splits.val.labels, splits.positive):
        how = "a probability of 0.5, since the validation images lack a class"
    return f"{NAMES_THE_POSITIVE} {name}; sensitivity and specificity are at {how}"


def _check_the_validation_images(config: Config, splits: Splits) -> None:
    parts = [splits.val]
    if config.data.folds:
        numbers = range(config.data.folds)
        parts = [fold(splits.train, splits.val, config.data, number)[1] for number in numbers]
    if all(has_both_sides(images.labels, splits.positive) for images in parts):
        return
    needed = "two classes"
    if splits.positive is not None:
        needed = f"{splits.classes[splits.positive]} and of another class"
    fix = "lower data.folds" if config.data.folds else "raise data.val_size"
    raise InputError(f"search.objective needs validation images of {needed}; {fix}")
