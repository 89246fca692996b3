"""What a table says about each image: which file it is, its label, split and attributes."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from capsweep.data.own.decoding import is_picture
from capsweep.data.own.file_tree import Tree, plain
from capsweep.data.own.split_names import SPLIT_NAMES, UnclearSplit, split_columns, split_of, words
from capsweep.data.own.table_files import (
    FILE_COLUMNS,
    TABLE_SUFFIXES,
    Table,
    column_name,
    read_table,
)
from capsweep.data.reading import Reading
from capsweep.errors import InputError
from capsweep.formatting import listed

_MOST_ALIKE = 1000


class Finder:
    """A table may differ from the disk in case, leave out the suffix, or give a bare name or
    another machine's path."""

    def __init__(self, tree: Tree, pictures: Sequence[str]) -> None:
        self.tree, self.pictures = tree, pictures

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.pictures:
            found[base := name.rpartition("/")[2].casefold()].append(name)
            found[base.rpartition(".")[0]].append(name)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        """Those with an image anywhere below."""
        direct = {tuple(name.split("/")[:-1]) for name in self.pictures}
        return {"/".join(parts[:end]) for parts in direct for end in range(len(parts) + 1)}

    def has_stem(self, name: str) -> bool:
        return name.rpartition("/")[2].rpartition(".")[0].casefold() in self._by_name

    def find(self, folder: str, given: str) -> list[str]:
        """Every file that fits. A table in a folder with no images may name any."""
        given = posixpath.normpath(plain(given))
        if (name := posixpath.normpath(posixpath.join(folder, given))) in self.tree.stamps:
            return [name]
        prefix = f"{folder}/" if folder and folder in self._folders else ""
        wanted = f"/{given.casefold()}"
        base, fits = posixpath.basename(wanted), []
        for name in self._by_name.get(base, [])[:_MOST_ALIKE]:
            own = f"/{name[len(prefix) :].casefold()}"
            own = own if own.endswith(f"/{base}") else own.rpartition(".")[0]
            if name.startswith(prefix) and (wanted.endswith(own) or own.endswith(wanted)):
                fits.append(name)
        return fits


def narrowed(fits: list[str], split: str | None, cells: Collection[str]) -> list[str]:
    """Of files with one name, those in the row's split, and in a folder that the row mentions."""
    if split:
        fits = [n for n in fits if split in map(split_of, n.split("/")[:-1])] or fits
    return [name for name in fits if not set(name.split("/")[:-1]).isdisjoint(cells)] or fits


LABEL_COLUMNS = (
    *("label", "class", "class_name", "category"),
    *("labels", "label_name", "class_label", "classname", "class_id", "classid", "target"),
)
_LABEL_WORDS = frozenset(("label", "labels", "classes", "truth", "groundtruth", "gt"))
_SPLIT_WORDS = frozenset(("split", "splits", "partition", "folds", *SPLIT_NAMES))
_TABLE_WORDS = _LABEL_WORDS | _SPLIT_WORDS | {"annotations", "annotation", "list", "metadata"}
_OUTPUT_WORDS = frozenset(("submission", "predictions", "prediction", "preds", "results"))
_FILE_WORDS = ("file", "filename", "path", "image", "img", "photo", "picture", "name", "id")
_ONE_HOT = {"0": False, "0.0": False, "0,0": False, "1": True, "1.0": True, "1,0": True}
_SAMPLED_ROWS = 500
_BYTES_A_ROW = 1024  # a table with much more is one of pixels or features


@dataclass(frozen=True)
class TableRow:
    line: int
    label: str | None
    split: str | None
    attributes: dict[str, str]


@dataclass
class Annotations:
    """One table's rows, by image. Its faults matter only if the labels depend on it."""

    name: str
    columns: list[str]
    has_header: bool
    encoding: str | None
    label_column: str | None = None
    one_hot: bool = False
    split_columns: list[str] = field(default_factory=list)
    rows: dict[str, TableRow] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def is_metadata(name: str) -> bool:
    return posixpath.basename(name).lower().startswith("metadata.")


