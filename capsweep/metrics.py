"""The table of metrics: each one's heading, unit, direction and limits.

A metric of a set is named `<set>_<kind>`, as in `val_error`. The others stand alone.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

MAJORITY = "_majority_baseline"  # after a set's name: the error of guessing its commonest class
MATCHED = "matched_"  # before a metric: as it was at the step where the model was matched
MATCH_ERROR = "match_error"  # on the images that choose that step
MAIN = "val_error"  # chooses a model, unless a study says otherwise
TIE_BREAK = "val_loss"
LOWER, HIGHER = -1, 1
DIRECTIONS = {"minimize": LOWER, "maximize": HIGHER}
MI_AUROC = "val_mi_auroc"  # with the mutual information as the score
# What a study's `metrics` may list besides import paths.
LATENCY = "latency"
MUTUAL_INFORMATION = "mutual_information"
ROUTING = "routing"
CLASS_METRICS = "class_metrics"  # on validation in every epoch, and not only at the end
OPTIONAL = (LATENCY, MUTUAL_INFORMATION, ROUTING, CLASS_METRICS)
OF_THE_POSITIVE = ("average_precision", "sensitivity", "specificity")  # if a class is positive
CLASS_KINDS = ("auc", *OF_THE_POSITIVE)
THRESHOLD = "threshold"
NAMES_THE_POSITIVE = "the positive class (data.positive) is"  # how a run's note on it starts
IMAGES, POSITIVES = "images", "positives"  # how many a test fold has, to pool the folds by
VIEWPOINTS = ("azimuth", "elevation", "polar", "viewpoint", "angle", "yaw", "pitch")  # attributes


@dataclass(frozen=True)
class Metric:
    """`averaged` says which sets' values a table has without being asked."""

    heading: str
    unit: str = ""
    direction: int = 0  # which is better, if either is
    limits: tuple[float, float] = (-math.inf, math.inf)
    averaged: Literal["all", "test", "none"] = "none"
    objective: bool = False  # a search can optimise it, on validation
    decimals: int | None = None  # by default three digits
    on_every_set: bool = False  # and not just on validation and the main test set
    of_parts: bool = False  # it is named for a layer or a move of the images, not for a set
    plural: str = ""  # of a percentage, for captions


def _percentage(heading: str, plural: str, direction: int, **more: Any) -> Metric:
    return Metric(heading, "%", direction, (0, 100), decimals=2, plural=plural, **more)


def _of_classes(heading: str, plural: str) -> Metric:
    return _percentage(heading, plural, HIGHER, averaged="test", objective=True, on_every_set=True)


