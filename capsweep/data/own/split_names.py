"""Which split a folder's name, a file's name or a column stands for."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from capsweep.errors import InputError
from capsweep.formatting import listed

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "tests", "tst", "holdout", "heldout"), "test"),
}
FILLERS = frozenset(  # words that tell nothing about what a folder holds
    (
        *("set", "data", "dataset", "split", "files", "folder", "dir", "samples", "all"),
        *("images", "image", "imgs", "img", "pictures", "pics", "photos", "jpg", "jpeg", "png"),
    )
)
_JOINED = re.compile(f"({'|'.join(SPLIT_NAMES)})({'|'.join(sorted(FILLERS))}|labels|list)")
_SPLIT_COLUMNS = frozenset(("split", "splits", "partition"))
_PERHAPS_SPLIT_COLUMNS = frozenset(("fold", "folds", "kfold", "subset", "usage"))
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n"), False),
}
_MOST_SPELLINGS = 10


class UnclearSplit(InputError):
    """Going on without this column or list could train on test images."""


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`TrainSet2`, `trainset2` and `train_set_2` all give train, set and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(r"\b(hold|held)[ _-](out)|(train)[ _-](val)\b", r"\1\2\3\4", spaced)
    found: list[str] = []
    for word in re.findall(r"\d+|[^\W\d_]+", spaced):
        joined = _JOINED.fullmatch(word)
        if joined:
            found.extend(joined.groups())
        else:
            found.append(word)
    return tuple(found)


def split_of(name: str) -> str | None:
    """The one split that a name mentions, as `seg_train` does, but also `steam_train`."""
    found = {SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def other_words(name: str) -> tuple[str, ...]:
    """What a name says besides a split and a number."""
    others = []
    for word in words(name):
        if not (word.isdecimal() or word in SPLIT_NAMES or word in FILLERS):
            others.append(word)
    return tuple(others)


def plain_split(name: str) -> str | None:
    """The split of a name that says nothing else, as `training_set` or `val2017`."""
    return None if other_words(name) else split_of(name)


def looks_like_a_split(name: str) -> bool:
    """Whether a column's name suggests a split, as `partition` and `is_test` do."""
    said = set(words(name))
    if said & (_SPLIT_COLUMNS | _PERHAPS_SPLIT_COLUMNS) or said == {"set"}:
        return True
    return not said.isdisjoint(SPLIT_NAMES) and set(other_words(name)) <= {"is", "in"}


def split_columns(
    columns: Mapping[str, Sequence[str]], where: Callable[[int | None], str]
) -> tuple[list[str], list[str | None]]:
    """The names of the columns that hold the split, if any, and each row's split.

    For errors, `where` gives the place of a row, or of the table for `None`.
    """
    if "split" in columns:
        return ["split"], _named_splits("split", columns["split"], where)
    found = {}
    for name, cells in columns.items():
        if _holds_splits(name, cells):
            found[name] = _named_splits(name, cells, where)
    if found:
        first, *others = found.values()
        if any(splits != first for splits in others):
            raise UnclearSplit(
                f"{where(None)}: the columns {listed(list(found))} give different splits. "
                "Rename the right one to split"
            )
        return list(found), first
    flags = {name: cells for name, cells in columns.items() if _is_a_flag(name, cells)}
    if flags:
        return list(flags), _flagged_splits(flags, where)
    for name, cells in columns.items():
        said = {SPLIT_NAMES.get(word, word) for word in words(name)}
        if not (looks_like_a_split(name) and said & {*_SPLIT_COLUMNS, "train", "test"}):
            continue
        values = sorted(set(cells))
        if len(values) in (2, 3):
            raise UnclearSplit(
                f"{where(None)}: the column {name} looks like a split, but it holds "
                f"{listed(values)}. Write train, val or test in it, or rename it if it is no split"
            )
    return [], []


def _holds_splits(name: str, cells: Sequence[str]) -> bool:
    counts = Counter(cells)
    if len(counts) > _MOST_SPELLINGS:
        return False
    split_values = [value for value in counts if split_of(value)]
    if looks_like_a_split(name) and not split_of(name):
        return bool(split_values)
    if len(split_values) == len(counts) and len(set(map(split_of, split_values))) > 1:
        return True
    plain_splits = set(map(plain_split, split_values)) - {None}
    rows_with_a_split = sum(counts[value] for value in split_values)
    return len(plain_splits) > 1 and 2 * rows_with_a_split > len(cells)


def _named_splits(
    name: str, cells: Sequence[str], where: Callable[[int | None], str]
) -> list[str | None]:
    splits = [split_of(cell) for cell in cells]
    if None in splits:
        row = splits.index(None)
        said = f"{cells[row]!r}, not train, val or test" if cells[row] else "empty"
        if name != "split":
            said += f" (in the column {name})"
        raise UnclearSplit(f"{where(row)}: the split is {said}")
    return splits


def _is_a_flag(name: str, cells: Sequence[str]) -> bool:
    """Whether a column is like `is_test`. An `is_valid` that is mostly true is not."""
    if not (split_of(name) and looks_like_a_split(name) and len(words(name)) > 1):
        return False
    flags = [_FLAGS.get(cell.lower()) for cell in cells]
    return None not in flags and (split_of(name) != "val" or 2 * flags.count(True) <= len(flags))


def _flagged_splits(
    flags: Mapping[str, Sequence[str]], where: Callable[[int | None], str]
) -> list[str | None]:
    named = [split_of(name) for name in flags]
    rest = None  # the split of a row with no flag set
    if "train" in named:
        rest = "val" if "test" in named else "test"
    splits = []
    for row, cells in enumerate(zip(*flags.values(), strict=True)):
        chosen = set()
        for split, cell in zip(named, cells, strict=True):
            if _FLAGS[cell.lower()]:
                chosen.add(split)
        if len(chosen) > 1:
            raise UnclearSplit(f"{where(row)}: more than one of {listed(list(flags))} is set")
        splits.append(chosen.pop() if chosen else rest)
    return splits
