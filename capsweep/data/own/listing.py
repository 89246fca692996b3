"""Which files of a tree are the images, and each one's class, split and attributes.

A label comes from `data.name_pattern`, else from a table, else from the folders. A split comes
from the pattern, else from a table's column or name, else from the folders.
"""

import posixpath
import re
from collections.abc import Iterator

from capsweep.data.own.decoding import is_picture
from capsweep.data.own.file_tree import Tree
from capsweep.data.own.folders import FolderLayout
from capsweep.data.own.name_pattern import Pattern, example_pattern
from capsweep.data.own.split_names import split_of
from capsweep.data.own.table_merging import Item, Tables
from capsweep.data.reading import Reading
from capsweep.errors import InputError
from capsweep.formatting import count, listed

_NOTES = (
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".csv", ".py"),
    *("license", "readme"),
)
_SPLIT_IN_A_NAME = re.compile(r"(?:^|/)(train|test)(?:ing)?[\W_]?\d[^/]*$", re.IGNORECASE)


def list_items(
    tree: Tree, reading: Reading, table: str | None
) -> tuple[list[Item], list[str], dict[str, str]]:
    """The images sorted by name, warnings, and the `ImageSet.account`.

    If a `table` is given, no other is read.
    """
    pictures = []
    others = []
    for name in sorted(tree.stamps):
        if is_picture(name):
            pictures.append(name)
        else:
            others.append(name)
    tables = Tables(tree, pictures, others, reading, table)
    unusual = set(filter(tables.lists, others))  # a table may list files with any suffix
    if unusual:
        pictures = sorted([*pictures, *unusual])
        others = [name for name in others if name not in unusual]
    if not pictures:
        raise InputError(f"{tree.path} holds no pictures, and no .npz file")
    folders = [name.rpartition("/")[0] for name in pictures]
    examples = dict(zip(folders[::-1], pictures[::-1], strict=True))  # each folder's training
    layout = FolderLayout(examples, bool(tables.found), reading.as_stored)
    items = {}
    masks = []
    for name, folder in zip(pictures, folders, strict=True):
        place = layout.places[folder]
        if place.masks and not tables.lists(name):
            masks.append(name)
        else:
            items[name] = Item(name, place.label or "", place.split or "", dict(place.attributes))

    named = _read_names(tree, items, reading)
    if any("label" in fields for fields in named.values()):
        tables.labels_wanted = False
    tables.apply(items)
    for name, fields in named.items():
        _apply_fields(tree, items[name], fields)
    _unmake_class_splits(items, layout, tables, named)

    warnings = list(tables.warnings)
    if masks:
        warnings.append(f"{count(len(masks), 'picture')} left out as masks: {listed(masks, 3)}")
    kept = _labelled(tree, list(items.values()), layout, tables, reading, warnings)
    warnings += _unused_file_warnings(kept, others, tables)
    account = _account({item.name: item for item in kept}, layout, tables, named, reading)
    for item in kept:
        item.split = item.split or "train"
    return kept, warnings, account


def _read_names(tree: Tree, items: dict[str, Item], reading: Reading) -> dict[str, dict[str, str]]:
    """Each picture's fields. A whole validation or test split may have names of another form."""
    if not reading.name_pattern:
        return {}
    pattern = Pattern(reading.name_pattern)
    named = {}
    said = f"data.name_pattern is {reading.name_pattern!r}, but"
    for name in items:
        try:
            fields = pattern.read(name)
        except ValueError as error:
            raise InputError(f"{said} {tree.where(name)} fits it in two ways: {error}") from None
        if fields is not None:
            named[name] = fields
    must_fit = {"", "train"}
    for name in named:
        must_fit.add(items[name].split)
    unfit = []
    for name, item in items.items():
        if name not in named and item.split in must_fit:
            unfit.append(name)
    if reading.use != "train" and (unfit or not named):
        return {}
    if unfit or not named:
        raise InputError(
            f"{said} {tree.path} has {count(len(unfit or items), 'picture')} that it does not "
            f"fit: {listed(unfit or list(items))}"
        )
    return named


def _apply_fields(tree: Tree, item: Item, fields: dict[str, str]) -> None:
    item.label = fields.get("label", item.label).strip()
    if "split" in fields:
        split = split_of(fields["split"])
        if split is None:
            raise InputError(
                f"{tree.where(item.name)}: the split is {fields['split']!r}, not train, val or test"
            )
        item.split = split
    for key, value in fields.items():
        if key not in ("label", "split"):
            item.attributes[key] = value


def _unmake_class_splits(
    items: dict[str, Item], layout: FolderLayout, tables: Tables, named: dict[str, dict[str, str]]
) -> None:
    """A folder called test is a class, and no split, if a table or the pattern says so."""
    if not named and not tables.found:
        return
    for name, item in items.items():
        place = layout.places[name.rpartition("/")[0]]
        is_a_class = place.label is None and item.label == place.split_folder
        if is_a_class and name not in tables.splits and "split" not in named.get(name, ()):
            item.split = ""


