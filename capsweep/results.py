"""What `capsweep.run` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Results:
    """A study's `runs.csv` and `table.csv`, its folder, and what went wrong, if anything did.

    It prints as the table that `capsweep run` shows, and a notebook displays that as HTML.
    """

    _runs: Callable[[], "pd.DataFrame"]  # called on first use, so the commands load no pandas
    _table: Callable[[], "pd.DataFrame"]
    folder: Path
    problems: list[str]
    _formatted: Callable[[str], str] | None = field(default=None, compare=False)
    answers: list[str] = field(default_factory=list)  # whether each search's pick is any gain

    @cached_property
    def runs(self) -> "pd.DataFrame":
        return self._runs()

    @cached_property
    def table(self) -> "pd.DataFrame":
        return self._table()

    def __repr__(self) -> str:
        table = self._formatted("text") if self._formatted else f"{self.table}\n"
        return f"{table}Results are in {self.folder}"

    def _repr_html_(self) -> str:
        table = self._formatted("html") if self._formatted else self.table.to_html()
        return f"{table}<p>Results are in <code>{escape(str(self.folder))}</code></p>"
