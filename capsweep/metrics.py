"""The table of metrics: what each column that a run measures means, and its heading."""

from functools import lru_cache

PART_MEASURES = ("_parts_kept", "_pose_followed", "template_symmetry")
LOCATIONS = ("data.root", "data.path", "data.tests")  # fingerprints tell whether images differ
MAJORITY = "_majority_baseline"  # after a set's name: the error of guessing its commonest class
MATCHED = "matched_"  # before a metric: as it was at the step where the model was matched
MATCH_ERROR = "match_error"  # on the images that choose that step
_ENDINGS = ("_error", "_loss", "_ece", "_auroc", "_elbo", MAJORITY, *PART_MEASURES)
OF_A_RUN = ("params", "epochs", "seconds", "elbo", "kl", "reached_target", "kept_epoch")
_LOWER_IS_BETTER = ("_error", "_loss", "_ece", "seconds")
_HIGHER_IS_BETTER = ("_accuracy", "_auroc", "elbo", "_parts_kept", "_pose_followed")


def is_setting(column: str) -> bool:
    return column.startswith(("data.", "model.", "train."))


@lru_cache(maxsize=1024)
def is_metric(column: str) -> bool:
    """Whether a run measures it."""
    return column in OF_A_RUN or (column.endswith(_ENDINGS) and not is_setting(column))


def is_percentage(metric: str) -> bool:
    return metric.endswith(("_error", "_accuracy", "_ece", MAJORITY))


def is_for_choosing(metric: str) -> bool:
    """Whether it is measured on images that choose a model, and so is no test."""
    return metric.startswith("val_") or as_error(metric) == MATCH_ERROR


def direction(metric: str) -> int:
    """1 if higher is better, -1 if lower is, and 0 if neither."""
    return int(metric.endswith(_HIGHER_IS_BETTER)) - int(metric.endswith(_LOWER_IS_BETTER))


def as_accuracy(metric: str) -> str:
    return _with_ending(metric, "_error", "_accuracy")


def as_error(metric: str) -> str:
    return _with_ending(metric, "_accuracy", "_error")


def _with_ending(name: str, old: str, new: str) -> str:
    return name.removesuffix(old) + new if name.endswith(old) and not is_setting(name) else name


_WHOLE = {
    "config": "Model",
    "n": "n",
    "params": "Parameters",
    "seconds": "Time (s)",
    "elbo": "ELBO",
    "kl": "KL",
    "match_error": "Error on the matching images (%)",
    "match_accuracy": "Accuracy on the matching images (%)",
    "data.name": "Data set",
    "data.size": "Image size",
    "data.train_size": "Training images",
    "model.name": "Method",
    "train.beta": "β",
    "train.lr": "Learning rate",
}
_WORDS = {"val": "validation", "auroc": "AUROC", "ece": "ECE", "elbo": "ELBO", "affnist": "affNIST"}


def heading(name: str) -> str:
    if name in _WHOLE:
        return _WHOLE[name]
    if name.startswith(MATCHED) and "_" in (metric := name.removeprefix(MATCHED)):
        text, percent, _ = heading(metric).partition(" (%)")
        return f"{text} when matched{percent}"
    own = name.partition(".")[2] if is_setting(name) else name
    first, *rest = own.replace(".", " ").replace("_", " ").split() or [""]
    text = " ".join([_WORDS.get(first, first.capitalize()), *(_WORDS.get(w, w) for w in rest)])
    text = text.replace("validation", "Validation", first == "val")
    return text + " (%)" * (is_percentage(name) and not is_setting(name))
