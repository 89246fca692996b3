"""What the folders of a set stand for: splits, classes, folds, or nothing."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from capsweep.data.object_columns import OBJECTS, SUBFOLDER
from capsweep.data.own.split_names import FILLERS, other_words, plain_split, split_of, words
from capsweep.formatting import listed

_FOLDS = frozenset(("fold", "kfold", "split", "cv"))
_STORES = frozenset(("images", "imgs", "data", "shard", "chunk", "train"))
_PARTS = frozenset(  # these could also name classes
    (
        *("part", "batch", "set", "subset", "run", "session", "day", "site", "hospital"),
        *("centre", "center", "camera", "scanner", "patient"),
    )
)
_UNLABELLED = frozenset(
    ("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled")
)
_MASKS = ("masks", "mask", "labels", "annotations", "segmentations", "maps")

Parts = tuple[str, ...]


@dataclass
class FolderPlace:
    """What a folder says about the images directly in it."""

    split: str | None = None
    split_folder: str | None = None
    label: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    masks: bool = False

    def set_split(self, folder: str) -> None:
        self.split = split_of(folder)
        self.split_folder = folder


class _Unclear(Exception):
    """The folders give no labels. That is an error only if nothing else does."""


class FolderLayout:
    """The `Place` of each folder. `folders` has one image's name for each that holds any.

    If the folders give no labels, `problem` says why, as a sentence that lacks the set's path.
    """

    def __init__(self, folders: Mapping[str, str], has_table: bool, as_stored: bool) -> None:
        self.places = {
            folder: FolderPlace(masks=_holds_masks(folder, folders)) for folder in folders
        }
        self.problem: str | None = None
        self._examples = folders
        self._has_table = has_table
        self._as_stored = as_stored  # see records/as_stored.py
        kept = [folder for folder, place in self.places.items() if not place.masks]
        self.top = posixpath.commonpath(kept)
        start = len(self.top) + 1 if self.top else 0
        paths = {folder: tuple(filter(None, folder[start:].split("/"))) for folder in kept}
        try:
            self._read(paths)
        except _Unclear as error:
            self.problem = str(error)
            self._keep_splits_alone(paths)

    @property
    def only_class(self) -> str:
        """The name of the folder that holds every image, if it could be a class's."""
        for name in reversed(self.top.split("/")):
            if not _is_generic(name):
                return "" if split_of(name) else name
        return ""

    def _read(self, paths: dict[str, Parts]) -> None:
        if _are_splits(_children(paths.values(), 0), self._has_table):
            self._label_splits(self._by_split(paths))
        else:
            self._label(paths, self._class_depth(paths, set()))
        for folder, path in paths.items():
            place = self.places[folder]
            if place.split not in (None, "train"):
                continue
            for name in path:
                if name.strip() != place.label and plain_split(name) in ("val", "test"):
                    raise _Unclear(
                        f"has the folder {folder}, which looks like a split, among its training "
                        "images. Put the splits at the top, as train/cat and test/cat"
                    )

    def _label_splits(self, by_split: dict[str, dict[str, Parts]]) -> None:
        """Find the classes in the training split, and then look for them in the others."""
        first_split = min(by_split, key=("train", "val", "test").index)
        first = by_split.pop(first_split)
        last_folders: set[str] = set()
        for paths in by_split.values():
            last_folders.update(path[-1] for path in paths.values() if path)
        classes = self._label(first, self._class_depth(first, last_folders))
        for paths in by_split.values():
            self._label(paths, self._depth_among(paths, classes))

    def _by_split(self, paths: dict[str, Parts]) -> dict[str, dict[str, Parts]]:
        """For each split, its folders' paths below the split's own."""
        groups: dict[str, dict[str, Parts]] = defaultdict(dict)
        names: dict[str, set[str]] = defaultdict(set)
        strays = []
        for folder, path in paths.items():
            if not path:
                strays.append(posixpath.basename(self._examples[folder]))
                continue
            split = split_of(path[0])
            if split:
                self.places[folder].set_split(path[0])
                groups[split][folder] = path[1:]
                names[split].add(path[0])
            elif not _is_unlabelled(path[0]):
                strays.append(path[0])
        if strays:
            beside = listed(sorted(_union(names)))
            fix = "move it away" if "train" in groups else "put the training images in train"
            raise _Unclear(f"has {strays[0]} beside {beside}; {fix}")
        for split, some in names.items():
            if len(set(map(other_words, some))) > 1:
                raise _Unclear(
                    f"has several {split} folders: {listed(sorted(some))}. Join them, or move all "
                    "but one away; data.tests takes further test sets"
                )
        return groups

    def _class_depth(self, paths: Mapping[str, Parts], tested: set[str]) -> int | None:
        """How many folders lie above the classes. `tested` are the other splits' last folders."""
        for depth in range(max(map(len, paths.values()), default=0)):
            children = _children(paths.values(), depth)
            self._check_none_loose(paths, depth, children)
            all_go_deeper = all(len(path) > depth + 1 for path in paths.values())
            is_wrapper = False  # one folder around the rest, as in seg_train/seg_train/cat
            if len(children) == 1:
                (name,) = children
                has_more = all_go_deeper and _any_name_below(paths.values(), depth)
                is_wrapper = bool(split_of(name)) or has_more
            if not (is_wrapper or all(map(_is_generic, children)) or self._part_name(children)):
                if all_go_deeper and tested.isdisjoint(children):
                    self._check_subfolders(paths, depth, children)
                return depth
            if len(children) > 1 and _hold_splits(children):
                raise _several_sets(children)
        return None

    def _depth_among(self, paths: Mapping[str, Parts], classes: set[str]) -> int | None:
        """In a validation or test split, the classes are where the training split's names are."""
        for depth in range(max(map(len, paths.values()))):
            if any(name.strip() in classes for name in _children(paths.values(), depth)):
                self._check_none_loose(paths, depth, ())
                return depth
        found = self._class_depth(paths, set())
        if found is None:
            return None
        for name in _children(paths.values(), found):
            if not (split_of(name) or _is_unlabelled(name) or "unknown" in words(name)):
                return found
        return None

    def _check_none_loose(
        self, paths: Mapping[str, Parts], depth: int, children: Collection[str]
    ) -> None:
        if children and all(map(_is_generic, children)):
            return
        loose = []
        for folder, path in paths.items():
            if len(path) <= depth:
                loose.append(self._examples[folder])
        if loose:
            raise _Unclear(
                f"has pictures outside the class folders: {listed(loose)}. "
                "Put each in its class's folder, or add a metadata.csv"
            )

    def _check_subfolders(
        self, paths: Mapping[str, Parts], depth: int, children: Mapping[str, set[str]]
    ) -> None:
        """Would-be classes that all hold the same subfolders may be something else."""
        below = _union(children)
        shared = set.intersection(*children.values())
        if _hold_splits(children):
            if not all(map(_is_generic, _children(paths.values(), depth + 2))):
                raise _several_sets(children)
            for folder, path in paths.items():
                if self.places[folder].split is None:
                    self.places[folder].set_split(path[depth + 1])
            return
        alike = len(shared) > 1 and 2 * len(shared) >= len(below) and not self._as_stored
        if alike and not all(map(_is_generic, below)) and not _stem(below) & _FOLDS:
            example = next(iter(paths.values()))
            rest = "/*" * (len(example) - depth - 1)
            raise _Unclear(
                f"has {listed(sorted(shared))} in each of {listed(sorted(children))}, so either "
                f"could be the classes. Set data.name_pattern='{{group}}/{{label}}{rest}' for "
                f"the first, or data.name_pattern='{{label}}/{{group}}{rest}' for the second"
            )

    def _part_name(self, children: Mapping[str, set[str]]) -> str | None:
        """The attribute that numbered folders such as fold_0 and fold_1 stand for."""
        stem = _stem(children) if len(children) > 1 else set()
        if stem & _FOLDS:
            return "fold"
        inner = _union(children)
        are_generic = all(map(_is_generic, inner))
        repeated = len(inner) < sum(map(len, children.values())) and not are_generic
        no_classes = self._has_table and are_generic
        if stem & _STORES or (stem & _PARTS and (repeated or no_classes)):
            return min(stem & _PARTS, default="part")
        return None

    def _label(self, paths: Mapping[str, Parts], depth: int | None) -> set[str]:
        """Take the labels from the folders at `depth`, and attributes from the others.

        Returns the classes.
        """
        deepest = max(map(len, paths.values())) if depth is None else depth + 2
        for level in range(deepest):
            if level == depth:
                continue
            name = self._part_name(_children(paths.values(), level))
            if name is None:
                continue
            for folder, path in paths.items():
                if len(path) > level:
                    self.places[folder].attributes.setdefault(name, path[level])
        classes = set()
        if depth is not None:
            for folder, path in paths.items():
                label = path[depth].strip()
                classes.add(label)
                self.places[folder].label = label
                _note_subfolders(self.places[folder], path[depth + 1 :])
        return classes

    def _keep_splits_alone(self, paths: Mapping[str, Parts]) -> None:
        """A table or a pattern may give the labels, and then test images must still stay apart."""
        split_folders = {}
        splits = set()
        for folder, path in paths.items():
            self.places[folder].label = None
            for name in path:
                if plain_split(name):
                    split_folders[folder] = name  # the innermost wins
                    splits.add(split_of(name))
        if len(splits) > 1 or "test" in splits:
            for folder, name in split_folders.items():
                if self.places[folder].split in (None, "train"):
                    self.places[folder].set_split(name)