def _words(name: str) -> set[str]:
    return set(words(posixpath.basename(name).rpartition(".")[0]))


def is_of_labels(name: str) -> bool:
    """By its name, as labels.csv is."""
    return bool(_words(name) & _LABEL_WORDS)


def is_of_splits(name: str) -> bool:
    return bool(_words(name) & _SPLIT_WORDS) and not _words(name) & _OUTPUT_WORDS


def split_by_name(name: str) -> str | None:
    return split_of(posixpath.basename(name).rpartition(".")[0])


def possible_tables(tree: Tree, others: Collection[str], finder: Finder) -> Iterator[str]:
    """Files that may list the images. Beside a metadata table, only lists of splits count."""
    has_metadata = any(map(is_metadata, others))
    for name in others:
        if is_metadata(name) or not name.lower().endswith(TABLE_SUFFIXES) or finder.has_stem(name):
            continue
        if _words(name) & _OUTPUT_WORDS or (has_metadata and not is_of_splits(name)):
            continue
        small = tree.stamps[name][0] < _BYTES_A_ROW * (len(finder.pictures) + 1000)
        if _words(name) & _TABLE_WORDS or (small and not name.lower().endswith((".txt", ".json"))):
            yield name


def annotations(tree: Tree, name: str, finder: Finder, reading: Reading) -> Annotations | None:
    """`None` if the file is no table of these images."""
    where, folder = tree.where(name), posixpath.dirname(name)
    table = _read(tree, name, finder)
    if table is None or (files := _file_column(table, folder, finder, is_metadata(name))) is None:
        return None
    columns = {key: cells for key, cells in table.columns.items() if key != files}
    found = Annotations(name, list(table.columns), table.has_header, table.encoding)

    def at(row: int | None) -> str:
        return where if row is None else f"{where}:{table.lines[row]}"

    labels = _labels(found, table, columns, reading)
    found.split_columns, splits = split_columns(columns, at)
    columns = {key: cells for key, cells in columns.items() if key not in found.split_columns}
    if labels is None and not table.has_header and columns:
        first = next(iter(columns))
        if len(set(columns[first])) < len(table.lines):
            found.label_column, labels = first, columns.pop(first)
    renamed = {f"{key}_column" if key in ("file", "label") else key: key for key in columns}
    for row, (line, given) in enumerate(zip(table.lines, table.columns[files], strict=True)):
        split, label = splits[row] if splits else None, labels[row] if labels else None
        if len(fits := finder.find(folder, given) if given else []) > 1:
            cells = [column[row] for column in table.columns.values()]
            fits = narrowed(fits, split or split_by_name(name), cells)
        if split or split_by_name(name):
            _check_one_split(at(row), split or split_by_name(name), fits, found)
        if not given:
            found.faults.append(f"{at(row)}: the file is empty")
        elif not fits or not (is_metadata(name) or is_picture(fits[0])):
            found.missing.append(f"{given} (line {line})")
        elif len(fits) > 1:
            found.faults.append(f"{at(row)}: {given} could be {listed(fits)}; give its folder too")
        elif earlier := found.rows.get(fits[0]):
            found.faults.append(f"{at(row)} lists {fits[0]} again, after line {earlier.line}")
        else:
            shown = {key: columns[old][row] for key, old in renamed.items() if table.has_header}
            found.rows[fits[0]] = TableRow(line, label and " ".join(label.split()), split, shown)
    return found


def _check_one_split(where: str, split: str | None, fits: list[str], found: Annotations) -> None:
    """Even a table that gives no labels must be clear about its splits."""
    if len(fits) > 1 and not all(split in map(split_of, n.split("/")[:-1]) for n in fits):
        raise UnclearSplit(f"{where}: the file could be {listed(fits)}; give its folder too")
    if len(fits) == 1 and (row := found.rows.get(fits[0])) and row.split not in (None, split):
        raise UnclearSplit(f"{where} puts {fits[0]} in {split}, but line {row.line} in {row.split}")


