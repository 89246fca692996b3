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
    """Where pdflatex's fonts lack a character, it prints the code point."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    return "{}".join("".join(map(_character, piece)) for piece in _LIGATURE.split(text))


@lru_cache(maxsize=1024)
def _character(char: str) -> str:
    if char in _CHARACTERS or (char.isascii() and char.isprintable()):
        return _CHARACTERS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if char in _ONLY_IN_T1:
        return rf"{{\fontencoding{{T1}}\selectfont {char}}}"
    return rf"{_FALLBACK}{{{char * char.isprintable()}}}{{{ord(char):04X}}}"


def _escaper(choices: TableChoices) -> Escape:
    """With `math`, the user's formulas pass as they are, wherever their labels are shown."""
    if not choices.math:
        return escape
    kept = {formula: "".join(map(_in_math, formula)) for formula in choices.formulas()}
    kept[r"\$"] = r"\$"
    pattern = re.compile(f"( ?(?:{'|'.join(map(re.escape, kept))}) ?)")

    def escaped(text: str) -> str:
        pieces = pattern.split(text)
        pieces[::2] = map(escape, pieces[::2])
        pieces[1::2] = [one.replace(one.strip(), kept[one.strip()]) for one in pieces[1::2]]
        return "".join(pieces)

    return escaped


def _in_math(char: str) -> str:
    if char.isascii():
        return char if char.isprintable() else " "
    return f"\\{_MATH[char]} " if char in _MATH else rf"{{\mbox{{{_character(char)}}}}}"


def to_latex(formatted: FormattedTable, choices: TableChoices) -> str:
    columns, escape = formatted.columns, _escaper(choices)
    texts = [[escape(c.title), *(_cell(cell, c, escape) for cell in c.cells)] for c in columns]
    widths = [min(max(map(len, column)), _ROOMY) for column in texts]
    header, *lines = (
        " & ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)) + r" \\"
        for line in zip(*texts, strict=True)
    )
    if 0 < formatted.ours < len(lines):
        lines.insert(formatted.ours, r"\midrule")
    tabular = [
        rf"\begin{{tabular}}{{{''.join('l' if c.is_text else 'r' for c in columns)}}}",
        r"\toprule",
        *_groups(columns, escape),
        *([header, r"\midrule"] if columns else []),
        *lines,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    width = sum(max(len(c.title), *(len(cell.text) for cell in c.cells), 0) + 2 for c in columns)
    notes = [
        rf"{{\footnotesize\raggedright {_note(note, formatted, escape)}\par}}"
        for note in formatted.notes
    ]
    body = [
        *(_fitted(tabular) if width > _ROOMY else tabular),
        *([r"\par\smallskip", *notes] if notes else []),
    ]
    whole = [r"% Needs \usepackage{booktabs}.", *_framed(body, escape(formatted.caption), choices)]
    if any(_FALLBACK in line for line in whole):
        macro = r"[2]{\ifdefined\Umathchar#1\else[U+#2]\fi}"
        whole.insert(1, rf"\providecommand{{{_FALLBACK}}}{macro}")
    return "\n".join(whole) + "\n"


def _framed(body: list[str], caption: str, choices: TableChoices) -> list[str]:
    if choices.environment == "tabular":
        return [f"% For your caption: {caption}", *body]
    return [
        rf"\begin{{{choices.environment}}}",
        r"\centering",
        rf"\caption{{{caption}}}",
        *([rf"\label{{{choices.label}}}"] if choices.label else []),
        r"\smallskip",
        *body,
        rf"\end{{{choices.environment}}}",
    ]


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
    cells, rules, first = [], [], 1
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
