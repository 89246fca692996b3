"""Training, validation and test images, and their fingerprint."""

import hashlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from capsweep.data import sampling
from capsweep.data.catalog import DATA_SETS, UNOFFICIAL
from capsweep.data.cross_validation import notes_on_the_folds, pooled, rest_and_fold
from capsweep.data.folds import check_folds, matching_and_reported
from capsweep.data.generated_sets import affine, rotated
from capsweep.data.groups import Grouping, group, warnings_on_blanks
from capsweep.data.images import Images, ImageSet, digest, joined
from capsweep.data.leaks import (
    check_class_names,
    extra_set_warnings,
    missing_classes,
    split_warnings,
)
from capsweep.data.novel_views import check_novel_views, left_out, novel_views
from capsweep.data.object_columns import numbered
from capsweep.data.positive import positive_class
from capsweep.data.reading import USUAL, Reading
from capsweep.data.scale import Scale
from capsweep.data.settings import DataSettings, TestSet
from capsweep.data.sizes import Shape
from capsweep.data.test_sets import extra_test_set, outliers
from capsweep.errors import InputError

_SINGLE_PARTS = ("train", "val", "ood_val", "ood_test", "unrotated_val", "matching", "left_out")
_TEST_FRACTION = 0.2  # of a set that comes without a test split

SourceCache = dict[tuple[str | None, str | None, Path, int | Shape, Reading], ImageSet]


class TooFewImages(InputError):
    """A set was read, but cannot be divided."""


@dataclass(frozen=True)
class Splits:
    """`train` is in stratified order: a run trains on its first `data.train_size` images."""

    classes: Sequence[str]
    train: Images
    val: Images
    tests: Mapping[str, Images] = field(default_factory=dict)  # "test", and any further sets
    ood_val: Images | None = None
    ood_test: Images | None = None
    unrotated_val: Images | None = None  # if `val` is rotated
    digest: str = ""
    test_digests: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    unofficial: bool = False
    matching: Images | None = None  # the half of the test images that `data.match_on_test` takes
    decoding: Mapping[str, Any] = field(default_factory=dict)  # how files became these pixels
    account: Mapping[str, str] = field(default_factory=dict)  # see `ImageSet.account`
    left_out: Images | None = None  # by `data.train_where`, if `data.novel_val` validates on them
    found_groups: bool = False  # objects or copies were found and kept together unasked
    came_with_val: bool = False
    came_with_test: bool = False
    grouped_by: Sequence[str] = ()  # the attributes that identify an object
    positive: int | None = None  # the class that sensitivity and specificity speak of
    notes: Sequence[str] = ()  # for the table, like `warnings`, but nothing is amiss
    _novel_vals: dict[float, Images] = field(default_factory=dict, init=False, compare=False)

    @property
    def channels(self) -> int:
        return self.train.pixels.shape[1]

    @cached_property
    def affine_val(self) -> Images:
        """For `data.affine_val`. Every epoch gets the same object, which warps an image once."""
        return affine(self.unrotated_val or self.val)

    def novel_val(self, rotation: float) -> Images:
        """The same for `data.novel_val`."""
        assert self.left_out is not None
        if rotation not in self._novel_vals:
            self._novel_vals[rotation] = rotated(novel_views(self.left_out, self.val), rotation)
        return self._novel_vals[rotation]

    def without_test(self) -> "Splits":
        return replace(self, tests={}, ood_test=None, matching=None)

    def check_trainable(self, train_size: int | None, workers: int) -> None:
        if (train_size or 0) > len(self.train):
            raise InputError(
                f"data.train_size is {train_size}, but only {len(self.train)} images are left "
                "to train on"
            )
        if len(np.unique(self.train.labels[:train_size])) < 2:
            raise InputError(
                "the training images are all of one class. Give each class a folder of its own, "
                "add a metadata.csv, or set data.name_pattern if the labels are in the files' names"
            )
        if len(self.train) < workers:
            raise InputError(f"{len(self.train)} images cannot be shared by {workers} workers")

    def training(self, settings: DataSettings, seed: int, final: bool) -> Images:
        """What one run trains on."""
        images = self.train
        if settings.redraw and settings.train_size:
            order = sampling.stratified_order(images.labels, [settings.split_seed, seed])
            images = images[order[: settings.train_size]]
        images = images[: settings.train_size]
        if not (settings.refit and final):
            return images
        return joined(images, self.unrotated_val or self.val)

    def fingerprint(self, settings: DataSettings) -> str:
        """Equal for two runs only if they draw on the same images and labels in each split."""
        text = f"{self.digest}/{settings.train_size or len(self.train)}"
        if settings.redraw and settings.train_size:
            text += "/redraw"
        if settings.refit:
            text += "/refit"
        if settings.paired:
            text += f"/{settings.pairs}/{settings.test_pairs}"
        if self._order_of_turning_matters(settings):
            text += "/turned-first"
        fingerprint = hashlib.sha256(text.encode()).hexdigest()[:12]
        return UNOFFICIAL + fingerprint if self.unofficial else fingerprint

    def _order_of_turning_matters(self, settings: DataSettings) -> bool:
        """Whether turning the images last, and not first, would give other training images."""
        if not settings.rotation:
            return False
        is_resized = self.train.pixels.shape[2:] != settings.resized_shape
        is_warped = bool(settings.train_rotation or settings.scale or settings.shear)
        return settings.standardise is True or is_resized or is_warped

    def parts(self) -> list[Images]:
        """Every part that has images."""
        return [*self._single_parts().values(), *self.tests.values()]

    def mapped(self, change: Callable[[Images], Images]) -> "Splits":
        """A copy with `change` applied to every part."""
        changed = {name: change(images) for name, images in self._single_parts().items()}
        tests = {name: change(images) for name, images in self.tests.items()}
        return replace(self, tests=tests, **changed)  # type: ignore[arg-type]

    def _single_parts(self) -> dict[str, Images]:
        return {name: getattr(self, name) for name in _SINGLE_PARTS if getattr(self, name)}