def _read(tree: Tree, name: str, finder: Finder) -> Table | None:
    folder = posixpath.dirname(name)

    def table(file: str) -> Table | None:
        try:
            content = tree.read(file)
        except ValueError as error:
            raise InputError(f"cannot read {tree.where(file)}: {error}") from None
        return read_table(content, tree.where(file), lambda c: bool(c and finder.find(folder, c)))

    index = posixpath.join(folder, "images.txt")
    if posixpath.basename(name) != "train_test_split.txt" or index not in tree.stamps:
        return table(name)
    # CUB and NABirds give each image a number in one file, and a split by number in another.
    pictures = table(index)
    if pictures is None or len(pictures.columns) != 2:
        return None
    cells = tree.read(name).decode(errors="replace").split()
    flags = dict(zip(cells[::2], cells[1::2], strict=False))
    numbers, files = pictures.columns.values()
    columns = {"file": files, "is_train": [flags.get(number, "") for number in numbers]}
    return replace(pictures, columns=columns, has_header=True)


def _file_column(table: Table, folder: str, finder: Finder, required: bool) -> str | None:
    """One with a usual name, or else the one that names the most images."""
    step = max(1, len(table.lines) // _SAMPLED_ROWS)

    def named(key: str) -> int:
        found = (finder.find(folder, cell) for cell in set(table.columns[key][::step]) if cell)
        return sum(bool(fits) and is_picture(fits[0]) for fits in found)

    def rank(key: str) -> tuple[int, int]:
        places = [n for n, word in enumerate(_FILE_WORDS) if word in words(key)]
        return named(key), -min(places, default=len(_FILE_WORDS))

    usual = [key for key in FILE_COLUMNS if key in table.columns]
    if found := next(filter(named, usual), None):
        return found
    others = [key for key in table.columns if not key.startswith(("unnamed:", *LABEL_COLUMNS))]
    if others and named(best := max(others, key=rank)):
        cells = table.columns[best]
        # Small whole numbers fit images that are called 1.png by chance.
        by_chance = all(cell.isdecimal() for cell in cells) and table.has_header
        if not by_chance or rank(best)[1] > -len(_FILE_WORDS):
            return best
    return usual[0] if usual and required else None


def _labels(
    found: Annotations, table: Table, columns: dict[str, list[str]], reading: Reading
) -> list[str] | None:
    """Takes the labels' columns out of `columns`."""
    wanted = [column_name(reading.label_column)] if reading.label_column else []
    if wanted and reading.use == "train":
        found.label_column = wanted[0] if wanted[0] in columns else None
        return columns.pop(wanted[0], None)
    if key := next((key for key in (*wanted, *LABEL_COLUMNS) if key in columns), None):
        found.label_column = key
        return columns.pop(key)
    classes = [key for key, cells in columns.items() if set(cells) <= _ONE_HOT.keys()]
    rest = (cell for key, cells in columns.items() if key not in classes for cell in set(cells))
    if not table.has_header or len(classes) < 2 or not all(map(split_of, rest)):
        return None
    rows = zip(*(columns[key] for key in classes), strict=True)
    chosen = [[k for k, cell in zip(classes, row, strict=True) if _ONE_HOT[cell]] for row in rows]
    odd = [row for row, keys in enumerate(chosen) if len(keys) != 1]
    if odd and not (is_of_labels(found.name) or 2 * len(odd) < len(chosen)):
        return None
    found.one_hot = True
    found.faults += [
        f"{found.name}:{table.lines[row]} marks {len(chosen[row])} classes, but a picture has "
        "one. To learn one column alone, name it as data.label_column"
        for row in odd[:1]
    ]
    for key in classes:
        del columns[key]
    return [table.titles[keys[0]] if keys else "" for keys in chosen]
