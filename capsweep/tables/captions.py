"""What a table says of itself: the meaning of ± and of bold, and notes on its rows."""

from collections import defaultdict
from collections.abc import Iterator
from string import ascii_lowercase
from typing import Any

from capsweep.formatting import count, listed
from capsweep.metrics import OF_THE_POSITIVE, THRESHOLD
from capsweep.records.notes import split_notes
from capsweep.study.table_settings import relabelled
from capsweep.tables import effort
from capsweep.tables.bootstrap import BOOTSTRAP
from capsweep.tables.comparison import kind_of_bound
from capsweep.tables.frames import Row, unique
from capsweep.tables.layout import Layout
from capsweep.tables.row_notes import POSITIVE_NOTE


def sentences(layout: Layout, common_n: int | None, mark: str) -> Iterator[str]:
    """The caption. `common_n` is given if no column shows n; `mark` is the format's bold."""
    if layout.choices.caption:
        opening = layout.choices.caption.strip()
        yield opening if opening[-1:] in ".?!" else f"{opening}."
    yield _on_the_numbers(layout, common_n)
    yield from _on_the_best(layout, mark)
    if layout.compared:
        yield _on_the_baseline(layout)


def _on_the_numbers(layout: Layout, common_n: int | None) -> str:
    metrics = [layout.metric(name) for name in layout.metrics]
    plurals = unique(metric.plural for metric in metrics if metric.unit == "%")
    percentages = " and ".join(filter(None, [", ".join(plurals[:-1]), *plurals[-1:]]))
    opening = "Figures are"
    if percentages:
        opening = f"{percentages[0].upper()}{percentages[1:]} are percentages:"
    if any(_values(layout, "draws")):
        return f"{opening} {_on_the_bootstrap(layout, common_n)}"
    if max(_values(layout, "n"), default=0) == 1:
        return f"{opening} from 1 seed."
    spread = "sample deviation"
    if layout.choices.spread == "interval":
        spread = f"half the {_level(layout)} t interval"
    seeds = count(common_n, "seed") if common_n else "n seeds"
    return f"{opening} mean ± {spread} over {seeds}."


def _on_the_bootstrap(layout: Layout, common_n: int | None) -> str:
    units = unique(
        "objects" if one.of_objects else "images" for one in _values(layout, "draws") if one
    )
    text = f"[{_level(layout)} bootstrap interval] over test {' or '.join(units)}"
    if max(_values(layout, "n")) == 1:
        return f"1 seed {text}, which leaves out how seeds differ."
    seeds = count(common_n, "seed") if common_n else "n seeds"
    text = f"mean {text} and {seeds}."
    if _lacks_draws(layout, layout.metrics):
        text += " ± is the sample deviation over seeds."
    return text


def _lacks_draws(layout: Layout, metrics: list[str]) -> bool:
    """Whether any figure of these metrics is over seeds alone."""
    for row in layout.ours:
        if any(row[f"{metric}_n"] and f"{metric}_draws" not in row for metric in metrics):
            return True
    return False


def _on_the_best(layout: Layout, mark: str) -> Iterator[str]:
    test = "Welch's test"
    if any(_values(layout, "unequal_to_best")):
        test += ", or Banerjee's at unequal n,"
    if any(_values(layout, "draws")):
        paired = "the bootstrap, paired on the same images,"
        test = (
            f"{paired} or for ± {test.rstrip(',')},"
            if _lacks_draws(layout, layout.metrics)
            else paired
        )
    test += f" with Holm's correction, at {100 * (1 - layout.choices.confidence):.3g}%"
    best = "best"
    if layout.choices.bold == "same_data" and _mixes_data(layout):
        best += " among rows on the same data"
    if any(_values(layout, "best")):
        yield f"{mark} marks each column's {best}, and whatever cannot be told from it ({test})."
        if any(_values(layout, "tied")):
            yield "Where no row can be told from the best, none is marked."
    elif any(_values(layout, "tied")):
        yield f"No row is marked as best, because none can be told from the {best} ({test})."
    if any(_values(layout, "untested")):
        yield "Two single seeds cannot be tested, so there only the best is marked."


def _on_the_baseline(layout: Layout) -> str:
    name = str(layout.choices.baseline)
    baseline = layout.choices.labels.get(name, name)
    interval = f"{_level(layout)} Welch interval"
    if any(_values(layout, "unequal_to_baseline")):
        interval += ", or Banerjee's at unequal n"
    if any(_values(layout, "draws")):
        paired = f"{_level(layout)} bootstrap interval, paired on the same images"
        interval = (
            f"{paired}, or for ± its {interval}"
            if _lacks_draws(layout, layout.compared)
            else paired
        )
    return f"Δ is the difference from {baseline}, with its {interval}; p has Holm's correction."