_POSITIVE, _SHARE = (0, math.inf), (0, 1)
OF_A_SET = {
    "error": _percentage(
        "error", "errors", LOWER, averaged="all", objective=True, on_every_set=True
    ),
    "f1": _percentage("F1", "F1 scores", HIGHER, objective=True, on_every_set=True),
    "auc": _of_classes("AUC", "AUCs"),
    "average_precision": _of_classes("average precision", "average precisions"),
    "sensitivity": _of_classes("sensitivity", "sensitivities"),
    "specificity": _of_classes("specificity", "specificities"),
    IMAGES: Metric(IMAGES, on_every_set=True),
    POSITIVES: Metric(POSITIVES, on_every_set=True),
    "loss": Metric("loss", "", LOWER, _POSITIVE, "test", objective=True),
    "ece": _percentage("ECE", "calibration errors", LOWER, averaged="test", objective=True),
    "auroc": Metric("AUROC", "", HIGHER, _SHARE, "test", objective=True, decimals=3),
    "elbo": Metric("ELBO", "", HIGHER, averaged="all", objective=True),
    "parts_kept": Metric("parts kept", "", HIGHER, _SHARE, "all", of_parts=True),
    "pose_followed": Metric("pose followed", "", HIGHER, averaged="all", of_parts=True),
    "dead_capsules": _percentage("dead capsules", "shares", 0, averaged="all", of_parts=True),
    "routing_change": _percentage("routing change", "shares", 0, averaged="all", of_parts=True),
    "linearity": Metric("linearity", "", 0, (-math.inf, 1), "all", decimals=3, of_parts=True),
    MAJORITY[1:]: _percentage("majority baseline", "errors", 0),
}
OF_A_RUN = {
    "params": Metric("Parameters", limits=_POSITIVE, objective=True),
    "flops": Metric("FLOPs", limits=_POSITIVE),
    LATENCY: Metric("Latency", "ms", LOWER, _POSITIVE, "all"),
    "epochs": Metric("Epochs", limits=_POSITIVE),
    "seconds": Metric("Time", "s", LOWER, _POSITIVE, "all", objective=True),
    "elbo": Metric("ELBO", "", HIGHER, averaged="all", objective=True),
    "kl": Metric("KL", averaged="all"),
    THRESHOLD: Metric("Threshold", limits=_SHARE, averaged="all"),
    "reached_target": Metric("Reached target", limits=_SHARE),
    "kept_epoch": Metric("Kept epoch", limits=_POSITIVE),
    "template_symmetry": Metric("Template symmetry", averaged="all"),
}
_ACCURACY = _percentage("accuracy", "accuracies", HIGHER)  # a table derives it from the error
OBJECTIVES = (
    *(f"val_{kind}" for kind, metric in OF_A_SET.items() if metric.objective),
    *("val_balanced_error", "val_exact_error", "val_affine_error", "val_novel_error", MI_AUROC),
    *(name for name, metric in OF_A_RUN.items() if metric.objective),
)
# Built-in metrics that share the entry of their last word, as `exact_error` does that of `error`.
_VARIETIES = ("balanced_error", "exact_error", "affine_error", "uniform_routing_error", "mi_auroc")
_YIELDING = (*CLASS_KINDS, IMAGES, POSITIVES)  # a user's metric of such a name takes our column
_OTHER_BUILT_IN = ("presences_error", "novel_error", *_YIELDING)
_HEADINGS = {
    "config": "Model",
    "n": "n",
    MATCH_ERROR: "Error on the matching images (%)",
    "match_accuracy": "Accuracy on the matching images (%)",
    "data.name": "Data set",
    "data.size": "Image size",
    "data.train_size": "Training images",
    "model.name": "Method",
    "train.beta": "β",
    "train.lr": "Learning rate",
}
_WORDS = {"val": "validation", "train": "training", "affnist": "affNIST", "mi": "MI"}


def own_paths(metrics: Iterable[Any]) -> dict[str, str]:
    """The import paths among a study's `metrics`, by their functions' names."""
    paths = {}
    for entry in metrics:
        path = entry["name"] if isinstance(entry, Mapping) else entry
        if path not in OPTIONAL:
            name = re.split("[:.]", path)[-1]
            paths[name] = path
    return paths


def own_directions(metrics: Iterable[Any]) -> dict[str, int]:
    """The direction of each of a user's metrics, by name. It is 0 where the study states none."""
    directions: dict[str, int] = {}
    for entry in metrics:
        stated = 0
        if isinstance(entry, Mapping):
            stated = DIRECTIONS.get(entry.get("direction", ""), 0)
        for name in own_paths([entry]):
            directions[name] = stated or directions.get(name, 0)
    return directions


def own_columns(columns: Collection[str], directions: Mapping[str, int]) -> dict[str, int]:
    """The columns that hold a user's metrics, such as `test_top2`, each with its direction."""
    found = {}
    for name, stated in directions.items():
        for column in columns:
            images = column.removesuffix(f"_{name}")
            if images != column and f"{images}_error" in columns:
                found[column] = stated
    return found


def foreign_metrics(columns: Collection[str]) -> list[str]:
    """The names of a user's metrics among the columns of a `runs.csv` that capsweep wrote.

    There every set has a majority baseline, which tells a set's name from part of a metric's.
    """
    sets = [column.removesuffix(MAJORITY) for column in columns if column.endswith(MAJORITY)]
    names = []
    for column in columns:
        fitting = [name for name in sets if column.startswith(f"{name}_")]
        owner = max(fitting, key=len, default="")
        name = column.removeprefix(f"{owner}_")
        if owner in ("val", "test") and not is_taken(name) and name not in _OTHER_BUILT_IN:
            names.append(name)
    return list(dict.fromkeys(names))


