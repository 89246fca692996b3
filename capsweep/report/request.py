"""A table as a command asks for it: the saved choices, a layout file, then the arguments."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from capsweep.errors import InputError
from capsweep.report.formats import FORMATS
from capsweep.report.selection import check_names, quoted_rows
from capsweep.report.sources import Source, merged_table, names_of
from capsweep.study.choices import TableChoices, read_choices
from capsweep.study.reading import Entry, read_file
from capsweep.study.shipped import find_study


def table_text(
    sources: Sequence[Source], kind: str, given: Sequence[Entry] = (), layout: str | None = None
) -> str:
    return FORMATS[kind](*chosen_table(sources, kind, given, layout))


def chosen_table(
    sources: Sequence[Source], kind: str, given: Sequence[Entry] = (), layout: str | None = None
) -> tuple[pd.DataFrame, TableChoices]:
    """`kind` is the format that the table is for."""
    saved = _from_file(layout) if layout else _saved(sources)
    if kind not in read_choices(given, saved).formats:
        saved = TableChoices()
    choices = read_choices(given, saved).model_copy(update={"formats": TableChoices().formats})
    table = merged_table(sources, choices.named())
    columns = [*table.columns, *(key for row in quoted_rows(choices) for key in row)]
    check_names(read_choices(given).named(), columns, lenient=False)
    return table, choices


def _saved(sources: Sequence[Source]) -> TableChoices:
    """The first section that a study has, with every study's published rows."""
    first = next((s.choices for s in sources if s.choices.to_tree()), TableChoices())
    published = [
        {"study": name} | item
        for name, source in zip(names_of(sources), sources, strict=True)
        for item in source.choices.published
    ]
    return first.model_copy(update={"published": published})


def _from_file(given: str) -> TableChoices:
    path = Path(given) if Path(given).exists() else find_study(given)
    entries = [entry for entry in read_file(path) if entry.path[0] == "table"]
    if not entries:
        raise InputError(f"{path} has no table section; put its keys under table:")
    return read_choices(entries)
