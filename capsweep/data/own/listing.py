"""Which files of a tree are the images, and each one's class, split and attributes."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field

from capsweep.data.own.decoding import is_picture
from capsweep.data.own.metadata import LABEL_COLUMNS, read_table
from capsweep.data.own.tree import Tree, plain
from capsweep.errors import InputError
from capsweep.spelling import count, listed

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_TABLES = ("metadata.csv", "metadata.tsv")
_NOTES = (".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".csv", ".py", "license", "readme")


@dataclass(frozen=True)
class Item:
    name: str
    label: str
    split: str
    attributes: dict[str, str] = field(default_factory=dict)


def list_items(tree: Tree) -> tuple[list[Item], list[str]]:
    """In the order of their names, with warnings of the files that were left out."""
    names = sorted(tree.stamps)
    tables = [name for name in names if posixpath.basename(name).lower() in _TABLES]
    pictures = [name for name in names if is_picture(name)]
    for name in () if tables else names:
        if posixpath.basename(name).lower().startswith("metadata."):
            raise InputError(f"{tree.where(name)} is not read; save it as metadata.csv")
    if not pictures and not tables:
        raise InputError(f"{tree.path} holds no pictures, and no .npz file")
    top = posixpath.commonpath([posixpath.dirname(name) for name in (*pictures, *tables)])
    warnings: list[str] = []
    if tables:
        items = _from_tables(tree, tables, top, warnings)
    else:
        items = _from_folders(tree, pictures, top)
    used = {item.name for item in items}.union(tables)
    if unlisted := [name for name in pictures if name not in used]:
        warnings.append(
            f"{count(len(unlisted), 'picture')} not in metadata.csv: {listed(unlisted)}"
        )
    others = (name for name in names if name not in used and not is_picture(name))
    if passed := [name for name in others if not name.lower().endswith(_NOTES)]:
        warnings.append(f"{count(len(passed), 'file')} passed over as no picture: {listed(passed)}")
    return sorted(items, key=lambda item: item.name), [f"{tree.path}: {w}" for w in warnings]


def _below(name: str, top: str) -> list[str]:
    return name[len(top) + 1 if top else 0 :].split("/")


def _has_split_folders(paths: list[list[str]]) -> bool:
    """A folder called train among others may be a class, as of vehicles."""
    return all(len(path) > 1 and path[0].lower() in SPLIT_NAMES for path in paths)


def _from_folders(tree: Tree, pictures: list[str], top: str) -> list[Item]:
    paths = [_below(name, top) for name in pictures]
    if all(len(path) == 1 for path in paths):  # one class, or none
        return [Item(name, posixpath.basename(top), "train") for name in pictures]
    by_split = _has_split_folders(paths)
    nested = {path[0] for path in paths if len(path) > 2 and path[0].lower() in SPLIT_NAMES}
    if not by_split and len(nested) > 1:
        stray = next(p[0] for p in paths if p[0].lower() not in SPLIT_NAMES)
        raise InputError(f"{tree.path} has {stray} beside {listed(sorted(nested))}; move it away")
    if loose := [n for n, path in zip(pictures, paths, strict=True) if len(path) < 2 + by_split]:
        raise InputError(
            f"{tree.path} has pictures outside the class folders: {listed(loose)}. "
            "Put each in its class's folder, or add a metadata.csv"
        )
    return [
        Item(name, path[by_split].strip(), SPLIT_NAMES[path[0].lower()] if by_split else "train")
        for name, path in zip(pictures, paths, strict=True)
    ]


def _from_tables(tree: Tree, tables: list[str], top: str, warnings: list[str]) -> list[Item]:
    finder, found, missing = _Finder(tree), [], []
    seen: dict[str, tuple[str, int]] = {}
    for table_name in tables:
        where, folder = tree.where(table_name), posixpath.dirname(table_name)
        try:
            content = tree.read(table_name)
        except ValueError as error:
            raise InputError(f"cannot read {where}: {error}") from None
        table = read_table(content, where, lambda file: bool(finder.find(folder, file)))  # noqa: B023
        warnings += [table.warning] if table.warning else []
        for line, row in table.rows:
            if empty := [key for key in ("file", "label", "split") if row.get(key) == ""]:
                raise InputError(f"{where}:{line}: the {empty[0]} is empty")
            if (name := finder.find(folder, row["file"])) is None:
                missing.append(f"{row['file']} (line {line})")
            elif seen.setdefault(name, (where, line)) != (where, line):
                raise InputError(f"{where}:{line} lists {name} again, after line {seen[name][1]}")
            else:
                found.append((name, row, f"{where}:{line}"))
        if missing:
            raise InputError(
                f"{where} lists {count(len(missing), 'missing file')}: {listed(missing)}"
            )
    if not found:
        raise InputError(f"{tree.where(tables[0])} lists no files")
    by_split = _has_split_folders([_below(name, top) for name, _, _ in found])
    return [_item(name, row, where, _below(name, top), by_split) for name, row, where in found]


def _item(name: str, row: dict[str, str], where: str, path: list[str], by_split: bool) -> Item:
    split = row.get("split", path[0] if by_split else "train")
    if split.lower() not in SPLIT_NAMES:
        raise InputError(f"{where}: the split is {split!r}, not train, val or test")
    if "label" not in row:
        raise InputError(
            f"{where.rpartition(':')[0]}: no column is called {' or '.join(LABEL_COLUMNS)}. "
            f"It has {', '.join(row)}"
        )
    attributes = {key: value for key, value in row.items() if key not in ("file", "label", "split")}
    return Item(name, " ".join(row["label"].split()), SPLIT_NAMES[split.lower()], attributes)


class _Finder:
    """A table may differ from the disk in case, or give a bare name, or another machine's path."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.by_file: dict[str, list[str]] = defaultdict(list)
        for name in tree.stamps:
            self.by_file[posixpath.basename(name).casefold()].append(name)

    def find(self, folder: str, given: str) -> str | None:
        given = posixpath.normpath(plain(given))
        if (name := posixpath.normpath(posixpath.join(folder, given))) in self.tree.stamps:
            return name
        wanted, start = f"/{given.casefold()}", len(folder) + 1 if folder else 0
        fits = [
            name
            for name in self.by_file.get(posixpath.basename(wanted), [])[:1000]
            if name.startswith(f"{folder}/" if folder else "")
            if wanted.endswith(own := f"/{name[start:].casefold()}") or own.endswith(wanted)
        ]
        return fits[0] if len(fits) == 1 else None
