"""The top of the report: each row's tuning, each search's winner, and its leading trials."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from capsweep.formatting import count, format_value, listed
from capsweep.metrics import heading, objective_metric
from capsweep.planning.ranking import as_cost
from capsweep.report.figures.trials import PlottedTrial, SearchHistory
from capsweep.report.wording import joined, metric_in_words, setting_heading, setting_in_words
from capsweep.study.space import Choices, Domain
from capsweep.tables import effort
from capsweep.tables.cells import EMPTY, Cell, Column, decimals, fixed, size
from capsweep.tables.frames import Row, unique
from capsweep.tables.layout import Layout
from capsweep.tables.range_edges import AtAnEdge
from capsweep.tables.sources import Source

_MOST_TRIALS = 5
_MOST_CAUSES = 3


def with_tuning(columns: Sequence[Column], layout: Layout) -> list[Column]:
    """The table's columns, with each line's search after its names, if any line had one."""
    if not any(row.get(effort.TRIALS) for row in layout.ours):
        return list(columns)
    cells = []
    for line in layout.lines:
        texts = unique(_tuning(row) for row in line.rows.values())
        cells.append(Cell(EMPTY if line.source else "; ".join(texts)))
    place = sum(column.is_label for column in columns)
    return [*columns[:place], Column("Tuning", cells, is_label=True), *columns[place:]]


def with_searched_last(columns: Sequence[Column], layout: Layout, source: Source) -> list[Column]:
    """The winners' settings have a table of their own, and should not push the results away."""
    if layout.choices.rows:
        return list(columns)
    titles = set()
    for name in source.rows:
        for key in source.space(name):
            titles.add(layout.choices.labels.get(key) or heading(key))
    first, *others = columns
    return [first, *sorted(others, key=lambda column: column.is_label and column.title in titles)]


def _tuning(row: Row) -> str:
    if not row.get(effort.TRIALS):
        return "none"
    text = count(int(row[effort.TRIALS]), "trial")
    if row.get(effort.SPENT) is None:
        return text
    text += f", {row[effort.SPENT]:,.1f}"
    if row.get(effort.BUDGET):
        text += f" of {round(row[effort.BUDGET], 1):g}"
    return f"{text} runs"


def winner_columns(searches: dict[str, SearchHistory]) -> list[Column]:
    """Each searched setting with its range, and a column for the winner of each search.

    The searches, which are named by their columns' headings, are one row's and share a space.
    """
    space = next(iter(searches.values())).space
    names = [Cell(setting_heading(key)) for key in space]
    columns = [Column("Setting", names, is_text=True, is_label=True)]
    for title, search in searches.items():
        won = search.winner.settings if search.winner else {}
        columns.append(Column(title, [_value(won, key) for key in space], is_label=True))
    ranges = [Cell(_range(domain)) for domain in space.values()]
    columns.append(Column("Searched", ranges, is_label=True))
    columns.append(Column("In a study file", [Cell(key) for key in space]))
    return columns


def _value(settings: dict[str, Any], key: str) -> Cell:
    return Cell(format_value(settings[key], 3) if key in settings else EMPTY)


def _range(domain: Domain) -> str:
    if isinstance(domain, Choices):
        return ", ".join(format_value(value, 3) for value in domain.values)
    text = f"{domain.low:g} to {domain.high:g}"
    return f"{text}, log scale" if domain.log else text


def leading(search: SearchHistory) -> list[PlottedTrial]:
    """The winner, then those that finished, then those that went furthest; the best first."""

    def standing(trial: PlottedTrial) -> tuple[float, ...]:
        behind = 0 if trial.finished else -trial.epochs
        cost = as_cost(search.direction, trial.results.mean)
        return not trial.won, not trial.finished, behind, cost

    return sorted(search.trials, key=standing)[:_MOST_TRIALS]


def trial_columns(search: SearchHistory) -> list[Column]:
    trials = leading(search)
    names = [Cell(_name(trial)) for trial in trials]
    columns = [Column("Trial", names, is_text=True, is_label=True)]
    columns.append(Column(search.heading, _results(search, trials)))
    columns.append(Column("Runs", [Cell(str(trial.results.n)) for trial in trials]))
    for key in search.space:
        cells = [_value(trial.settings, key) for trial in trials]
        columns.append(Column(setting_heading(key), cells, is_label=True))
    if len({trial.params for trial in trials}) > 1:
        sizes = [Cell(size(trial.params) if trial.params else EMPTY) for trial in trials]
        columns.append(Column("Parameters", sizes))
    return columns


def _name(trial: PlottedTrial) -> str:
    remarks = []
    if trial.won:
        remarks.append("winner")
    if not trial.finished:
        remarks.append(f"stopped at epoch {trial.epochs}")
    return f"{trial.number} ({', '.join(remarks)})" if remarks else str(trial.number)


def _results(search: SearchHistory, trials: Sequence[PlottedTrial]) -> list[Cell]:
    metric = objective_metric(search.objective, search.own)
    places = decimals(metric, [trial.results.mean for trial in trials], [])
    cells = []
    for trial in trials:
        text = fixed(trial.results.mean, places)
        if trial.results.n > 1:
            text += f" ± {fixed(trial.results.std, places)}"
        cells.append(Cell(text))
    return cells


def on_the_trials(search: SearchHistory) -> str:
    """The note under the leading trials: what became of them all, and why any failed."""
    finished = sum(trial.finished for trial in search.trials)
    counts = {
        "finished": finished,
        "stopped early": len(search.trials) - finished,
        "failed": len(search.failed),
    }
    outcomes = [f"{number:,} {outcome}" for outcome, number in counts.items() if number]
    text = f"Of {count(sum(counts.values()), 'trial')}, {joined(outcomes)}."
    shown = leading(search)
    if any(trial.results.n > 1 for trial in shown):
        text += " ± is the standard deviation over a trial's runs."
    means = [as_cost(search.direction, trial.results.mean) for trial in shown if trial.finished]
    if means and shown[0].won and min(means) < means[0]:
        text += " Results are noisy, so the winner need not have the best one."
    numbers_by_cause = defaultdict(list)
    for trial in search.failed:
        cause = trial.cause.rstrip(".")
        numbers_by_cause[cause or "no cause was recorded"].append(trial.number)
    for cause, numbers in list(numbers_by_cause.items())[:_MOST_CAUSES]:
        text += f" Trial{'s' if len(numbers) > 1 else ''} {listed(numbers)} failed: {cause}."
    return text


def on_the_edges(found: Sequence[AtAnEdge]) -> str:
    if not found:
        return ""
    settings = [f"{setting_in_words(one.key)} ({one.side})" for one in found]
    return (
        f"Chosen at an edge of the searched range: {joined(settings)}. A wider range may do better."
    )


def on_the_winner(search: SearchHistory) -> str:
    """The search's answer, without the words that only capsweep's users know."""
    text = search.answer.sentence.replace("pick", "winner")
    text = text.replace("study's own config", "untuned config").replace("config", "configuration")
    return text.replace(f" {search.objective} ", f" {metric_in_words(search.objective)} ")
