"""A table as a command asks for it: the saved choices, a layout file, then the arguments."""

from collections.abc import Iterator, Sequence
from pathlib import Path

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
from capsweep.tables.bootstrap import BOOTSTRAP
from capsweep.tables.comparison import is_baseline
from capsweep.tables.formats import FORMATS
from capsweep.tables.frames import Frame, keys_of, unique
from capsweep.tables.latex import labelled
from capsweep.tables.selection import check_names, quoted_rows
from capsweep.tables.sources import Source, merged_table, names_of, with_bootstraps


def table_text(
    sources: Sequence[Source],
    kind: str,
    given: Sequence[Entry] = (),
    layout: str | None = None,
    warn: bool = False,
) -> str:
    """The table in the format `kind`. With `warn`, the user is told of choices with no effect."""
    table, choices = chosen_table(sources, "md" if kind == "html" else kind, given, layout)
    if kind == "latex":
        choices = labelled(choices, "+".join(source.name for source in sources))
    text = FORMATS[kind](table, choices)
    if warn:
        for warning in unused_choices(sources, table, choices):
            say(f"Warning: {warning}")
    return text


def chosen_table(
    sources: Sequence[Source], kind: str, given: Sequence[Entry] = (), layout: str | None = None
) -> tuple[Frame, TableChoices]:
    """The merged table, and the choices that apply to it in the format `kind`."""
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
    columns = [*table.columns, *keys_of(quoted_rows(choices))]
    check_names(read_choices(given).named(), columns, lenient=False)
    if choices.spread == BOOTSTRAP:
        table = with_bootstraps(table, sources)
    return table, _with_named_baseline(table, choices)


def _with_named_baseline(table: Frame, choices: TableChoices) -> TableChoices:
    """If the baseline is given by its label, replace that by the row's name."""
    names = [name for name, label in choices.labels.items() if label == choices.baseline]
    if len(names) != 1 or any(is_baseline(row, str(choices.baseline)) for row in table.rows):
        return choices
    return choices.model_copy(update={"baseline": names[0]})


def unused_choices(sources: Sequence[Source], table: Frame, choices: TableChoices) -> Iterator[str]:
    """Warnings of names that match nothing. They are no errors: runs may yet be scored on more."""
    measured = {"params"}
    for source in sources:
        for column in source.runs.columns:
            if is_metric(as_error(column)):
                measured.update((column, as_accuracy(column)))
    published = unique(metrics_of(keys_of(quoted_rows(choices))))
    sort = [key.removeprefix("-") for key in choices.sort]
    for key, names in (("metrics", choices.metrics), ("sort", sort)):
        for name in names:
            is_known = name in measured or as_error(name) in published
            if is_metric(as_error(name)) and not is_known:
                hint = did_you_mean(name, measured)
                yield f"{key} names {name}, which no run has. {hint}".strip()
    for name in published:
        if name in measured:
            continue
        hint = did_you_mean(name, measured)
        if hint:
            yield f"no run has the published {name}. {hint}"
    metrics = {*measured, *published, *map(as_accuracy, published)}
    yield from _unused_labels(table, choices, metrics)


def _unused_labels(table: Frame, choices: TableChoices, metrics: set[str]) -> Iterator[str]:
    keys = [key for key in choices.labels if key not in metrics]
    if not keys:
        return
    known = set(ROW_KEYS)
    for row in table.rows + quoted_rows(choices):
        for key, value in row.items():
            if is_setting(key) or key in ("study", "data"):
                known.update((key, format_value(value, 3), format_value(value, 10)))
        name = row["config"]
        known.update((name, split_name(name)[0], without_axes(name, choices.columns)))
    variants = [split_name(name)[0] or name for name in table.column("config")[:50]]
    for key in keys:
        if key in known:
            continue
        hint = did_you_mean(key, metrics)
        if not hint:
            hint = suggestion(key, known if is_setting(key) else variants)
        yield f"labels.{key} matches no row, heading or value. {hint}".strip()


def _saved(sources: Sequence[Source]) -> TableChoices:
    """The first `table` section among the studies, with all of their published rows."""
    sections = [source.choices for source in sources if source.choices.to_tree()]
    first = sections[0] if sections else TableChoices()
    published = []
    for name, source in zip(names_of(sources), sources, strict=True):
        for item in source.choices.published:
            published.append({"study": name} | item)
    return first.model_copy(update={"published": published})


def _from_file(given: str) -> TableChoices:
    path = Path(given) if Path(given).exists() else find_study(given)
    entries = [entry for entry in read_file(path) if entry.path[0] == "table"]
    if not entries:
        raise InputError(f"{path} has no table section; put its keys under table:")
    return read_choices(entries)
