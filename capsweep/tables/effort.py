"""What a row's search was allowed and what it spent, in whole runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from capsweep.formatting import count, listed
from capsweep.study.search_settings import SearchSettings
from capsweep.tables.frames import Row, unique

TRIALS, SPENT, BUDGET = "search_trials", "search_spent", "search_budget"
COLUMNS = [TRIALS, SPENT, BUDGET]
_OF_EACH = "Whole runs that each search spent"


def effort(search: Sequence[Row], settings: Mapping[str, Any]) -> Row:
    """A row's columns, from its search's runs and its variant's keys. Some may be unknown."""
    if not search:
        return {}
    return {
        TRIALS: len({run["config"] for run in search}),
        SPENT: _whole_runs(search, settings),
        BUDGET: budget(settings),
    }


def budget(settings: Mapping[str, Any]) -> float | None:
    """A study that gives only `search.trials` leaves its budget to follow from that."""
    search = SearchSettings.model_construct(
        sampler=settings.get("search.sampler", "tpe"),
        budget=settings.get("search.budget"),
        trials=settings.get("search.trials"),
        seeds=settings.get("search.seeds", 1),
        folds=settings.get("data.folds") or 1,
    )
    return search.whole_runs


def _whole_runs(search: Sequence[Row], settings: Mapping[str, Any]) -> float | None:
    spent = 0.0
    for run in search:
        whole = run.get("train.epochs") or settings.get("train.epochs")
        if not whole or run.get("epochs") is None:
            return None
        spent += run["epochs"] / whole
    return round(spent, 6)


def note(named_rows: Sequence[tuple[str, Row]]) -> str | None:
    """On all the rows, each of which comes after its name, if any was searched."""
    searched = [(name, row) for name, row in named_rows if row.get(SPENT) is not None]
    if not searched:
        return None
    texts = {name: _spending(row) for name, row in searched}
    if len(searched) == len(named_rows) and len(set(texts.values())) == 1:
        subject = "The search" if len(searched) == 1 else "Each search"
        return f"{subject} spent {_spending(searched[0][1], ' whole runs')}."
    parts = [f"{name}, {text}" for name, text in texts.items()]
    sentence = f"{_OF_EACH}: {'; '.join(parts)}."
    untuned = unique(name for name, row in named_rows if not row.get(TRIALS))
    if untuned:
        sentence += f" No search tuned {listed(untuned)}."
    return sentence


def is_its_note(text: str) -> bool:
    return text.startswith((_OF_EACH, "The search spent ", "Each search spent "))


def _spending(row: Row, unit: str = "") -> str:
    text = f"{row[SPENT]:,.1f}"
    if row.get(BUDGET):
        text += f" of a budget of {round(row[BUDGET], 1):g}"
    return f"{text}{unit} on {count(int(row[TRIALS]), 'trial')}"
