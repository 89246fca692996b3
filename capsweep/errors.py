"""The error that users can fix themselves, and "did you mean" hints for it.

A known name is offered for a typo, the same words in another order, or a synonym. Words are
compared one by one, because whole names look too alike: `test_size` does not mean `val_size`.
"""

import difflib
import re
from collections.abc import Iterable, Sequence

_MOST_OFFERED = 3
_SIMILAR = 0.8  # the least `difflib` ratio between a typo and its word
_SIMILAR_IF_SHUFFLED = 0.75  # hihg
_SIMILAR_IF_JOINED = 0.9  # batchsiz


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; commands exit with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word that was meant or, failing that, lists them all."""
    options = sorted(set(known))
    if not options:
        return ""
    return did_you_mean(word, options) or f"Known: {', '.join(options)}."


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """ "Did you mean ...?", or an empty string if no known word is close."""
    near = nearest(word, known)[:_MOST_OFFERED]
    return f"Did you mean {' or '.join(near)}?" if near else ""


_SECTIONS = ("data", "model", "train", "search", "resources", "table")
_FILLERS = {"n", "num", "number", "of", "use", "random", "yaml", "yml", "zip"}
_SHORT_WORDS = {
    "acc": "accuracy",
    "err": "error",
    "iters": "iterations",
    "valid": "val",
    "validation": "val",
    "training": "train",
    "testing": "test",
}
# What other libraries and papers call our settings.
_SYNONYMS = {
    "lr": "learning_rate base_lr step_size",
    "batch_size": "batch bs minibatch",
    "epochs": "max_epochs",
    "beta": "kl_weight",
    "schedule": "scheduler lr_schedule lr_scheduler",
    "warmup_steps": "warmup",
    "weight_decay": "wd l2",
    "patience": "early_stopping",
    "data": "dataset data_set",
    "size": "image_size img_size input_size resolution",
    "path": "folder dir directory data_dir",
    "val_size": "val_split val_fraction",
    "test_size": "test_split test_fraction",
    "standardise": "normalise",
    "flip": "mirror hflip horizontal_flip",
    "shift": "translate translation",
    "rotation": "rotate degrees",
    "scale": "zoom",
    "folds": "kfold cv cross_validation",
    "group_by": "group",
    "model": "arch architecture network net",
    "iterations": "routing_iterations routings",
    "concentration": "alpha",
    "seeds": "repeats runs",
    "trials": "samples budget",
    "objective": "metric",
    "max_hours": "timeout time_limit",
    "low": "min lower",
    "high": "max upper",
    "values": "choices options",
    "gpus_per_worker": "gpus",
    "cpus_per_worker": "cpus threads",
    "sort": "sort_by order order_by",
    "where": "filter",
    "digits": "decimals precision",
    "caption": "title",
    "seconds": "time",
    "params": "parameters",
}


def nearest(given: str, known: Iterable[str]) -> list[str]:
    """The known names that are closest to `given`. It is empty if none is close."""
    distances = {}
    for name in sorted(set(known)):
        distance = _distance(given, name)
        if distance is not None:
            distances[name] = distance
    best = min(distances.values(), default=None)
    return [name for name in distances if distances[name] == best]


def _distance(given: str, name: str) -> tuple[int, int] | None:
    """The number of misspelt words, and then a penalty for another section. `None` if unrelated."""
    given_section, given_key = _split_section(given)
    section, key = _split_section(name)
    section_penalty = 0 if given_section == section else 1
    comparisons = [
        (given, name, 0),
        (given_key, key, section_penalty),
        (given, key, 1),  # train.size for data.train_size
        (given_key, name, 2),
    ]
    distances = []
    for typed, meant, penalty in comparisons:
        typos = _count_typos(_words(typed), _words(meant))
        if typos is not None:
            distances.append((typos, penalty))
    for synonym in _SYNONYMS.get(key, "").split():
        typos = _count_typos(_words(given_key), _words(synonym))
        if typos is not None:
            distances.append((typos + 1, section_penalty))
    return min(distances, default=None)


def _split_section(name: str) -> tuple[str, str]:
    section, dot, key = name.partition(".")
    if dot and section in _SECTIONS:
        return section, key
    return "", name


def _words(name: str) -> list[str]:
    """`numValidationImages` gives val and images."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = re.findall(r"[^\W_]+", spaced)
    meaningful = [_SHORT_WORDS.get(word, word) for word in words if word not in _FILLERS]
    return meaningful or words


def _count_typos(typed: Sequence[str], meant: Sequence[str]) -> int | None:
    """`None` unless they are the same words, in any order, but for typos."""
    if not typed or not meant:
        return None
    if sorted(typed) == sorted(meant) or "".join(typed) == "".join(meant):
        return 0
    if len(typed) != len(meant):
        return 1 if _is_typo("".join(typed), "".join(meant), _SIMILAR_IF_JOINED) else None
    for pairs in (zip(typed, meant, strict=True), zip(sorted(typed), sorted(meant), strict=True)):
        different = [(one, other) for one, other in pairs if one != other]
        if all(_is_typo(one, other, _SIMILAR) for one, other in different):
            return len(different)
    return None


def _is_typo(typed: str, meant: str, cutoff: float) -> bool:
    """Another first letter or number makes another word, as in kmnist and cifar100."""
    if typed[0] not in meant[:2] or re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return False
    if sorted(typed) == sorted(meant):
        cutoff = _SIMILAR_IF_SHUFFLED
    return bool(difflib.get_close_matches(typed, [meant], cutoff=cutoff))
