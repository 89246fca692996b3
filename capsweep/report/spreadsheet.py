"""CSV in which a user's text stays text: a cell that could start a formula gets an apostrophe."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_csv(frame: pd.DataFrame) -> str:
    text = [column for column in frame if not pd.api.types.is_numeric_dtype(frame[column])]
    safe = frame.assign(**{column: frame[column].map(guarded) for column in text})
    return safe.to_csv(index=False, header=list(map(guarded, frame)), lineterminator="\n")


def as_text(cell: str) -> str:
    """Undo the guard."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
