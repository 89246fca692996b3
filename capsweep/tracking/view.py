"""The columns and charts that a study opens with. MLflow by itself shows no metric or setting."""

import json
from typing import Any

from capsweep.records.manifest import Manifest
from capsweep.tracking.focus import Focus

OURS = "capsweep"  # starts the ids of our charts and their section
_MOST_SETTINGS = 12
_MOST_SCATTER_PLOTS = 6  # a server may keep only 5,000 characters of the view
_NAME_COLUMN = "attributes.`Run Name`"
_DATE_COLUMN = "runDateAndNestInfo"
_TEST = "test_error"
# In pixels. A window of 1,280 leaves about 980 for the columns.
_LETTER = 7
_WIDEST_NAME = 340
_WIDTHS = {_DATE_COLUMN: 140, "tags.`stage`": 110, "tags.`cause`": 220}


def view_of(manifest: Manifest) -> str:
    """As MLflow stores a shared view."""
    focus = Focus(manifest)
    columns = _columns(focus)
    widths = {}
    for column in columns:
        heading = column.split("`")[1]
        widths[column] = max(60, _LETTER * len(heading) + 40)
    longest_name = max(len(name) for name in manifest.variants)
    widths[_NAME_COLUMN] = min(_WIDEST_NAME, _LETTER * longest_name + 200)  # with its marks
    view = {
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, _DATE_COLUMN, *columns],
        "columnWidths": widths | _WIDTHS,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": _charts(focus, len(manifest.variants)),
        "compareRunSections": _sections(),
        "isAccordionReordered": True,
    }
    return json.dumps(view, separators=(",", ":"))


def _columns(focus: Focus) -> list[str]:
    results = [f"{focus.objective}_mean", f"{_TEST}_mean", f"{_TEST}_std"]
    if focus.has_a_positive_class:
        results.append("test_auc_mean")
    columns = [f"metrics.`{name}`" for name in (*results, "n")]
    for key, is_a_number in list(focus.varied.items())[:_MOST_SETTINGS]:
        columns.append(f"metrics.`{key}`" if is_a_number else f"params.`{key}`")
    of_a_seed = [f"metrics.`{focus.objective}`", f"metrics.`{_TEST}`"]
    return [*columns, *of_a_seed, "tags.`stage`", "tags.`status`", "tags.`cause`"]


def _charts(focus: Focus, rows: int) -> list[dict[str, Any]]:
    """The rows side by side, the objective against each searched setting, and its curves."""
    mean = f"{focus.objective}_mean"
    charts: list[dict[str, Any]] = []
    numbers = [key for key in focus.searched if focus.varied[key]]
    if rows > 1 or not numbers:
        charts += [{"type": "BAR", "metricKey": key} for key in (f"{_TEST}_mean", mean)]
    for key in numbers[:_MOST_SCATTER_PLOTS]:
        axes = {"xaxis": {"key": key, "type": "METRIC"}, "yaxis": {"key": mean, "type": "METRIC"}}
        charts.append({"type": "SCATTER", **axes})
    curve = {"type": "LINE", "metricKey": focus.objective, "xAxisKey": "step", "lineSmoothness": 0}
    charts.append(curve)
    for number, chart in enumerate(charts):
        chart.update(uuid=f"{OURS}-{number}", metricSectionId=OURS)
    return charts


def _sections() -> list[dict[str, Any]]:
    """MLflow adds a chart of every other metric to its own sections, which start folded."""
    sections = [
        {"uuid": OURS, "name": "Results", "display": True, "isReordered": True, "columns": 2}
    ]
    for name in ("Model metrics", "System metrics"):
        sections.append({"uuid": name, "name": name, "display": False, "isGenerated": True})
    return sections
