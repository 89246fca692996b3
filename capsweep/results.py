"""What `capsweep.run` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Results:
    """A study's `runs.csv` and `table.csv`, its folder, and what went wrong, if anything did."""

    runs: "pd.DataFrame"
    table: "pd.DataFrame"
    folder: Path
    problems: list[str]