def _labelled(
    tree: Tree,
    items: list[Item],
    layout: FolderLayout,
    tables: Tables,
    reading: Reading,
    warnings: list[str],
) -> list[Item]:
    """Pictures with no label are left out, unless that leaves none to train on."""
    training = [item for item in items if item.split in ("", "train")]
    needing_labels = training if reading.use == "train" and training else items
    if not any(item.label for item in needing_labels):
        if reading.use == "ood":
            start = len(layout.top) + 1 if layout.top else 0
            for item in items:
                item.label = posixpath.dirname(item.name[start:]).partition("/")[0]
            return items
        if layout.problem or tables.found or tables.unread or not layout.only_class:
            raise InputError(_no_labels(tree, (training or items)[0].name, layout, tables))
        for item in items:
            item.label = layout.only_class
    kept = []
    unlabelled = []
    for item in items:
        if item.label:
            kept.append(item)
        else:
            unlabelled.append(item.name)
    if unlabelled:
        unlisted = tables.labelling and not any(map(tables.lists, unlabelled))
        cause = f"not in {listed(tables.names(tables.labelling))}" if unlisted else "with no label"
        warnings.append(
            f"left out {count(len(unlabelled), 'picture')} {cause}: {listed(unlabelled, 3)}"
        )
    splits = {item.split for item in kept}
    if {"", "train"} < splits:
        strays = [item.name for item in kept if not item.split]
        warnings.append(
            f"left out {count(len(strays), 'picture')} in no split: {listed(strays, 3)}"
        )
        kept = [item for item in kept if item.split]
    return kept


def _no_labels(tree: Tree, example: str, layout: FolderLayout, tables: Tables) -> str:
    """The error for a set that has no labels, with the likeliest cause."""
    if tables.unread:
        return tables.unread[0]
    missing_column = tables.without_labels()
    if missing_column:
        return missing_column
    if layout.problem:
        return f"{tree.path} {layout.problem}"
    add_a_table = "add a metadata.csv of file,label"
    for name in tree.stamps:
        if name.lower().endswith((".xlsx", ".xls", ".ods")):
            add_a_table = f"save {name} as CSV"
            break
    return (
        f"{tree.path} has no labels for pictures such as {example}. If they are in the files' "
        f"names, set data.name_pattern, as in data.name_pattern='{example_pattern(example)}'. "
        f"Otherwise give each class a folder of its own, or {add_a_table}"
    )


def _unused_file_warnings(items: list[Item], others: list[str], tables: Tables) -> Iterator[str]:
    used = {table.name for table in tables.found}
    passed = []
    for name in others:
        if name not in used and not name.lower().endswith(_NOTES):
            passed.append(name)
    if passed:
        yield f"{count(len(passed), 'file')} passed over as no picture: {listed(passed, 3)}"
    if any(item.split for item in items):
        return
    lists = tables.unused_lists(others)
    if lists:
        yield f"{listed(lists, 3)} may hold splits, but they were not used"
    example = _name_with_a_split(items)
    if example:
        yield f"the splits in names such as {example} were not used (data.name_pattern reads them)"


def _name_with_a_split(items: list[Item]) -> str | None:
    """A name such as test_1.png, if there are also names such as train_1.png."""
    example = None
    for item in items:  # `in` is much faster than the search, and most sets have no such name
        if "test" in item.name.lower() and _SPLIT_IN_A_NAME.search(item.name):
            example = item.name
            break
    if example is None:
        return None
    splits = set()
    for item in items:
        match = _SPLIT_IN_A_NAME.search(item.name)
        if match:
            splits.add(match[1].lower())
    return example if len(splits) > 1 else None


def _account(
    items: dict[str, Item],
    layout: FolderLayout,
    tables: Tables,
    named: dict[str, dict[str, str]],
    reading: Reading,
) -> dict[str, str]:
    """Where the labels and the splits came from, in words for the user."""
    fields = next(iter(named.values()), {})
    pattern = f"the names, by the pattern {reading.name_pattern}"

    labels = []
    for name, item in items.items():
        if item.label and name not in tables.labelled and "label" not in named.get(name, ()):
            labels.append(f"the class folders, as {item.label} in {name}")
            break
    if "label" in fields:
        labels.append(pattern)
    labels += tables.label_origins()
    account = {"Labels": "; ".join(labels) or "the folder's name"}

    splits = [pattern] if "split" in fields else []
    splits += tables.split_origins()
    split_folders = set()
    for name in items:
        place = layout.places[name.rpartition("/")[0]]
        if place.split_folder:
            split_folders.add(place.split_folder)
    split_folders -= {item.label for item in items.values()}
    if split_folders and "split" not in fields and items.keys() - tables.splits.keys():
        splits.append(f"the folders {listed(sorted(split_folders), 8)}")
    if splits:
        account["Splits"] = "; ".join(splits)
    return account