def _note_subfolders(place: FolderPlace, names: Parts) -> None:
    """The folders inside a class's may each hold one object, as in benign/patient_07."""
    meaningful = []
    for name in names:
        if not (_is_generic(name) or split_of(name) or name in place.attributes.values()):
            meaningful.append(name)
    for level, name in enumerate(meaningful, 1):
        kind, *rest = words(name) or [""]
        if kind in OBJECTS and any(word.isdecimal() for word in rest):
            place.attributes.setdefault(kind, name)
        elif kind not in _STORES | _FOLDS | _PARTS - {"session"}:
            key = SUBFOLDER if level == 1 else f"{SUBFOLDER}_{level}"
            place.attributes[key] = "/".join(meaningful[:level])


def _children(paths: Iterable[Parts], depth: int) -> dict[str, set[str]]:
    """The names at a depth, each with the names directly in it."""
    found: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        if len(path) > depth:
            found[path[depth]].update(path[depth + 1 : depth + 2])
    return dict(found)


def _union(children: Mapping[str, set[str]]) -> set[str]:
    return set().union(*children.values())


def _any_name_below(paths: Iterable[Parts], depth: int) -> bool:
    """Whether a deeper folder has a name that could be a class's."""
    return any(not all(map(_is_generic, path[depth + 1 :])) for path in paths)


