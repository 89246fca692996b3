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
    """A label or a split is empty while it is unknown."""

    name: str
    label: str
    split: str
    attributes: dict[str, str]


class Tables:
    """A metadata table, or one that the user names, is always read and must be sound.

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
        self.tree, self.reading, self.labels_wanted = tree, reading, True
        self.found: list[Annotations] = []
        self.labelling: list[Annotations] = []
        self.unread: list[str] = []  # why, for each table that could not be read
        self.warnings: list[str] = []
        self.labelled: dict[str, Annotations] = {}  # by image, the table that gave its label
        self.splits: dict[str, tuple[str, Annotations]] = {}
        finder, metadata = Finder(tree, pictures), list(filter(table_columns.is_metadata, others))
        readable = [name for name in metadata if name.lower().endswith(TABLE_SUFFIXES)]
        if metadata and not readable and not chosen:
            raise InputError(f"{tree.where(metadata[0])} is not read; save it as metadata.csv")
        proper = [name for name in readable if not name.lower().endswith((".txt", ".json"))]
        self._required = [chosen] if chosen else proper or readable
        for name in self._required:
            if (table := table_columns.annotations(tree, name, finder, reading)) is None or not (
                table.has_header or chosen
            ):
                raise InputError(
                    f"{tree.where(name)} has no header that names the files' column. It should be "
                    "like file,label (the files' column may also be file_name, filename or path)"
                )
            self.found.append(table)
        for name in () if chosen else table_columns.possible_tables(tree, others, finder):
            try:
                self.found += filter(None, [table_columns.annotations(tree, name, finder, reading)])
            except UnclearSplit:
                raise
            except InputError as error:
                self.unread.append(str(error))
                self.warnings.append(f"{name} is not a readable table, and was not used")

    def lists(self, picture: str) -> bool:
        return any(picture in table.rows for table in self.found)

    def apply(self, items: dict[str, Item]) -> None:
        """`items` have the folders' labels and splits so far."""
        self._check_column()
        foldered = {name: item.label for name, item in items.items() if item.label and self.found}
        for table in self.found:
            if self._gives_labels(table, foldered):
                self.labelling.append(table)
            if table in self.labelling or table.name in self._required:
                self._check_sound(table)
            elif self.labels_wanted:
                self._check_agreement(table, foldered)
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
        wanted = self.reading.label_column
        if wanted and self.reading.use == "train" and not any(t.label_column for t in self.found):
            columns = [column for table in self.found for column in table.columns]
            cause = f"no table in {self.tree.path} has such a column. {suggestion(wanted, columns)}"
            if not self.found:
                cause = next(iter(self.unread), f"{self.tree.path} has no table of its pictures")
            raise InputError(f"data.label_column is {wanted}, but {cause}")

    def _gives_labels(self, table: Annotations, foldered: dict[str, str]) -> bool:
        if not (self.labels_wanted and (table.label_column or table.one_hot)):
            return False
        asked = self.reading.label_column and self.reading.use == "train"
        if table.label_column and (table.name in self._required or asked):
            return True
        return any(name not in foldered for name in table.rows)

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

    def _check_agreement(self, table: Annotations, foldered: dict[str, str]) -> None:
        """Folders that a table of labels cuts across may be batches or sites, and not classes."""
        rows = {name: row for name, row in table.rows.items() if name in foldered}
        if not (table.has_header and rows) or table.faults:  # as one of boxes has
            return
        columns = {table.label_column or "": [row.label or "" for row in rows.values()]}
        if not any(columns[table.label_column or ""]):
            keys = next(iter(rows.values())).attributes
            columns = {key: [row.attributes[key] for row in rows.values()] for key in keys}
        folders = [foldered[name] for name in rows]
        agreeing = (
            len({*zip(cells, folders, strict=True)}) == len({*cells}) == len({*folders})
            for cells in columns.values()
        )
        about_labels = table.label_column in ("label", "class") or table_columns.is_of_labels(
            table.name
        )
        if about_labels and columns and not any(agreeing) and self.reading.use != "ood":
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
                if not (split := row.split or by_name):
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
                where, item = f"{self.tree.where(table.name)}:{row.line}", items[name]
                if not row.label and item.split in {"", "train", *filled}:
                    raise InputError(f"{where}: the label is empty")
                if name in self.labelled and item.label != row.label:
                    raise InputError(
                        f"{where} labels {name} {row.label}, but {self.labelled[name].name} labels "
                        f"it {item.label}. Give the right table as data.path"
                    )
                item.label, self.labelled[name] = row.label or "", table
        ruled = {items[name].split or "train" for name in self.labelled}
        trained = {item.label for item in items.values() if ruled and item.split in ("", "train")}
        for name, item in items.items() if ruled else ():
            unlisted = name not in self.labelled
            if unlisted and ((item.split or "train") in ruled or item.label not in trained):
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
        used = {table.name for _, table in self.splits.values()}
        lists = (name for name in others if name.lower().endswith((*TABLE_SUFFIXES, ".mat")))
        return [name for name in lists if name not in used and table_columns.is_of_splits(name)]

    @staticmethod
    def names(found: Iterable[Annotations]) -> list[str]:
        return list(dict.fromkeys(table.name for table in found))

    def label_origins(self) -> list[str]:
        origins: dict[str, list[Annotations]] = {}
        for table in self.labelling:
            column = f"the column {table.label_column}" if table.has_header else "the lines"
            origins.setdefault("the class columns" if table.one_hot else column, []).append(table)
        return [f"{what} of {listed(self.names(some))}" for what, some in origins.items()]

    def split_origins(self) -> list[str]:
        used = {table.name: table for _, table in self.splits.values()}.values()
        by_name = self.names(table for table in used if not table.split_columns)
        return [f"the rows of {listed(by_name)}"] * bool(by_name) + [
            f"the column {listed(table.split_columns)} of {table.name}"
            for table in used
            if table.split_columns
        ]