def load_splits(
    settings: DataSettings,
    sources: SourceCache | None = None,
    reading: Reading | None = None,
    with_copies: bool = True,
) -> Splits:
    """Load a set, downloading it if need be, and divide it. Raises `InputError`.

    `sources` keeps loaded sets between calls. `with_copies` keeps copies of a picture together.
    """
    if sources is None:
        sources = {}
    return _load(settings, sources, reading or Reading.of(settings), with_copies)


def _load(
    settings: DataSettings, loaded: SourceCache, reading: Reading, with_copies: bool
) -> Splits:
    def load(origin: DataSettings | TestSet, reading: Reading) -> ImageSet:
        side: int | Shape = 0
        if origin.named:  # how a user's files are read makes no difference to it
            key = (origin.name, origin.path, settings.folder, side, USUAL)
        else:
            key = (origin.name, origin.path, settings.folder, settings.stored_side, reading)
        if key not in loaded:
            loaded[key] = load_image_set(*key)
        return loaded[key]

    # The study's own images.
    source = load(settings, reading)
    check_class_names(source, settings)
    if not len(source.train):
        raise InputError(f"{settings.path or settings.name} has no training images")
    had_splits = bool(source.val or source.test)
    if settings.test_folds:
        source = pooled(source)
    grouping = group(source, settings, with_copies)
    source = grouping.source
    scale = reading.scale or Scale.of_a_set(source.scale, bool(settings.named))
    train, val, whole_test, others = _divide(grouping, settings)
    if settings.match_on_test:
        rows = {"_row": np.arange(len(whole_test))}
        whole_test = replace(whole_test, attributes={**whole_test.attributes, **rows})
    tests = {}
    for name, images in _familiar_and_novel(whole_test, source, settings):
        tests[name] = rotated(images, settings.rotation)
    warnings = [*source.warnings, *split_warnings(train, val, whole_test, grouping, settings)]
    warnings += warnings_on_blanks(grouping)
    matching = None
    if settings.match_on_test:
        matching, tests["test"] = matching_and_reported(tests["test"])
        is_unseen = ~np.isin(whole_test.attributes["_row"], matching.attributes["_row"])
        whole_test = whole_test[np.flatnonzero(is_unseen)]  # for the sets that are made from it
    if settings.folds:
        check_folds(train, val, source.classes, settings, grouping.unit)
    if others is not None:
        check_novel_views(others, train, val, settings)

    # Further test sets.
    unofficial = source.unofficial
    for name, wanted in settings.tests.items():
        if not (wanted.name or wanted.path):
            is_changed = wanted.strengths and not wanted.where  # so it compares with test_error
            own = replace(source, test=tests["test"] if is_changed else whole_test)
            tests[name] = extra_test_set(name, wanted, own, source.classes, train)
            continue
        other = load(wanted, replace(reading, scale=scale, use="test"))
        tests[name] = extra_test_set(name, wanted, other, source.classes, train)
        title = f"the test set {name}"
        warnings += [f"in {title}, {warning}" for warning in other.warnings]
        warnings += extra_set_warnings(title, tests[name], train, val, settings)
        if not wanted.where:
            warnings += missing_classes(f"{title} has", tests[name], source.classes)
        unofficial = unofficial or other.unofficial
    test_digests = {}
    for name, images in tests.items():
        tests[name] = _with_units(images, grouping)
        test_digests[name] = digest(images)[:12]
        if name in settings.tests:
            test_digests[name] += settings.tests[name].attack_key

    splits = Splits(source.classes, train, rotated(val, settings.rotation), tests)
    if settings.ood:
        other = load(settings.ood, replace(reading, scale=scale, use="ood"))
        ood_val, ood_test = outliers(settings.ood, other, len(val), train)
        splits = replace(splits, ood_val=ood_val, ood_test=ood_test)
        warnings += [f"in data.ood, {warning}" for warning in other.warnings]
        warnings += extra_set_warnings("data.ood", ood_test, train, val, settings)
    if train.framed:  # then the settings place every image on the canvas alike
        splits = splits.mapped(lambda images: replace(images, framed=False))
    return replace(
        splits,
        unrotated_val=val if settings.rotation else None,
        digest=_digest(splits, grouping, settings),
        test_digests=test_digests,
        warnings=list(dict.fromkeys(warnings)),
        unofficial=unofficial,
        matching=matching,
        left_out=others,
        decoding={"scale": scale.to_json(), "canvas": not settings.own_origins()},
        account=_account(grouping, settings),
        found_groups=grouping.is_found,
        came_with_val=bool(source.val),
        came_with_test=bool(source.test),
        grouped_by=grouping.columns,
        positive=positive_class(source, settings),
        notes=notes_on_the_folds(grouping, had_splits) if settings.test_folds else (),
    )


