"""A table as a command asks for it: the saved choices, a layout file, then the arguments."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from capsweep.errors import InputError, did_you_mean, suggestion
from capsweep.formatting import format_value
from capsweep.messages import say
from capsweep.metrics import as_accuracy, as_error, is_metric, is_setting
from capsweep.study.shipped import find_study
from capsweep.study.table_settings import (
    ROW_KEYS,
    TableChoices,
    read_choices,
    split_name,
    without_axes,
)
from capsweep.study.yaml_files import Entry, read_file
from capsweep.tables.averaging import metrics_of
from capsweep.tables.comparison import is_baseline
from capsweep.tables.formats import FORMATS
from capsweep.tables.frames import rows_of
from capsweep.tables.selection import check_names, quoted_rows
from capsweep.tables.sources import Source, merged_table, names_of


def table_text(
    sources: Sequence[Source],
    kind: str,
    given: Sequence[Entry] = (),
    layout: str | None = None,
    warn: bool = False,
) -> str:
    table, choices = chosen_table(sources, "md" if kind == "html" else kind, given, layout)
    if kind == "latex" and not choices.label:
        name = re.sub(r"[^\w.+-]+", "-", "+".join(s.name for s in sources), flags=re.ASCII)
        choices = choices.model_copy(update={"label": f"tab:{name}"})
    text = FORMATS[kind](table, choices)
    if warn:
        for warning in unused_choices(sources, table, choices):
            say(f"Warning: {warning}")
    return text


def chosen_table(
    sources: Sequence[Source], kind: str, given: Sequence[Entry] = (), layout: str | None = None
) -> tuple[pd.DataFrame, TableChoices]:
    """`kind` is the format that the table is for."""
    saved = _from_file(layout) if layout else _saved(sources)
    if kind not in read_choices(given).formats:
        raise InputError(
            f"formats lists those that a saved section applies to, and this table is {kind}. "
            "To choose the format, write --format, as in --format latex"
        )
    if kind not in read_choices(given, saved).formats:
        saved = TableChoices()
    choices = read_choices(given, saved).model_copy(update={"formats": TableChoices().formats})
    table = merged_table(sources, choices.named())
    columns = [*table.columns, *(key for row in quoted_rows(choices) for key in row)]
    check_names(read_choices(given).named(), columns, lenient=False)
    return table, _with_named_baseline(table, choices)


def _with_named_baseline(table: pd.DataFrame, choices: TableChoices) -> TableChoices:
    """It may be given by the label that the table shows."""
    names = [name for name, label in choices.labels.items() if label == choices.baseline]
    if len(names) != 1 or any(is_baseline(row, str(choices.baseline)) for row in rows_of(table)):
        return choices
    return choices.model_copy(update={"baseline": names[0]})


def unused_choices(
    sources: Sequence[Source], table: pd.DataFrame, choices: TableChoices
) -> Iterator[str]:
    """Warnings of names that match nothing. The runs may yet be scored on a metric."""
    ours = {column for source in sources for column in source.runs if is_metric(as_error(column))}
    ours |= {*map(as_accuracy, ours), "params"}
    quoted = list(dict.fromkeys(m for row in quoted_rows(choices) for m in metrics_of(row)))
    sort = [key.removeprefix("-") for key in choices.sort]
    for key, names in (("metrics", choices.metrics), ("sort", sort)):
        for name in names:
            if is_metric(as_error(name)) and name not in ours and as_error(name) not in quoted:
                yield f"{key} names {name}, which no run has. {did_you_mean(name, ours)}".strip()
    for name in quoted:
        if name not in ours and (hint := did_you_mean(name, ours)):
            yield f"no run has the published {name}. {hint}"
    yield from _unused_labels(table, choices, {*ours, *quoted, *map(as_accuracy, quoted)})


def _unused_labels(table: pd.DataFrame, choices: TableChoices, metrics: set[str]) -> Iterator[str]:
    if not (keys := [key for key in choices.labels if key not in metrics]):
        return
    known = set(ROW_KEYS)
    for row in (*rows_of(table), *quoted_rows(choices)):
        named = {key: row[key] for key in row if is_setting(key) or key in ("study", "data")}
        known |= {*named, *(format_value(v, digits) for v in named.values() for digits in (3, 10))}
        name = row["config"]
        known |= {name, split_name(name)[0], without_axes(name, choices.columns)}
    variants = [split_name(name)[0] or name for name in table.config[:50]]
    for key in keys:
        if key not in known:
            hint = did_you_mean(key, metrics)
            hint = hint or suggestion(key, known if is_setting(key) else variants)
            yield f"labels.{key} matches no row, heading or value. {hint}".strip()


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
