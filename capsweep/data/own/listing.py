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
    """The images by name, warnings, and a `ImageSet.account`. Given a `table`, no other is read."""
    pictures, others = list[str](), list[str]()
    for name in sorted(tree.stamps):
        (pictures if is_picture(name) else others).append(name)
    tables = Tables(tree, pictures, others, reading, table)
    if unusual := set(filter(tables.lists, others)):  # a table may list files with any suffix
        pictures, others = sorted([*pictures, *unusual]), [n for n in others if n not in unusual]
    if not pictures:
        raise InputError(f"{tree.path} holds no pictures, and no .npz file")
    folders = [name.rpartition("/")[0] for name in pictures]
    examples = dict(zip(folders[::-1], pictures[::-1], strict=True))
    layout = FolderLayout(examples, bool(tables.found), reading.as_stored)
    items, masks = {}, []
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
    warnings += _doubts(kept, others, tables)
    account = _account({item.name: item for item in kept}, layout, tables, named, reading)
    for item in kept:
        item.split = item.split or "train"
    return kept, warnings, account


def _read_names(tree: Tree, items: dict[str, Item], reading: Reading) -> dict[str, dict[str, str]]:
    """Each picture's fields. A whole validation or test split may have names of another form."""
    if not reading.name_pattern:
        return {}
    pattern, named = Pattern(reading.name_pattern), {}
    said = f"data.name_pattern is {reading.name_pattern!r}, but"
    for name in items:
        try:
            if (fields := pattern.read(name)) is not None:
                named[name] = fields
        except ValueError as error:
            raise InputError(f"{said} {tree.where(name)} fits it in two ways: {error}") from None
    fitting = {"", "train", *(items[name].split for name in named)}
    unfit = [name for name, item in items.items() if name not in named and item.split in fitting]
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
        if (split := split_of(fields["split"])) is None:
            raise InputError(
                f"{tree.where(item.name)}: the split is {fields['split']!r}, not train, val or test"
            )
        item.split = split
    item.attributes |= {k: v for k, v in fields.items() if k not in ("label", "split")}


def _unmake_class_splits(
    items: dict[str, Item], layout: FolderLayout, tables: Tables, named: dict[str, dict[str, str]]
) -> None:
    """A folder called test is a class, and no split, if a table or the pattern says so."""
    for name, item in items.items() if named or tables.found else ():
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
    first = [item for item in items if item.split in ("", "train")]
    if not any(item.label for item in (first if reading.use == "train" and first else items)):
        if reading.use == "ood":
            start = len(layout.top) + 1 if layout.top else 0
            for item in items:
                item.label = posixpath.dirname(item.name[start:]).partition("/")[0]
            return items
        if layout.problem or tables.found or tables.unread or not layout.only_class:
            raise InputError(_no_labels(tree, (first or items)[0].name, layout, tables))
        for item in items:
            item.label = layout.only_class
    kept = [item for item in items if item.label]
    if unlabelled := [item.name for item in items if not item.label]:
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
    if tables.unread:
        return tables.unread[0]
    if without := tables.without_labels():
        return without
    if layout.problem:
        return f"{tree.path} {layout.problem}"
    workbooks = [name for name in tree.stamps if name.lower().endswith((".xlsx", ".xls", ".ods"))]
    return (
        f"{tree.path} has no labels for pictures such as {example}. If they are in the files' "
        f"names, set data.name_pattern, as in data.name_pattern='{example_pattern(example)}'. "
        "Otherwise give each class a folder of its own, or "
        + (f"save {workbooks[0]} as CSV" if workbooks else "add a metadata.csv of file,label")
    )


def _doubts(items: list[Item], others: list[str], tables: Tables) -> Iterator[str]:
    used = {table.name for table in tables.found}
    if passed := [n for n in others if n not in used and not n.lower().endswith(_NOTES)]:
        yield f"{count(len(passed), 'file')} passed over as no picture: {listed(passed, 3)}"
    if any(item.split for item in items):
        return
    if lists := tables.unused_lists(others):
        yield f"{listed(lists, 3)} may hold splits, but they were not used"
    tested = (item.name for item in items if "test" in item.name.lower())
    example = next(filter(_SPLIT_IN_A_NAME.search, tested), None)
    marks = (_SPLIT_IN_A_NAME.search(item.name) for item in items if example)
    if len({mark[1].lower() for mark in marks if mark}) > 1:
        yield f"the splits in names such as {example} were not used (data.name_pattern reads them)"


def _account(
    items: dict[str, Item],
    layout: FolderLayout,
    tables: Tables,
    named: dict[str, dict[str, str]],
    reading: Reading,
) -> dict[str, str]:
    fields = next(iter(named.values()), {})
    pattern = f"the names, by the pattern {reading.name_pattern}"
    labels = [pattern] * ("label" in fields) + tables.label_origins()
    by_folder = (
        name
        for name, item in items.items()
        if item.label and name not in tables.labelled and "label" not in named.get(name, ())
    )
    if example := next(by_folder, None):
        labels.insert(0, f"the class folders, as {items[example].label} in {example}")
    splits = [pattern] * ("split" in fields) + tables.split_origins()
    places = (layout.places[folder] for folder in {name.rpartition("/")[0] for name in items})
    folders = {place.split_folder for place in places if place.split_folder}
    folders -= {item.label for item in items.values()}
    if folders and "split" not in fields and items.keys() - tables.splits.keys():
        splits.append(f"the folders {listed(sorted(folders), 8)}")
    account = {"Labels": "; ".join(labels) or "the folder's name"}
    return account | ({"Splits": "; ".join(splits)} if splits else {})
