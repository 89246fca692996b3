"""A table as text, Markdown, CSV, LaTeX or JSON."""

import json
import re
from collections.abc import Callable
from typing import Any

import pandas as pd
from rich.cells import cell_len

from capsweep.report.grid import Grid, mean_and_deviation
from capsweep.report.runs import is_setting
from capsweep.report.spreadsheet import to_csv
from capsweep.spelling import spell

_CAPTION = "Errors are percentages: mean ± sample deviation over n seeds."
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
}


def _grid(table: pd.DataFrame) -> Grid:
    names = [column for column in ("study", "config") if column in table]
    settings = [c for c in table if is_setting(c) and table[c].notna().any()]
    shown = ("_error_mean", "_auroc_mean", "seconds_mean")
    means = [c for c in table if c.endswith(shown) and table[c].notna().any()]
    errors = [column.removesuffix("_mean") for column in means]

    def cells(row: dict[Any, Any]) -> list[str]:
        return [
            *(row[name] for name in names),
            *("-" if pd.isna(row[key]) else spell(row[key], digits=3) for key in settings),
            str(row["n"]),
            "-" if pd.isna(row["params"]) else f"{row['params']:,.0f}",
            *(mean_and_deviation(row[f"{e}_mean"], row[f"{e}_std"]) for e in errors),
        ]

    rows = [cells(row) for row in table.to_dict("records")]
    return Grid([*names, *settings, "n", "params", *errors], rows, len(names))


def _notes(table: pd.DataFrame) -> list[str]:
    noted = table[table.note.notna()]
    notes = [f"{config}: {note}." for config, note in zip(noted.config, noted.note, strict=True)]
    return [_CAPTION, *notes]


def _text(table: pd.DataFrame) -> str:
    return _grid(table).text() + "\n" + "".join(f"{note}\n" for note in _notes(table))


def _escape_markdown(text: str) -> str:
    text = re.sub(r"([\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)
    return " ".join(text.split())


def _markdown(table: pd.DataFrame) -> str:
    grid = _grid(table).escaped(_escape_markdown)
    header, *rows = grid.padded()
    dashes = ["-" * max(cell_len(cell) - 1, 2) for cell in header]
    rule = [f":{d}" if column < grid.names else f"{d}:" for column, d in enumerate(dashes)]
    lines = [f"| {' | '.join(line)} |\n" for line in (header, rule, *rows)]
    return "".join(lines) + "".join(f"\n{_escape_markdown(note)}\n" for note in _notes(table))


def _escape_latex(text: str) -> str:
    return " ".join("".join(_LATEX.get(char, char) for char in text).split())


def _latex(table: pd.DataFrame) -> str:
    grid = _grid(table).escaped(_escape_latex)
    header, *rows = (" & ".join(line) + r" \\" for line in grid.padded())
    alignment = "l" * grid.names + "r" * (len(grid.header) - grid.names)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escape_latex(' '.join(_notes(table)))}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _json(table: pd.DataFrame) -> str:
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return json.dumps(rows, indent=2, ensure_ascii=False) + "\n"


FORMATS: dict[str, Callable[[pd.DataFrame], str]] = {
    "text": _text,
    "md": _markdown,
    "csv": to_csv,
    "latex": _latex,
    "json": _json,
}
