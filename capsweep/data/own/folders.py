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
class Place:
    """What a folder says about the images directly in it."""

    split: str | None = None
    split_folder: str | None = None
    label: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    masks: bool = False


class _Unclear(Exception):
    """The folders give no labels. That is an error only if nothing else does."""


class FolderLayout:
    """`folders` has one picture's name for each folder that holds any.

    `problem` says why they give no labels, and reads on from the set's path.
    """

    def __init__(self, folders: Mapping[str, str], has_table: bool, outer_classes: bool) -> None:
        self.places = {folder: Place(masks=_holds_masks(folder, folders)) for folder in folders}
        self.problem: str | None = None
        self._examples, self._has_table, self._outer_classes = folders, has_table, outer_classes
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
        names = (name for name in reversed(self.top.split("/")) if not _says_nothing(name))
        return "" if split_of(name := next(names, "")) else name

    def _read(self, paths: dict[str, Parts]) -> None:
        if not _are_splits(_children(paths.values(), 0), self._has_table):
            self._label(paths, self._class_depth(paths, set()))
        else:
            groups = self._by_split(paths)
            first = groups.pop(next(s for s in ("train", "val", "test") if s in groups))
            leaves = {path[-1] for group in groups.values() for path in group.values() if path}
            classes = self._label(first, self._class_depth(first, leaves))
            for group in groups.values():
                self._label(group, self._depth_among(group, classes))
        for folder, path in paths.items():
            place = self.places[folder]
            for name in path if place.split in (None, "train") else ():
                if name.strip() != place.label and plain_split(name) in ("val", "test"):
                    raise _Unclear(
                        f"has the folder {folder}, which looks like a split, among its training "
                        "images. Put the splits at the top, as train/cat and test/cat"
                    )

    def _by_split(self, paths: dict[str, Parts]) -> dict[str, dict[str, Parts]]:
        groups: dict[str, dict[str, Parts]] = defaultdict(dict)
        names: dict[str, set[str]] = defaultdict(set)
        strays = []
        for folder, path in paths.items():
            if path and (split := split_of(path[0])):
                self.places[folder].split, self.places[folder].split_folder = split, path[0]
                groups[split][folder] = path[1:]
                names[split].add(path[0])
            elif not (path and _UNLABELLED.intersection(words(path[0]))):
                strays.append(path[0] if path else posixpath.basename(self._examples[folder]))
        if strays:
            beside = listed(sorted(name for some in names.values() for name in some))
            fix = "move it away" if "train" in groups else "put the training images in train"
            raise _Unclear(f"has {strays[0]} beside {beside}; {fix}")
        for split, some in names.items():
            if len({other_words(name) for name in some}) > 1:
                raise _Unclear(
                    f"has several {split} folders: {listed(sorted(some))}. Join them, or move all "
                    "but one away; data.tests takes further test sets"
                )
        return groups

    def _class_depth(self, paths: Mapping[str, Parts], tested: set[str]) -> int | None:
        """How many folders lie above the classes. `tested` are the other splits' last folders."""
        depth = 0
        while children := _children(paths.values(), depth):
            deeper = all(len(path) > depth + 1 for path in paths.values())
            self._check_none_loose(paths, depth, children)
            below = (name for path in paths.values() for name in path[depth + 1 :])
            wraps = len(children) == 1 and (
                split_of(*children) or (deeper and not all(map(_says_nothing, below)))
            )
            if not (wraps or all(map(_says_nothing, children)) or self._part_name(children)):
                if deeper and not tested & children.keys():
                    self._check_subfolders(paths, depth, children)
                return depth
            if len(children) > 1 and _hold_splits(children):
                raise _several_sets(children)
            depth += 1
        return None

    def _depth_among(self, paths: Mapping[str, Parts], classes: set[str]) -> int | None:
        """In a validation or test split, the classes are where the training split's names are."""
        for depth in range(max(map(len, paths.values()))):
            if classes & {name.strip() for name in _children(paths.values(), depth)}:
                self._check_none_loose(paths, depth, ())
                return depth
        found = self._class_depth(paths, set())
        names = [] if found is None else list(_children(paths.values(), found))
        nameless = {"unknown", *_UNLABELLED}
        return None if all(split_of(n) or nameless & {*words(n)} for n in names) else found

    def _check_none_loose(
        self, paths: Mapping[str, Parts], depth: int, children: Collection[str]
    ) -> None:
        loose = [self._examples[folder] for folder, path in paths.items() if len(path) <= depth]
        if loose and not (children and all(map(_says_nothing, children))):
            raise _Unclear(
                f"has pictures outside the class folders: {listed(loose)}. "
                "Put each in its class's folder, or add a metadata.csv"
            )

    def _check_subfolders(
        self, paths: Mapping[str, Parts], depth: int, children: Mapping[str, set[str]]
    ) -> None:
        """Would-be classes that all hold the same subfolders may be something else."""
        below, shared = set.union(*children.values()), set.intersection(*children.values())
        if _hold_splits(children):
            if not all(map(_says_nothing, _children(paths.values(), depth + 2))):
                raise _several_sets(children)
            for folder, path in paths.items():
                if (place := self.places[folder]).split is None:
                    place.split, place.split_folder = split_of(path[depth + 1]), path[depth + 1]
            return
        alike = len(shared) > 1 and 2 * len(shared) >= len(below) and not self._outer_classes
        if alike and not all(map(_says_nothing, below)) and not _stem(below) & _FOLDS:
            rest = "/*" * (len(next(iter(paths.values()))) - depth - 1)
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
        inner = [name for some in children.values() for name in some]
        repeated = len(set(inner)) < len(inner) and not _all_say_nothing(children)
        no_classes = self._has_table and _all_say_nothing(children)
        if stem & _STORES or (stem & _PARTS and (repeated or no_classes)):
            return min(stem & _PARTS, default="part")
        return None

    def _label(self, paths: Mapping[str, Parts], depth: int | None) -> set[str]:
        deepest = max(map(len, paths.values())) if depth is None else depth + 2
        for level in range(deepest):
            children = _children(paths.values(), level)
            name = self._part_name(children) if level != depth else None
            for folder, path in paths.items() if name else ():
                if len(path) > level:
                    self.places[folder].attributes.setdefault(str(name), path[level])
        if depth is None:
            return set()
        for folder, path in paths.items():
            self.places[folder].label = path[depth].strip()
            _note_subfolders(self.places[folder], path[depth + 1 :])
        return {path[depth].strip() for path in paths.values()}

    def _keep_splits_alone(self, paths: Mapping[str, Parts]) -> None:
        """A table or a pattern may give the labels, and then test images must still stay apart."""
        named = {folder: [n for n in path if plain_split(n)] for folder, path in paths.items()}
        splits = {split_of(name) for names in named.values() for name in names}
        for folder, names in named.items():
            place = self.places[folder]
            place.label = None
            if names and place.split in (None, "train") and (len(splits) > 1 or "test" in splits):
                place.split, place.split_folder = split_of(names[-1]), names[-1]


