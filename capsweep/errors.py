"""The error that users can fix themselves, and which known name they meant.

A name is offered for a typo, the same words in another order, or a synonym. One that merely looks
alike never is: `flip` does not mean `refit`, nor `clip`.
"""

import re
from collections.abc import Iterable, Sequence

_MOST_OFFERED = 3


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; commands exit with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word that was meant or, failing that, lists them all."""
    options = sorted(set(known))
    return did_you_mean(word, options) or (f"Known: {', '.join(options)}." if options else "")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The question; or nothing, if no known word is near in meaning."""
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
    """The known names that `given` may stand for. They are equally near, and often none is."""
    ranks = {name: rank for name in sorted(set(known)) if (rank := _rank(given, name))}
    best = min(ranks.values(), default=None)
    return [name for name, rank in ranks.items() if rank == best]


def _rank(given: str, name: str) -> tuple[int, int] | None:
    """The slips that lead from `given` to `name`, and how far it strayed from its section."""
    (section, own), (right_section, right) = _split(given), _split(name)
    strayed = 0 if section == right_section else 1
    readings = [(given, name, 0), (own, right, strayed), (given, right, 1), (own, name, 2)]
    ranks = [
        (slips, far)
        for typed, meant, far in dict.fromkeys(readings)
        if (slips := _slips(_words(typed), _words(meant))) is not None
    ]
    for synonym in _SYNONYMS.get(right, "").split():
        if (slips := _slips(_words(own), _words(synonym))) is not None:
            ranks.append((slips + 1, strayed))
    return min(ranks, default=None)


def _split(name: str) -> tuple[str, str]:
    section, dot, rest = name.partition(".")
    return (section, rest) if dot and section in _SECTIONS else ("", name)


def _words(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return [_SHORT_WORDS.get(word, word) for word in words if word not in _FILLERS] or words


def _slips(typed: Sequence[str], meant: Sequence[str]) -> int | None:
    """`None` unless they are the same words, in any order, but for typos."""
    if not typed or not meant:
        return None
    if sorted(typed) == sorted(meant) or "".join(typed) == "".join(meant):
        return 0
    if len(typed) != len(meant):
        return 1 if _typos("".join(typed), "".join(meant)) == 1 else None
    for pairs in (zip(typed, meant, strict=True), zip(sorted(typed), sorted(meant), strict=True)):
        counts = [_typos(one, other) for one, other in pairs]
        if None not in counts:
            return sum(filter(None, counts))
    return None


def _typos(typed: str, meant: str) -> int | None:
    """`None` for another word: one with another number, first letter or, if it is short, letter."""
    if typed == meant:
        return 0
    longer, shorter = max(len(typed), len(meant)), min(len(typed), len(meant))
    allowed = 2 if shorter >= 8 else int(longer >= 3)
    if longer - shorter > allowed or re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return None
    lost_its_start = typed == meant[1:] and shorter >= 5
    if typed[0] != meant[0] and typed[1::-1] != meant[:2] and not lost_its_start:
        return None
    if longer == shorter <= 4 and sorted(typed) != sorted(meant):
        return None
    return next((edits for edits in range(1, allowed + 1) if _within(typed, meant, edits)), None)


def _within(one: str, other: str, edits: int) -> bool:
    """An edit adds, drops or changes a letter, or swaps two neighbours."""
    same = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    if same is None or not edits:
        return same is None and abs(len(one) - len(other)) <= edits
    one, other = one[same:], other[same:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    rests += [(one[2:], other[2:])] * (one[1::-1] == other[:2])
    return any(_within(a, b, edits - 1) for a, b in rests)
