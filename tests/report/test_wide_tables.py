"""Tables that are too wide for a phone or a page."""

import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsweep.study.table_settings import TableChoices
from capsweep.tables.cells import Cell, Column, FormattedTable
from capsweep.tables.latex import to_latex
from capsweep.tables.parts import split


def wide_columns(metrics, rows=3, name="capsules", compared=True, groups=1):
    names = [Cell(f"{name} {row}") for row in range(rows)]
    columns = [Column("Model", names, is_text=True, is_label=True)]
    for number in range(metrics):
        title = f"Rotated set {number} error (%)"
        group = f"Training images = {number * groups // metrics}00" if groups > 1 else ""
        columns.append(Column(title, [Cell(f"{number}.25 ± 10.50", True)] * rows, group))
        if compared:
            gaps = [Cell(f"+{number}.93 [-2.15, 4.00]")] * rows
            columns.append(Column("Δ", gaps, group, compares=title))
            columns.append(Column("p", [Cell(f"0.{number:03}")] * rows, group, compares=title))
    return columns


@given(st.integers(1, 8), st.integers(20, 130), st.integers(1, 3), st.booleans())
def test_each_p_stays_with_its_metric(metrics, room, groups, fold):
    names, *columns = wide_columns(metrics, rows=1, groups=groups)
    shown = []
    for first, *part in split([names, *columns], room, fold):
        assert first.cells == names.cells and not part[0].compares
        for column in part:
            lines = column.cells[0].text.split("\n")
            shown += [line.removeprefix("Δ ").removeprefix("p ") for line in lines]
    assert shown == [column.cells[0].text for column in columns]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_twenty_columns_fit_the_page_without_shrinking(tmp_path):
    notes = ["A note.", *["Long words of warning. " * 8] * 6]
    tables = []
    for columns in (
        wide_columns(20, compared=False),
        wide_columns(7, rows=12),
        wide_columns(20, compared=False, groups=5, name="A capsule network with a very long name"),
    ):
        formatted = FormattedTable(columns, len(columns[0].cells), ["A caption."], notes, {})
        tables.append(to_latex(formatted, TableChoices()))
        assert tables[-1].count(r"\caption") == tables[-1].count("A note.") == 1
    assert re.findall(r"textbf\{(\d+)\.25", tables[0])[-1] == "19"
    assert tables[0].count(r"\textbf") == 60 and "continued" in tables[1]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "page.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "page"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, errors="replace", timeout=100)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout and "too large" not in done.stdout
