"""What the page says before its figures: the table, the searches' winners, and the methods."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capsweep.formatting import mean_and_deviation
from capsweep.metrics import CLASS_KINDS, IMAGES, heading
from capsweep.records.predictions import ClassResults, read_class_results
from capsweep.records.record import RunRecord
from capsweep.report import leaders
from capsweep.report.figures.inputs import ReportInputs, ReportRow
from capsweep.report.local_paths import PathRemover
from capsweep.report.methods_text import RowFacts, methods_paragraph
from capsweep.study.folds import fold_of, row_of
from capsweep.study.table_settings import relabelled
from capsweep.tables import effort
from capsweep.tables.bootstrap import BOOTSTRAP
from capsweep.tables.cells import EMPTY, Cell, Column, format_cells
from capsweep.tables.classes import class_table
from capsweep.tables.formats import numbers
from capsweep.tables.frames import Row, keys_of, rows_of, to_csv
from capsweep.tables.html import fitting
from capsweep.tables.latex import labelled, to_latex
from capsweep.tables.layout import Layout
from capsweep.tables.range_edges import at_edges

_ON_TUNING = (
    "Tuning is each row's hyperparameter search: the configurations that it tried, and the "
    "training that it spent out of its budget, counted in full training runs."
)
_ON_UNEQUAL_TUNING = " The rows were not tuned alike, which favours those that were tuned more."


def results(inputs: ReportInputs, layout: Layout, hide: PathRemover) -> dict[str, Any]:
    """The table, its notes, and its files in base 64."""
    formatted = hide.from_table(format_cells(layout, for_print=True))
    columns = leaders.with_tuning(formatted.columns, layout)
    columns = leaders.with_searched_last(columns, layout, inputs.source)
    notes = [formatted.caption]
    if len(columns) > len(formatted.columns):
        budgets = {row.get(effort.BUDGET) or row.get(effort.TRIALS) for row in layout.ours}
        notes.append(_ON_TUNING + (_ON_UNEQUAL_TUNING if len(budgets) > 1 else ""))
    notes += [note for note in formatted.notes if not effort.is_its_note(note)]
    latex = to_latex(formatted, labelled(layout.choices, inputs.source.name))
    csv = to_csv(hide.from_frame(numbers(layout)))
    return {
        "table": fitting(columns, formatted.ours, "results"),
        "notes": notes,
        "latex": _encoded(latex),
        "csv": _encoded(csv),
    }


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()


def by_class(
    inputs: ReportInputs, records: Sequence[RunRecord], hide: PathRemover
) -> list[dict[str, str]]:
    """For each row, a table of its classes' metrics on the test images."""
    drawn = {variant for row in inputs.rows for variant in row.variants}
    lines = rows_of(class_table(inputs.folder, [run for run in records if run.variant in drawn]))
    shown = []
    for row in inputs.rows:
        own = [line for line in lines if line["config"] == row.name and line["set"] == "test"]
        if own:
            table = fitting(hide.from_columns(_class_columns(own)), 0, f"classes{row.index}")
            shown.append({"label": row.label, "table": table})
    return shown


def _class_columns(lines: Sequence[Row]) -> list[Column]:
    names = [Cell(line["class"] + (" (positive)" if line["positive"] else "")) for line in lines]
    columns = [Column("Class", names, is_text=True, is_label=True)]
    columns.append(Column("Images", [Cell(f"{line[IMAGES]:,}") for line in lines]))
    for kind in CLASS_KINDS:
        cells = []
        for line in lines:
            mean = line[f"{kind}_mean"]
            text = EMPTY if mean is None else mean_and_deviation(mean, line[f"{kind}_std"])
            cells.append(Cell(text))
        columns.append(Column(heading(f"test_{kind}"), cells))
    return columns


def searches(inputs: ReportInputs, hide: PathRemover) -> list[dict[str, Any]]:
    """For each searched row: its winner's settings, and the leading trials of each test fold."""
    edges = at_edges(inputs.source)
    shown = []
    for row in inputs.rows:
        found = {}
        for variant in row.variants:
            search = inputs.search(variant)
            if search:
                found[f"Fold {fold_of(variant)}" if variant != row.name else "Winner"] = search
        if not found:
            continue
        name = f"search{row.index}"
        trials = []
        for number, (title, search) in enumerate(found.items()):
            columns = hide.from_columns(leaders.trial_columns(search))
            table = fitting(columns, 0, f"{name}trials{number}") if search.trials else ""
            notes = [leaders.on_the_trials(search), leaders.on_the_winner(search)]
            trials.append(
                {"title": title, "table": table, "notes": [hide(note) for note in notes if note]}
            )
        winners = fitting(hide.from_columns(leaders.winner_columns(found)), 0, name)
        has_a_winner = any(search.winner for search in found.values())
        shown.append(
            {
                "label": row.label,
                "winners": winners if has_a_winner else "",
                "edges": leaders.on_the_edges([one for one in edges if one.row == row.name]),
                "trials": trials,
                "has_folds": row.variants != [row.name],
            }
        )
    return shown


def methods(inputs: ReportInputs, layout: Layout) -> str:
    """Of all the table's rows, even those that are not drawn. Without a study file it is empty."""
    specs = defaultdict(list)
    for variant, spec in inputs.source.specs.items():
        for name in {variant, row_of(variant)}:
            specs[name].append(spec)
    firsts: dict[str, Row] = {}
    for row in layout.ours:
        firsts.setdefault(row["config"], row)
    drawn = {row.name: row for row in inputs.rows}
    rows = []
    for name, in_the_table in firsts.items():
        settings = inputs.source.rows.get(name)
        if not settings:
            continue
        scored = _class_results(inputs, drawn[name]) if name in drawn else []
        facts = RowFacts(
            label=relabelled(name, layout.choices.labels),
            settings=settings,
            space=inputs.source.space(name),
            images=[spec.images for spec in specs[name] if spec.images],
            budget=effort.budget(settings),
            positive=scored[0].positive if scored else None,
            thresholds=[one.threshold for one in scored if one.threshold is not None],
            is_tested=in_the_table.get("test_error_mean") is not None,
        )
        rows.append(facts)
    choices = layout.choices
    has_draws = any(key.endswith("_draws") for key in keys_of(layout.ours))
    if choices.spread == BOOTSTRAP and not has_draws:  # the table has fallen back on the seeds
        choices = choices.model_copy(update={"spread": "interval"})
    return methods_paragraph(rows, choices)


def _class_results(inputs: ReportInputs, row: ReportRow) -> list[ClassResults]:
    files = [inputs.folder.predictions(run).get("test") for run in row.runs]
    found = [read_class_results(file) for file in files if file]
    return [one for one in found if one]
