"""What a table says of itself: the meaning of ± and of bold, and notes on its rows."""

from collections.abc import Iterator

from capsweep.formatting import count, listed
from capsweep.records.notes import split_notes
from capsweep.study.table_settings import relabelled
from capsweep.tables.comparison import kind_of_bound
from capsweep.tables.frames import Row
from capsweep.tables.layout import Layout


def sentences(layout: Layout, common_n: int | None, mark: str) -> Iterator[str]:
    """`common_n` is given where no column shows n. `mark` is what the format has for bold."""
    choices, rows, metrics = layout.choices, layout.ours, layout.metrics
    level = f"{100 * choices.confidence:g}%"
    if choices.caption:
        yield choices.caption.strip() + ("" if choices.caption.strip()[-1:] in ".?!" else ".")
    shares = dict.fromkeys(one.plural for one in map(layout.metric, metrics) if one.unit == "%")
    kinds = " and ".join(shares)
    opening = f"{kinds[:1].upper() + kinds[1:]} are percentages:" if shares else "Figures are"
    spread = "sample deviation" if choices.spread == "std" else f"half the {level} t interval"
    seeds = count(common_n, "seed") if common_n else "n seeds"
    if max((row[f"{metric}_n"] for row in rows for metric in metrics), default=0) == 1:
        yield f"{opening} from 1 seed."
    else:
        yield f"{opening} mean ± {spread} over {seeds}."
    unequal = ", or Banerjee's at unequal n," * _any(rows, metrics, "unequal_to_best")
    test = f"Welch's test{unequal} with Holm's correction, at {100 * (1 - choices.confidence):.3g}%"
    among = " among rows on the same data" * (choices.bold == "same_data" and _apart(layout))
    if _any(rows, metrics, "best"):
        rest = "whatever cannot be told from it"
        yield f"{mark} marks each column's best{among}, and {rest} ({test})."
        if _any(rows, metrics, "tied"):
            yield "Where no row can be told from the best, none is marked."
    elif _any(rows, metrics, "tied"):
        yield f"No row is marked as best, because none can be told from the best{among} ({test})."
    if _any(rows, metrics, "untested"):
        yield "Two single seeds cannot be tested, so there only the best is marked."
    if layout.compared:
        baseline = choices.labels.get(str(choices.baseline), choices.baseline)
        unequal = ", or Banerjee's at unequal n" * _any(rows, metrics, "unequal_to_baseline")
        yield (
            f"Δ is the difference from {baseline}, with its {level} Welch interval{unequal}; p has "
            "Holm's correction."
        )


def notes(layout: Layout) -> Iterator[str]:
    rows, labels = layout.ours, layout.choices.labels
    yield from _row_notes(rows, labels)
    if apart := [_name(row, labels) for row in rows if row.get("on_other_data")]:
        yield f"Not on the baseline's data or splits: {listed(apart)}."
    if rough := [_name(row, labels) for row in rows if row.get("rough_interval")]:
        yield f"With two seeds a side, the interval of Δ may be too narrow: {listed(rough)}."
    if _apart(layout):
        yield "The rows are not all on the same data and splits."
    if any(len({kind_of_bound(r, m) for r in rows if r[f"{m}_n"]}) > 1 for m in layout.metrics):
        yield (
            "The ELBOs of scae, and those under model.canonicalise or model.centre, leave out "
            "costs that the others pay, so do not compare them."
        )
    if empty := [m for m in layout.metrics if not any(row[f"{m}_n"] for row in rows)]:
        yield f"No run of ours has {listed(empty)}."
    if layout.left_out:
        yield f"The filter leaves out {count(layout.left_out, 'row')}."
    if layout.unplaced:
        keys = listed(layout.choices.columns)
        yield f"Published rows that give no {keys} are left out: {listed(layout.unplaced)}."
    for source, mark in source_marks(layout).items():
        yield f"{_credit(source, mark)}; not measured here."


def _row_notes(rows: list[Row], labels: dict[str, str]) -> Iterator[str]:
    """A note that rows share is given once."""
    names: dict[str, list[str]] = {}
    for row in rows:
        for note in dict.fromkeys(split_notes(row.get("note"))):
            names.setdefault(note, []).append(_name(row, labels))
    for note, own in names.items():
        whose = "All rows" if len(own) == len(rows) > 1 else ", ".join(dict.fromkeys(own))
        yield f"{whose}: {note}."


def citations(layout: Layout) -> dict[str, str]:
    """BibTeX keys, by the opening of the note that they belong in."""
    marks = source_marks(layout)
    rows = (row for line in layout.lines if line.source for row in line.rows.values())
    return {_credit(r["source"], marks[r["source"]]): r["cite"] for r in rows if r["cite"]}


def _credit(source: str, mark: str) -> str:
    return f"{mark} Quoted from {source.rstrip('.')}"


def source_marks(layout: Layout) -> dict[str, str]:
    """Letters, since numbers in brackets would be read as a paper's own references."""
    sources = dict.fromkeys(line.source for line in layout.lines if line.source)
    return {source: f"[{chr(97 + n % 26) * (1 + n // 26)}]" for n, source in enumerate(sources)}


def _name(row: Row, labels: dict[str, str]) -> str:
    return "/".join(relabelled(str(row[key]), labels) for key in ("study", "config") if key in row)


def _any(rows: list[Row], metrics: list[str], kind: str) -> bool:
    return any(row.get(f"{metric}_{kind}") for metric in metrics for row in rows)


def _apart(layout: Layout) -> bool:
    """Whether any column has rows on different data."""
    ours = [line for line in layout.lines if not line.source]
    columns = ([line.rows[pivot] for line in ours if pivot in line.rows] for pivot in layout.pivots)
    return any(len({row.get("data") for row in rows if row["n"]}) > 1 for rows in columns)