def _with_units(images: Images, grouping: Grouping) -> Images:
    """With `_unit`, which is equal for test images that are not independent, if any are known.

    A set that came divided, or from elsewhere, has no groups but may have the objects' columns.
    """
    attributes = images.attributes
    if "_unit" in attributes:
        return images
    units = attributes.get("_group")
    columns = grouping.columns or next(iter(grouping.unused), ())
    names = [sampling.attribute_name(column) for column in columns]
    known = {"label": images.labels, **attributes}
    if units is None and names and known.keys() >= set(names):
        units = numbered(*(known[name] for name in names))
    if units is None:
        return images
    return replace(images, attributes={**attributes, "_unit": units})


def _digest(splits: Splits, grouping: Grouping, settings: DataSettings) -> str:
    """A hash of the three splits. With folds, it also covers the groups that were found unasked."""
    of_images = digest(splits.train, splits.val, splits.tests["test"])
    if not (settings.folds and grouping.is_found):
        return of_images
    total = hashlib.sha256(of_images.encode())
    total.update(splits.train.attributes["_group"].tobytes())
    total.update(splits.val.attributes["_group"].tobytes())
    return total.hexdigest()


def _account(grouping: Grouping, settings: DataSettings) -> dict[str, str]:
    """Where the splits, labels and scale came from, in words for the user."""
    source = grouping.source
    account = dict(source.account)
    sentences = []
    if "Splits" in account:
        sentences.append(account.pop("Splits"))
    elif source.test:
        sentences.append("the set's own")
    held_out = [name for name in ("test", "val") if not getattr(source, name)]
    how = grouping.described()
    if settings.test_folds:
        fold = f"one of {settings.test_folds} folds"
        sentences.append(f"test is {fold} of all images, and val is held out from the rest, {how}")
    elif held_out:
        sentences.append(f"{' and '.join(held_out)} held out from the training images {how}")
    elif grouping.is_found:
        sentences.append(f"folds are drawn {how}")
    return {"Splits": "; ".join(sentences), **account}