def _is_unlabelled(name: str) -> bool:
    return not _UNLABELLED.isdisjoint(words(name))


def _hold_splits(children: Mapping[str, set[str]]) -> bool:
    splits = set(map(split_of, _union(children)))
    return len(splits) > 1 and None not in splits


def _several_sets(names: Iterable[str]) -> _Unclear:
    return _Unclear(
        f"holds several sets, {listed(sorted(names))}, each with its own splits. Give one as "
        "data.path, or join them with data.name_pattern='{group}/{split}/{label}/*'"
    )


def _is_generic(name: str) -> bool:
    """Whether a folder's name tells nothing of what it holds, as `images` or `data_2`."""
    return not other_words(name) and not split_of(name) and bool(FILLERS.intersection(words(name)))


def _stem(names: Iterable[str]) -> set[str]:
    """The words that names share, if they differ only in a number or a single letter."""
    stems = set()
    for name in names:
        stems.add(tuple(word for word in words(name) if len(word) > 1 and not word.isdecimal()))
    return set(stems.pop()) if len(stems) == 1 else set()


def _holds_masks(folder: str, folders: Collection[str]) -> bool:
    """`masks` is no class and holds no class's images, if `images` lies beside it."""
    parts = folder.split("/")
    for place, name in enumerate(parts):
        if name.lower() not in _MASKS:
            continue
        for beside in ("images", "Images", "imgs"):
            if "/".join([*parts[:place], beside, *parts[place + 1 :]]) in folders:
                return True
    return False


def _are_splits(children: Mapping[str, set[str]], has_table: bool) -> bool:
    """Whether the top folders are splits. One called train may be a class, as of vehicles."""
    named = []  # those that mention a split
    others = []
    for name in children:
        if split_of(name):
            named.append(name)
        elif not _is_unlabelled(name):
            others.append(name)

    if len(set(map(split_of, named))) > 1:
        if len(set(map(plain_split, named)) - {None}) > 1:  # train and test
            return True
        if len(set(map(other_words, named))) == 1:  # seg_train and seg_test
            return True
        inner = [children[name] for name in named]
        if len(set.intersection(*inner)) > 1:  # they hold the same classes
            return True
        return not others and (has_table or all(inner))
    if named and not others:
        return len(named) < len(children) or all(map(plain_split, named))

    # One split among other folders, as test beside cat and dog.
    around = set(others)
    for name in others:
        around |= children[name]
    for name in named:
        split = plain_split(name)
        if split not in ("val", "test"):
            continue
        holds_a_class = not all(map(_is_generic, children[name] & around))
        if holds_a_class or all(map(_is_generic, others)) or (has_table and split == "test"):
            return True
    return False