def _note_subfolders(place: Place, names: Parts) -> None:
    """The folders inside a class's may each hold one object, as in benign/patient_07."""
    telling = [name for name in names if not _says_nothing(name) and not split_of(name)]
    telling = [name for name in telling if name not in place.attributes.values()]
    for level, name in enumerate(telling, 1):
        kind, *rest = words(name) or [""]
        if kind in OBJECTS and any(word.isdecimal() for word in rest):
            place.attributes.setdefault(kind, name)
        elif kind not in _STORES | _FOLDS | _PARTS - {"session"}:
            key = SUBFOLDER if level == 1 else f"{SUBFOLDER}_{level}"
            place.attributes[key] = "/".join(telling[:level])


def _children(paths: Iterable[Parts], depth: int) -> dict[str, set[str]]:
    """The names at a depth, each with the names directly in it."""
    found: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        if len(path) > depth:
            found[path[depth]].update(path[depth + 1 : depth + 2])
    return dict(found)


def _hold_splits(children: Mapping[str, set[str]]) -> bool:
    splits = {split_of(name) for some in children.values() for name in some}
    return len(splits) > 1 and None not in splits


def _several_sets(names: Iterable[str]) -> _Unclear:
    return _Unclear(
        f"holds several sets, {listed(sorted(names))}, each with its own splits. Give one as "
        "data.path, or join them with data.name_pattern='{group}/{split}/{label}/*'"
    )


def _says_nothing(name: str) -> bool:
    """As `images` or `data_2`."""
    return not other_words(name) and not split_of(name) and bool(FILLERS.intersection(words(name)))


def _all_say_nothing(children: Mapping[str, set[str]]) -> bool:
    return all(_says_nothing(name) for some in children.values() for name in some)


def _stem(names: Iterable[str]) -> set[str]:
    """The words of names that differ in a number or a single letter alone."""
    stems = {tuple(w for w in words(name) if len(w) > 1 and not w.isdecimal()) for name in names}
    return set(stems.pop()) if len(stems) == 1 else set()


def _holds_masks(folder: str, folders: Collection[str]) -> bool:
    """`masks` is no class and holds no class's images, if `images` lies beside it."""
    parts = folder.split("/")
    return any(
        "/".join([*parts[:place], beside, *parts[place + 1 :]]) in folders
        for place, name in enumerate(parts)
        if name.lower() in _MASKS
        for beside in ("images", "Images", "imgs")
    )


def _are_splits(children: Mapping[str, set[str]], has_table: bool) -> bool:
    """A folder called train among others may be a class, as of vehicles."""
    named = {name: split for name in children if (split := split_of(name))}
    others = [n for n in children if n not in named and not _UNLABELLED.intersection(words(n))]
    if len(set(named.values())) > 1:
        if len({plain_split(name) for name in named} - {None}) > 1:
            return True
        inner = set.intersection(*(children[name] for name in named))
        agreeing = len({other_words(name) for name in named}) == 1
        nested = all(children[name] for name in named)
        return agreeing or len(inner) > 1 or (not others and (has_table or nested))
    if named and not others:
        return len(named) < len(children) or all(map(plain_split, named))
    around = {*others, *(name for other in others for name in children[other])}
    return any(
        any(not _says_nothing(inner) for inner in children[name] & around)
        or all(map(_says_nothing, others))
        or (has_table and split == "test")
        for name, split in named.items()
        if split != "train" and plain_split(name)
    )