def _divide(
    grouping: Grouping, settings: DataSettings
) -> tuple[Images, Images, Images, Images | None]:
    """The training, validation and test images, and those for `data.novel_val`.

    The test images depend neither on `split_seed` nor on `train_where`.
    """
    source = grouping.source
    train, val, test = source.train, source.val, source.test
    if settings.test_folds:
        train, test = rest_and_fold(grouping, settings)
    elif test is None:
        train, test = _hold_out(train, "test_size", grouping, settings, seed=0)
    others = left_out(train, val, source.classes, settings) if settings.novel_val else None
    if settings.train_where:
        arguments = (settings.train_where, source.classes, "data.train_where")
        sampling.check_values([train, test], *arguments)
        train = train[np.flatnonzero(sampling.matching(train, *arguments))]
        if val:
            val = val[np.flatnonzero(sampling.matching(val, *arguments))]
        if not len(train):
            raise InputError("no training image has all the values of data.train_where")
    if not val:
        train, val = _hold_out(train, "val_size", grouping, settings, settings.split_seed)
    else:
        train = train[sampling.stratified_order(train.labels, settings.split_seed)]
    return train, val, test, others


def _hold_out(
    images: Images, setting: str, grouping: Grouping, settings: DataSettings, seed: int
) -> tuple[Images, Images]:
    size = getattr(settings, setting) or _TEST_FRACTION
    count = sampling.as_count(size, len(images))
    if count >= len(images):
        raise InputError(
            f"data.{setting} is {size}, but there are only {len(images)} images for it"
        )
    if size < 1:
        count = max(count, len(np.unique(images.labels)))
    kept, held = sampling.divided(images, count, seed)
    if not len(held):
        problem = (
            f"nothing can be held out for data.{setting}: a class needs three {grouping.unit}, "
            "one each for training, validation and testing"
        )
        if grouping.columns:
            problem += ". With data.group_by=none, images are held out one by one"
        raise TooFewImages(problem)
    return kept, held


def _familiar_and_novel(
    test: Images, source: ImageSet, settings: DataSettings
) -> Iterator[tuple[str, Images]]:
    parts = {"test": test}
    if settings.train_where:
        known = sampling.matching(test, settings.train_where, source.classes, "data.train_where")
        if not known.any():
            raise InputError("no test image has all the values of data.train_where")
        parts = {"test": test[np.flatnonzero(known)], "novel": test[np.flatnonzero(~known)]}
    for name, images in parts.items():
        if len(images):
            yield name, sampling.subset(images, settings.test_size if source.test else None)


def load_image_set(
    name: str | None, path: str | None, root: Path, side: int | Shape, reading: Reading = USUAL
) -> ImageSet:
    """A named set is downloaded if need be. A user's images are decoded at `side` pixels."""
    if name in DATA_SETS:
        load = pkgutil.resolve_name(f"capsweep.data.named.{DATA_SETS[name].loader}")
        return load(root)
    if name:
        from capsweep.data.own.torch_dataset import load_dataset  # it loads torch

        return load_dataset(name, side, reading)

    from capsweep.data.own.loading import load_path  # its decoders would slow every worker's start

    return load_path(Path(path or "").expanduser(), side, reading)
