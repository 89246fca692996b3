"""A table for pdflatex, with booktabs as its only package."""

import itertools
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from capsweep.study.table_settings import TableChoices
from capsweep.tables.cells import EMPTY, Cell, Column, FormattedTable

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_GREEK += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_MATH = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True))
_MATH |= {"±": "pm", "×": "times", "≤": "leq", "≥": "geq", "≈": "approx", "→": "to", "∞": "infty"}
_MATH |= {"·": "cdot", "≠": "neq", "\u00b5": "mu", "~": "sim", "†": "dagger", "‡": "ddagger"}
_LETTERS = dict(zip("ßæÆœŒøØłŁ", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True))
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_CHARACTERS = (
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"$\\{name}$" for char, name in _MATH.items()}
    | {char: f"\\{name}{{}}" for char, name in _LETTERS.items()}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"`": "{`}", '"': "{''}", "°": r"$^\circ$", "−": "$-$", "–": "{--}", "—": "{---}"}
    | {"\u2018": "{`}", "\u2019": "{'}", "“": "{``}", "”": "{''}", "…": r"\dots{}"}
)
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=[!?])(?=[`\u2018“])")
_ONLY_IN_T1 = "ąĄęĘįĮųŲðÐþÞđĐŋŊ«»„"
_FALLBACK = r"\capsweepchar"
_ROOMY = 60  # characters that fit a line of any usual page

Escape = Callable[[str], str]


def escape(text: str) -> str:
    """Text as LaTeX. Where pdflatex's fonts lack a character, it prints the code point."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    pieces = ["".join(map(_character, piece)) for piece in _LIGATURE.split(text)]
    return "{}".join(pieces)  # which keeps two hyphens, say, from becoming a dash


@lru_cache(maxsize=1024)
def _character(char: str) -> str:
    if char in _CHARACTERS or (char.isascii() and char.isprintable()):
        return _CHARACTERS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if char in _ONLY_IN_T1:
        return rf"{{\fontencoding{{T1}}\selectfont {char}}}"
    printed = char if char.isprintable() else ""
    return rf"{_FALLBACK}{{{printed}}}{{{ord(char):04X}}}"


def _escaper(choices: TableChoices) -> Escape:
    """With `math`, the user's formulas pass as they are, wherever their labels are shown."""
    if not choices.math:
        return escape
    kept = {formula: "".join(map(_in_math, formula)) for formula in choices.formulas()}
    kept[r"\$"] = r"\$"
    pattern = re.compile(f"( ?(?:{'|'.join(map(re.escape, kept))}) ?)")

    def escaped(text: str) -> str:
        pieces = []
        for index, piece in enumerate(pattern.split(text)):  # text and formulas alternate
            if index % 2 == 0:
                pieces.append(escape(piece))
            else:
                formula = piece.strip()
                pieces.append(piece.replace(formula, kept[formula]))
        return "".join(pieces)

    return escaped


def _in_math(char: str) -> str:
    if char.isascii():
        return char if char.isprintable() else " "
    return f"\\{_MATH[char]} " if char in _MATH else rf"{{\mbox{{{_character(char)}}}}}"


def to_latex(formatted: FormattedTable, choices: TableChoices) -> str:
    escape = _escaper(choices)
    body = _tabular(formatted, escape)
    if _printed_width(formatted.columns) > _ROOMY:
        body = _fitted(body)
    if formatted.notes:
        body.append(r"\par\smallskip")
    for note in formatted.notes:
        body.append(rf"{{\footnotesize\raggedright {_note(note, formatted, escape)}\par}}")
    lines = _framed(body, escape(formatted.caption), choices)
    preamble = [r"% Needs \usepackage{booktabs}."]
    if any(_FALLBACK in line for line in lines):
        macro = r"[2]{\ifdefined\Umathchar#1\else[U+#2]\fi}"
        preamble.append(rf"\providecommand{{{_FALLBACK}}}{macro}")
    return "\n".join(preamble + lines) + "\n"


def _tabular(formatted: FormattedTable, escape: Escape) -> list[str]:
    columns = []  # padded, so that the source reads as a table too
    for column in formatted.columns:
        texts = [escape(column.title)]
        for cell in column.cells:
            texts.append(_cell(cell, column, escape))
        width = min(max(map(len, texts)), _ROOMY)
        columns.append([text.ljust(width) for text in texts])
    header, *rows = [" & ".join(row) + r" \\" for row in zip(*columns, strict=True)]
    if 0 < formatted.ours < len(rows):
        rows.insert(formatted.ours, r"\midrule")
    alignments = "".join("l" if column.is_text else "r" for column in formatted.columns)
    return [
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        *_groups(formatted.columns, escape),
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _printed_width(columns: list[Column]) -> int:
    """In characters."""
    width = 0
    for column in columns:
        longest_cell = max((len(cell.text) for cell in column.cells), default=0)
        width += max(len(column.title), longest_cell) + 2
    return width


def _framed(body: list[str], caption: str, choices: TableChoices) -> list[str]:
    """The body in a float with its caption, unless the user writes their own."""
    if choices.environment == "tabular":
        return [f"% For your caption: {caption}", *body]
    opening = [rf"\begin{{{choices.environment}}}", r"\centering", rf"\caption{{{caption}}}"]
    if choices.label:
        opening.append(rf"\label{{{choices.label}}}")
    return [*opening, r"\smallskip", *body, rf"\end{{{choices.environment}}}"]


def _note(note: str, formatted: FormattedTable, escape: Escape) -> str:
    opening, _, rest = note.rpartition("; ")
    if opening not in formatted.citations:
        return escape(note)
    return rf"{escape(opening)}~\cite{{{formatted.citations[opening]}}}; {escape(rest)}"


def _cell(cell: Cell, column: Column, escape: Escape) -> str:
    if cell.text == EMPTY:
        return "--"
    text = escape(cell.text)
    if not column.is_text and "$" not in cell.text:
        text = re.sub(r"(^|\{\[\}| )-(?=\d)", r"\1$-$", text)
    return rf"\textbf{{{text}}}" if cell.bold else text


def _groups(columns: list[Column], escape: Escape) -> list[str]:
    """The line of headings over pivoted columns, and the rules under it."""
    cells = []
    rules = []
    first = 1
    for group, members in itertools.groupby(columns, lambda column: column.group):
        span = len(list(members))
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + span - 1}}}")
        first += span
    return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []


def _fitted(tabular: list[str]) -> list[str]:
    return [
        r"% With \usepackage{graphicx}, a table that is wider than the line shrinks to fit.",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        *tabular[:-1],
        tabular[-1] + "}",
    ]
