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
from capsweep.text import decode_text

_MOST_ALIKE = 1000


class Finder:
    """Finds the image that a table's cell names.

    The cell may differ in case, leave out the suffix, or be a bare name or another machine's path.
    """

    def __init__(self, tree: Tree, pictures: Sequence[str]) -> None:
        self.tree = tree
        self.pictures = pictures

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.pictures:
            base = name.rpartition("/")[2].casefold()
            found[base].append(name)
            found[base.rpartition(".")[0]].append(name)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        """Those with an image anywhere below."""
        direct = {tuple(name.split("/")[:-1]) for name in self.pictures}
        folders = set()
        for parts in direct:
            for end in range(len(parts) + 1):
                folders.add("/".join(parts[:end]))
        return folders

    def has_stem(self, name: str) -> bool:
        return name.rpartition("/")[2].rpartition(".")[0].casefold() in self._by_name

    def find(self, folder: str, given: str) -> list[str]:
        """Every file that fits. A table in a folder with no images may name any."""
        given = posixpath.normpath(plain(given))
        exact = posixpath.normpath(posixpath.join(folder, given))
        if exact in self.tree.stamps:
            return [exact]
        prefix = f"{folder}/" if folder and folder in self._folders else ""
        wanted = f"/{given.casefold()}"
        base = posixpath.basename(wanted)
        fits = []
        for name in self._by_name.get(base, [])[:_MOST_ALIKE]:
            own = f"/{name[len(prefix) :].casefold()}"
            if not own.endswith(f"/{base}"):  # the cell has no suffix
                own = own.rpartition(".")[0]
            if name.startswith(prefix) and (wanted.endswith(own) or own.endswith(wanted)):
                fits.append(name)
        return fits


def narrowed(fits: list[str], split: str | None, cells: Collection[str]) -> list[str]:
    """Of files with one name, those in the row's split, and in a folder that the row mentions."""
    if split:
        fits = [name for name in fits if _is_in_split(name, split)] or fits
    return [name for name in fits if not set(name.split("/")[:-1]).isdisjoint(cells)] or fits


def _is_in_split(name: str, split: str) -> bool:
    folders = name.split("/")[:-1]
    return split in map(split_of, folders)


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
    """Whether a table's name suggests labels, as labels.csv does."""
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
    """Read a table, and match its rows to the images. `None` if it is no table of these images."""
    table = _read(tree, name, finder)
    if table is None:
        return None
    folder = posixpath.dirname(name)
    file_column = _file_column(table, folder, finder, required=is_metadata(name))
    if file_column is None:
        return None
    columns = dict(table.columns)  # those that have no role yet
    files = columns.pop(file_column)
    found = Annotations(name, list(table.columns), table.has_header, table.encoding)
    where = tree.where(name)

    def at(row: int | None) -> str:
        return where if row is None else f"{where}:{table.lines[row]}"

    labels = _labels(found, table, columns, reading)
    found.split_columns, splits = split_columns(columns, at)
    for key in found.split_columns:
        del columns[key]
    if labels is None and not table.has_header and columns:
        first = next(iter(columns))
        if len(set(columns[first])) < len(table.lines):
            found.label_column = first
            labels = columns.pop(first)
    attributes = {}
    if table.has_header:
        for key, cells in columns.items():
            attributes[f"{key}_column" if key in ("file", "label") else key] = cells

    split_of_table = split_by_name(name)
    for row, (line, given) in enumerate(zip(table.lines, files, strict=True)):
        own_split = splits[row] if splits else None
        split = own_split or split_of_table
        fits = finder.find(folder, given) if given else []
        if len(fits) > 1:
            cells = [column[row] for column in table.columns.values()]
            fits = narrowed(fits, split, cells)
        if split:
            _check_one_split(at(row), split, fits, found)
        if not given:
            found.faults.append(f"{at(row)}: the file is empty")
        elif not fits or not (is_metadata(name) or is_picture(fits[0])):
            found.missing.append(f"{given} (line {line})")
        elif len(fits) > 1:
            found.faults.append(f"{at(row)}: {given} could be {listed(fits)}; give its folder too")
        elif fits[0] in found.rows:
            earlier = found.rows[fits[0]]
            found.faults.append(f"{at(row)} lists {fits[0]} again, after line {earlier.line}")
        else:
            label = " ".join(labels[row].split()) if labels else None
            values = {key: column[row] for key, column in attributes.items()}
            found.rows[fits[0]] = TableRow(line, label, own_split, values)
    return found


