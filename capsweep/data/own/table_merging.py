"""Which of a set's tables count, and laying their rows over what the folders say."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from capsweep.data.own import table_columns
from capsweep.data.own.file_tree import Tree
from capsweep.data.own.split_names import UnclearSplit, words
from capsweep.data.own.table_columns import LABEL_COLUMNS, Annotations, Finder
from capsweep.data.own.table_files import TABLE_SUFFIXES
from capsweep.data.reading import Reading
from capsweep.errors import InputError, suggestion
from capsweep.formatting import count, listed


@dataclass(slots=True)
class Item:
    """One image file. Its label or split is empty while it is unknown."""

    name: str
    label: str
    split: str
    attributes: dict[str, str]


class Tables:
    """The tables of a set. A metadata table, or one that the user names, must have no faults.

    Any other gives labels only where the folders give none, and splits and attributes anywhere.
    """

    def __init__(
        self,
        tree: Tree,
        pictures: Sequence[str],
        others: Sequence[str],
        reading: Reading,
        chosen: str | None,
    ) -> None:
        self.tree = tree
        self.reading = reading
        self.labels_wanted = True
        self.found: list[Annotations] = []
        self.labelling: list[Annotations] = []
        self.unread: list[str] = []  # why, for each table that could not be read
        self.warnings: list[str] = []
        self.labelled: dict[str, Annotations] = {}  # by image, the table that gave its label
        self.splits: dict[str, tuple[str, Annotations]] = {}
        finder = Finder(tree, pictures)
        metadata = [name for name in others if table_columns.is_metadata(name)]
        readable = [name for name in metadata if name.lower().endswith(TABLE_SUFFIXES)]
        if metadata and not readable and not chosen:
            raise InputError(f"{tree.where(metadata[0])} is not read; save it as metadata.csv")
        proper = [name for name in readable if not name.lower().endswith((".txt", ".json"))]
        self._required = [chosen] if chosen else proper or readable
        for name in self._required:
            table = table_columns.annotations(tree, name, finder, reading)
            if table is None or not (table.has_header or chosen):
                raise InputError(
                    f"{tree.where(name)} has no header that names the files' column. It should be "
                    "like file,label (the files' column may also be file_name, filename or path)"
                )
            self.found.append(table)
        if not chosen:
            self._read_optional_tables(others, finder)

    def _read_optional_tables(self, others: Sequence[str], finder: Finder) -> None:
        for name in table_columns.possible_tables(self.tree, others, finder):
            try:
                table = table_columns.annotations(self.tree, name, finder, self.reading)
            except UnclearSplit:
                raise
            except InputError as error:
                self.unread.append(str(error))
                self.warnings.append(f"{name} is not a readable table, and was not used")
                continue
            if table is not None:
                self.found.append(table)

    def lists(self, picture: str) -> bool:
        return any(picture in table.rows for table in self.found)

    def apply(self, items: dict[str, Item]) -> None:
        """Lay the tables over the labels and splits that the items have from their folders."""
        self._check_column()
        if not self.found:
            return
        folder_labels = {name: item.label for name, item in items.items() if item.label}
        for table in self.found:
            if self._gives_labels(table, folder_labels):
                self.labelling.append(table)
            if table in self.labelling or table.name in self._required:
                self._check_sound(table)
            elif self.labels_wanted:
                self._check_agreement(table, folder_labels)
            if table.encoding:
                self.warnings.append(f"{table.name} is not UTF-8, and was read as {table.encoding}")
        self._find_splits()
        for name, (split, table) in self.splits.items():
            if table.split_columns or split != "train" or not items[name].split:
                items[name].split = split
        for table in self.found:
            for name, row in table.rows.items():
                items[name].attributes = row.attributes | items[name].attributes
        self._lay_labels(items)

    def _check_column(self) -> None:
        """Raise if no table has `data.label_column`."""
        wanted = self.reading.label_column
        if not wanted or self.reading.use != "train":
            return
        columns = []
        for table in self.found:
            if table.label_column:
                return
            columns += table.columns
        if self.found:
            cause = f"no table in {self.tree.path} has such a column. {suggestion(wanted, columns)}"
        elif self.unread:
            cause = self.unread[0]
        else:
            cause = f"{self.tree.path} has no table of its pictures"
        raise InputError(f"data.label_column is {wanted}, but {cause}")

    def _gives_labels(self, table: Annotations, folder_labels: dict[str, str]) -> bool:
        if not (self.labels_wanted and (table.label_column or table.one_hot)):
            return False
        asked = self.reading.label_column and self.reading.use == "train"
        if table.label_column and (table.name in self._required or asked):
            return True
        return any(name not in folder_labels for name in table.rows)

    def _check_sound(self, table: Annotations) -> None:
        where = self.tree.where(table.name)
        if table.faults:
            raise InputError(table.faults[0])
        missing = f"{count(len(table.missing), 'missing file')}: {listed(table.missing)}"
        if table.missing and not (self.reading.skip_unreadable and table.rows):
            fix = "Set data.skip_unreadable=true to leave out missing files"
            if table.encoding:
                fix = f"It was read as {table.encoding}; if names look wrong, save it in UTF-8"
            raise InputError(f"{where} lists {missing}. {fix}")
        if not table.rows:
            raise InputError(f"{where} lists no files")
        if table.missing:
            self.warnings.append(f"skipped, in {table.name}, {missing}")

    def _check_agreement(self, table: Annotations, folder_labels: dict[str, str]) -> None:
        """Folders that a table of labels cuts across may be batches or sites, and not classes."""
        about_labels = table.label_column in ("label", "class")
        if not (about_labels or table_columns.is_of_labels(table.name)):
            return
        if self.reading.use == "ood" or not table.has_header:
            return
        if table.faults:  # as a table of boxes has, which lists an image many times
            return
        rows = []
        folders = []
        for name, row in table.rows.items():
            if name in folder_labels:
                rows.append(row)
                folders.append(folder_labels[name])
        if not rows:
            return
        columns = [[row.label or "" for row in rows]]
        if not any(columns[0]):  # then any column could hold the labels
            columns = []
            for key in rows[0].attributes:
                columns.append([row.attributes[key] for row in rows])
        if columns and not any(_divide_alike(cells, folders) for cells in columns):
            raise InputError(
                f"{self.tree.where(table.name)} does not divide the pictures as their folders "
                f"({listed(sorted(set(folders)))}) do, so either could give the classes. Set "
                f"data.label_column to one of its columns ({listed(table.columns, 20)}), or "
                "data.name_pattern='{label}/*' for the folders"
            )

    def _find_splits(self) -> None:
        for table in self.found:
            by_name = table_columns.split_by_name(table.name)
            if "trainval" in words(posixpath.basename(table.name)):
                by_name = None  # train and val lists beside it say more
            for name, row in table.rows.items():
                split = row.split or by_name
                if not split:
                    continue
                earlier, other = self.splits.setdefault(name, (split, table))
                if earlier != split:
                    raise UnclearSplit(
                        f"{self.tree.where(name)} is {earlier} in {other.name}, but {split} in "
                        f"{table.name}. Keep one division into splits, and move the others away"
                    )

    def _lay_labels(self, items: dict[str, Item]) -> None:
        """A split that a table labels takes no labels from its folders."""
        for table in self.labelling:
            filled = {items[name].split for name, row in table.rows.items() if row.label}
            for name, row in table.rows.items():
                where = f"{self.tree.where(table.name)}:{row.line}"
                item = items[name]
                if not row.label and item.split in {"", "train", *filled}:
                    raise InputError(f"{where}: the label is empty")
                if name in self.labelled and item.label != row.label:
                    raise InputError(
                        f"{where} labels {name} {row.label}, but {self.labelled[name].name} labels "
                        f"it {item.label}. Give the right table as data.path"
                    )
                item.label = row.label or ""
                self.labelled[name] = table
        if not self.labelled:
            return
        table_splits = {items[name].split or "train" for name in self.labelled}
        trained = {item.label for item in items.values() if item.split in ("", "train")}
        for name, item in items.items():
            if name in self.labelled:
                continue
            if (item.split or "train") in table_splits or item.label not in trained:
                item.label = ""

    def without_labels(self) -> str | None:
        """The error for tables that might have given labels."""
        for table in self.found:
            if table.has_header and len(table.columns) > 1 and not table.label_column:
                return (
                    f"{self.tree.where(table.name)}: no column is called "
                    f"{' or '.join(LABEL_COLUMNS[:4])}. Name the labels' column as "
                    f"data.label_column; it has {listed(table.columns, 20)}"
                )
        return None

    def unused_lists(self, others: Iterable[str]) -> list[str]:
        """The files that seem to list splits, but gave none."""
        used = {table.name for _, table in self.splits.values()}
        unused = []
        for name in others:
            is_a_list = name.lower().endswith((*TABLE_SUFFIXES, ".mat"))
            if is_a_list and name not in used and table_columns.is_of_splits(name):
                unused.append(name)
        return unused

    @staticmethod
    def names(found: Iterable[Annotations]) -> list[str]:
        return list(dict.fromkeys(table.name for table in found))

    def label_origins(self) -> list[str]:
        origins: dict[str, list[Annotations]] = {}
        for table in self.labelling:
            if table.one_hot:
                what = "the class columns"
            elif table.has_header:
                what = f"the column {table.label_column}"
            else:
                what = "the lines"
            origins.setdefault(what, []).append(table)
        return [f"{what} of {listed(self.names(some))}" for what, some in origins.items()]

    def split_origins(self) -> list[str]:
        used = {table.name: table for _, table in self.splits.values()}
        origins = []
        by_name = []
        for name, table in used.items():
            if table.split_columns:
                origins.append(f"the column {listed(table.split_columns)} of {name}")
            else:
                by_name.append(name)
        if by_name:
            origins.insert(0, f"the rows of {listed(by_name)}")
        return origins


def _divide_alike(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns put the rows into the same groups, whatever they call them."""
    pairs = set(zip(one, other, strict=True))
    return len(pairs) == len(set(one)) == len(set(other))