def _level(layout: Layout) -> str:
    return f"{100 * layout.choices.confidence:g}%"


def notes(layout: Layout) -> Iterator[str]:
    """The notes under the table."""
    rows = layout.ours
    labels = layout.choices.labels
    if any(metric.endswith((*OF_THE_POSITIVE, THRESHOLD)) for metric in layout.metrics):
        yield from _row_notes(rows, labels, POSITIVE_NOTE)
    yield from _row_notes(rows, labels, "note")
    unsaved = [_name(row, labels) for row in rows if _has_no_predictions(row)]
    if unsaved:
        yield (
            f"The figures of {listed(unsaved)} are over seeds alone. The bootstrap needs a "
            "study's folder with its predictions of one label an image; capsweep eval saves them."
        )
    spent = effort.note([(_name(row, labels), row) for row in rows])
    if spent:
        yield spent
    apart = [_name(row, labels) for row in rows if row.get("on_other_data")]
    if apart:
        yield f"Not on the baseline's data or splits: {listed(apart)}."
    rough = [_name(row, labels) for row in rows if row.get("rough_interval")]
    if rough:
        yield f"With two seeds a side, the interval of Δ may be too narrow: {listed(rough)}."
    if _mixes_data(layout):
        yield "The rows are not all on the same data and splits."
    empty = []
    mixes_bounds = False
    for metric in layout.metrics:
        kinds = {kind_of_bound(row, metric) for row in rows if row[f"{metric}_n"]}
        if not kinds:
            empty.append(metric)
        if len(kinds) > 1:
            mixes_bounds = True
    if mixes_bounds:
        yield (
            "The ELBOs of scae, and those under model.canonicalise or model.centre, leave out "
            "costs that the others pay, so do not compare them."
        )
    if empty:
        yield f"No run of ours has {listed(empty)}."
    if layout.left_out:
        yield f"The filter leaves out {count(layout.left_out, 'row')}."
    if layout.unplaced:
        keys = listed(layout.choices.columns)
        yield f"Published rows that give no {keys} are left out: {listed(layout.unplaced)}."
    for source, mark in source_marks(layout).items():
        yield f"{_credit(source, mark)}; not measured here."


def _has_no_predictions(row: Row) -> bool:
    if row.get(BOOTSTRAP) is None or not row.get("test_error_n"):
        return False
    return row[BOOTSTRAP].draws(row["config"], "test_error") is None


def _row_notes(rows: list[Row], labels: dict[str, str], column: str) -> Iterator[str]:
    """Each note once, after the names of the rows that have it."""
    names_by_note = defaultdict(list)
    for row in rows:
        for note in unique(split_notes(row.get(column))):
            names_by_note[note].append(_name(row, labels))
    for note, names in names_by_note.items():
        if len(rows) > 1 and len(names) == len(rows):
            yield f"All rows: {note}."
        else:
            yield f"{', '.join(unique(names))}: {note}."


def citations(layout: Layout) -> dict[str, str]:
    """BibTeX keys, by the opening of the note that they belong in."""
    marks = source_marks(layout)
    keys = {}
    for line in layout.lines:
        for row in line.rows.values():
            if line.source and row["cite"]:
                keys[_credit(line.source, marks[line.source])] = row["cite"]
    return keys


def _credit(source: str, mark: str) -> str:
    return f"{mark} Quoted from {source.rstrip('.')}"


def source_marks(layout: Layout) -> dict[str, str]:
    """[a] to [z], then [aa], by source. Numbers would be read as a paper's own references."""
    marks = {}
    for index, source in enumerate(unique(line.source for line in layout.lines if line.source)):
        rounds, letter = divmod(index, len(ascii_lowercase))
        marks[source] = f"[{ascii_lowercase[letter] * (rounds + 1)}]"
    return marks


def _name(row: Row, labels: dict[str, str]) -> str:
    return "/".join(relabelled(str(row[key]), labels) for key in ("study", "config") if key in row)


def _values(layout: Layout, kind: str) -> Iterator[Any]:
    """The column `<metric>_<kind>`, for every metric and each of our rows."""
    rows = layout.ours
    for metric in layout.metrics:
        column = f"{metric}_{kind}"
        for row in rows:
            yield row.get(column)


def _mixes_data(layout: Layout) -> bool:
    """Whether any column has rows on different data."""
    fingerprints = defaultdict(set)
    for line in layout.lines:
        for pivot, row in line.rows.items():
            if not line.source and row["n"]:
                fingerprints[pivot].add(row.get("data"))
    return any(len(found) > 1 for found in fingerprints.values())