def _check_one_split(where: str, split: str, fits: list[str], found: Annotations) -> None:
    """Even a table that gives no labels must be clear about its splits."""
    if len(fits) > 1 and not all(_is_in_split(name, split) for name in fits):
        raise UnclearSplit(f"{where}: the file could be {listed(fits)}; give its folder too")
    row = found.rows.get(fits[0]) if len(fits) == 1 else None
    if row and row.split not in (None, split):
        raise UnclearSplit(f"{where} puts {fits[0]} in {split}, but line {row.line} in {row.split}")


def _read(tree: Tree, name: str, finder: Finder) -> Table | None:
    folder = posixpath.dirname(name)

    def content(file: str) -> bytes:
        try:
            return tree.read(file)
        except ValueError as error:
            raise InputError(f"cannot read {tree.where(file)}: {error}") from None

    def names_picture(cell: str) -> bool:
        return bool(cell and finder.find(folder, cell))

    index = posixpath.join(folder, "images.txt")
    if posixpath.basename(name) != "train_test_split.txt" or index not in tree.stamps:
        return read_table(content(name), tree.where(name), names_picture)
    # CUB and NABirds give each image a number in one file, and a split by number in another.
    pictures = read_table(content(index), tree.where(index), names_picture)
    if pictures is None or len(pictures.columns) != 2:
        return None
    text, _ = decode_text(content(name), tree.where(name))
    cells = text.split()
    flags = dict(zip(cells[::2], cells[1::2], strict=False))
    numbers, files = pictures.columns.values()
    columns = {"file": files, "is_train": [flags.get(number, "") for number in numbers]}
    return replace(pictures, columns=columns, has_header=True)


def _file_column(table: Table, folder: str, finder: Finder, required: bool) -> str | None:
    """The column that names the images: one with a usual name, or else the one that names most."""
    step = max(1, len(table.lines) // _SAMPLED_ROWS)

    def images_named(key: str) -> int:
        named = 0
        for cell in set(table.columns[key][::step]):
            fits = finder.find(folder, cell) if cell else []
            if fits and is_picture(fits[0]):
                named += 1
        return named

    usual = [key for key in FILE_COLUMNS if key in table.columns]
    for key in usual:
        if images_named(key):
            return key
    others = [key for key in table.columns if not key.startswith(("unnamed:", *LABEL_COLUMNS))]
    best = max(others, key=lambda key: (images_named(key), _title_score(key)), default=None)
    if best is not None and images_named(best):
        # Small whole numbers fit images that are called 1.png by chance.
        by_chance = table.has_header and all(map(str.isdecimal, table.columns[best]))
        if not by_chance or _title_score(best):
            return best
    return usual[0] if usual and required else None


def _title_score(key: str) -> int:
    """How much a column's name suggests files; 0 if it does not."""
    for place, word in enumerate(_FILE_WORDS):
        if word in words(key):
            return len(_FILE_WORDS) - place
    return 0


def _labels(
    found: Annotations, table: Table, columns: dict[str, list[str]], reading: Reading
) -> list[str] | None:
    """Each row's label, if the table has labels. Their columns are taken out of `columns`."""
    candidates: tuple[str, ...] = LABEL_COLUMNS
    is_required = False
    if reading.label_column:
        wanted = column_name(reading.label_column)
        is_required = reading.use == "train"
        candidates = (wanted,) if is_required else (wanted, *LABEL_COLUMNS)
    for key in candidates:
        if key in columns:
            found.label_column = key
            return columns.pop(key)
    if is_required or not table.has_header:
        return None
    return _one_hot_labels(found, table, columns)


def _one_hot_labels(
    found: Annotations, table: Table, columns: dict[str, list[str]]
) -> list[str] | None:
    """Labels from a column of 0 and 1 for each class. Any other column must hold splits."""
    classes = []
    for key, cells in columns.items():
        if set(cells) <= _ONE_HOT.keys():
            classes.append(key)
        elif not all(map(split_of, set(cells))):
            return None
    if len(classes) < 2:
        return None
    labels = []
    faults = []
    for row, line in enumerate(table.lines):
        marked = [key for key in classes if _ONE_HOT[columns[key][row]]]
        labels.append(table.titles[marked[0]] if marked else "")
        if len(marked) != 1:
            faults.append(
                f"{found.name}:{line} marks {len(marked)} classes, but a picture has "
                "one. To learn one column alone, name it as data.label_column"
            )
    if faults and not is_of_labels(found.name) and 2 * len(faults) >= len(labels):
        return None
    found.one_hot = True
    found.faults += faults[:1]
    for key in classes:
        del columns[key]
    return labels