def is_taken(name: str) -> bool:
    """Whether a user's metric cannot have this name."""
    return name in (*OF_A_SET, *_VARIETIES, *OPTIONAL) and name not in _YIELDING


def class_objectives(objectives: Collection[str], metrics: Iterable[Any]) -> list[str]:
    """The objectives that are our class metrics, and not one of the user's `metrics`."""
    ours = [f"val_{kind}" for kind in CLASS_KINDS if kind not in own_paths(metrics)]
    return [name for name in objectives if name in ours]


def is_setting(column: str) -> bool:
    return column.startswith(("data.", "model.", "train."))


@lru_cache(maxsize=1024)
def parts(column: str) -> tuple[str, Metric | None]:
    """The set and the metric of a column. Either may be missing: `seconds` has no set."""
    if is_setting(column):
        return "", None
    for kind, metric in [*OF_A_SET.items(), ("accuracy", _ACCURACY)]:
        if column.endswith(f"_{kind}"):
            return column.removesuffix(f"_{kind}"), metric
    return "", OF_A_RUN.get(column)


def metric_of(column: str) -> Metric:
    """A column that is no metric has no unit, direction or limits."""
    return parts(column)[1] or Metric(column)


def is_metric(column: str) -> bool:
    """Whether a run measures it."""
    return parts(column)[1] not in (None, _ACCURACY)


def is_percentage(column: str) -> bool:
    return metric_of(column).unit == "%"


def is_averaged(column: str) -> bool:
    """Whether a table has the column's mean over seeds without being asked."""
    averaged = metric_of(column).averaged
    if averaged == "test":
        return parts(column)[0] == "test"
    return averaged == "all"


def usual_errors(columns: Collection[str]) -> list[str]:
    """The errors that a table has without being asked: not the training or the balanced ones."""
    errors = []
    for column in columns:
        if not column.endswith("_error") or column == "train_error":
            continue
        if not _is_balanced_error(column, columns):
            errors.append(column)
    return errors


def _is_balanced_error(column: str, columns: Collection[str]) -> bool:
    """A test set may itself be named `test_balanced`, and then has an F1 of its own."""
    if not column.endswith("_balanced_error"):
        return False
    stem = column.removesuffix("_error").removeprefix(MATCHED)
    is_a_set = f"{stem}_f1" in columns or f"{stem}{MAJORITY}" in columns
    return not is_a_set and f"{stem.removesuffix('_balanced')}_f1" in columns


def is_for_choosing(column: str) -> bool:
    """Whether it is measured on images that choose a model, and so is no test."""
    return column.startswith("val_") or as_error(column) == MATCH_ERROR


def objective_metric(objective: str, own: Collection[str]) -> Metric:
    """Nothing is known of the unit and limits of a user's `own` metrics."""
    return Metric(objective) if objective.removeprefix("val_") in own else metric_of(objective)


def objective_direction(objective: str, own: Mapping[str, int]) -> int:
    """`own` has the directions of a user's metrics, by name."""
    name = objective.removeprefix("val_")
    if name != objective and name in own:
        return own[name]
    return metric_of(objective).direction


def as_accuracy(column: str) -> str:
    return _with_ending(column, "_error", "_accuracy")


def as_error(column: str) -> str:
    return _with_ending(column, "_accuracy", "_error")


def heading(column: str, is_own: bool = False) -> str:
    """A column's heading, as a paper would print it."""
    if column in _HEADINGS:
        return _HEADINGS[column]
    images, metric = parts(column)
    if metric is None or is_own:
        return _in_words(column.partition(".")[2] if is_setting(column) else column)
    text = f"{_in_words(images.removeprefix(MATCHED))} {metric.heading}".strip()
    if images.startswith(MATCHED):
        text += " when matched"
    return f"{text} ({metric.unit})" if metric.unit else text


def _in_words(name: str) -> str:
    words = name.replace(".", " ").replace("_", " ").split()
    spelled = [_WORDS.get(word, word) for word in words]
    if words and words[0] != "affnist":
        spelled[0] = spelled[0].capitalize()
    return " ".join(spelled)


def _with_ending(name: str, old: str, new: str) -> str:
    if name.endswith(old) and not is_setting(name):
        return name.removesuffix(old) + new
    return name
