"""A table for pdflatex, with booktabs as its only package."""

import itertools
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from capsweep.study.table_settings import TableChoices
from capsweep.tables.cells import EMPTY, Cell, Column, FormattedTable
from capsweep.tables.parts import lines_of, longest_text, split, text_width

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
# In \small type: those that fit the article class's line, and both columns of a two-column page.
_ROOM = 80
_ROOM_ACROSS_COLUMNS = 108
_LINES_A_FLOAT = 46
_LINES_AROUND_A_PART = 2  # its rules, and the gap under it
_STACKED_LINE = 1.3  # the height of each further line of a cell
_CAPTION_LINE = 65  # characters
_NOTE_LINE = 90
_BREAK = "\u2028"  # between the lines of a heading or a label
_TIE = "\u00a0"
_FORMULA = re.compile(r"(?<!\\)\$.*?(?<!\\)\$")

Escape = Callable[[str], str]
Part = list[Column]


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


def labelled(choices: TableChoices, study: str) -> TableChoices:
    """With a label that names the study, unless the user gives one."""
    name = re.sub(r"[^\w.+-]+", "-", study, flags=re.ASCII)
    return choices.model_copy(update={"label": choices.label or f"tab:{name}"})


def to_latex(formatted: FormattedTable, choices: TableChoices) -> str:
    """A wide table is set in small type and split, and takes further floats if it needs them."""
    escape = _escaper(choices)
    if _printed_width(formatted.columns) <= _ROOMY:
        bodies = [_tabular(formatted.columns, formatted.ours, escape)]
    else:
        bodies = _wide_bodies(formatted, choices, escape)
    if formatted.notes:
        bodies[-1].append(r"\par\smallskip")
    for note in formatted.notes:
        bodies[-1].append(rf"{{\footnotesize\raggedright {_note(note, formatted, escape)}\par}}")
    lines = _framed(bodies[0], escape(formatted.caption), choices)
    for body in bodies[1:]:
        lines += _continued(body, choices)
    preamble = [r"% Needs \usepackage{booktabs}."]
    if any(_FALLBACK in line for line in lines):
        macro = r"[2]{\ifdefined\Umathchar#1\else[U+#2]\fi}"
        preamble.append(rf"\providecommand{{{_FALLBACK}}}{macro}")
    return "\n".join(preamble + lines) + "\n"


def _wide_bodies(
    formatted: FormattedTable, choices: TableChoices, escape: Escape
) -> list[list[str]]:
    """The contents of each float."""
    room = _ROOM_ACROSS_COLUMNS if choices.environment == "table*" else _ROOM
    parts = [formatted.columns]
    if _printed_width(formatted.columns) > room:
        parts = [_wrapped(part, room) for part in split(formatted.columns, room)]
    floats = [parts] if choices.environment == "tabular" else _by_float(parts, formatted)
    bodies = []
    for some in floats:
        tabulars = [_tabular(part, formatted.ours, escape) for part in some]
        bodies.append(_fitted(tabulars) if tabulars else [])
    return bodies


def _by_float(parts: list[Part], formatted: FormattedTable) -> list[list[Part]]:
    """As many parts in each as fit a page. The last has room for the notes, and may be empty."""
    floats: list[list[Part]] = [[]]
    used: float = math.ceil(len(formatted.caption) / _CAPTION_LINE)
    for part in parts:
        if floats[-1] and used + _height(part) > _LINES_A_FLOAT:
            floats.append([])
            used = 1
        floats[-1].append(part)
        used += _height(part)
    notes = sum(math.ceil(len(note) / _NOTE_LINE) for note in formatted.notes)
    if notes and used + notes > _LINES_A_FLOAT:
        floats.append([])
    return floats


def _height(part: Part) -> float:
    """In lines."""
    rows = [[column.title for column in part]]
    if any(column.group for column in part):
        rows.append([column.group for column in part])
    for cells in lines_of(part):
        rows.append([cell.text for cell in cells])
    breaks = 0
    for texts in rows:
        breaks += max(text.count(_BREAK) for text in texts)
    return len(rows) + _STACKED_LINE * breaks + _LINES_AROUND_A_PART


def _wrapped(columns: Part, room: int) -> Part:
    """If it lacks room, with breaks in headings and labels that are wider than their columns."""
    if _printed_width(columns) <= room:
        return columns
    longest = longest_text(room)
    wrapped = []
    for group, members in itertools.groupby(columns, lambda column: column.group):
        under_it = list(members)
        heading = _broken(group, sum(text_width(column, longest) for column in under_it))
        for column in under_it:
            width = text_width(column, longest)
            cells = column.cells
            if column.is_label:
                cells = [Cell(_broken(cell.text, width)) for cell in cells]
            wrapped.append(
                column._replace(title=_broken(column.title, width), cells=cells, group=heading)
            )
    return wrapped


def _broken(text: str, width: int) -> str:
    """What may be a formula stays whole."""
    tied = _FORMULA.sub(lambda formula: formula[0].replace(" ", _TIE), text)
    is_plain = "$" not in text
    lines = textwrap.wrap(tied, max(width, 1), break_long_words=is_plain, break_on_hyphens=is_plain)
    return _BREAK.join(lines).replace(_TIE, " ")


def _stacked(text: str, alignment: str, escape: Escape) -> str:
    lines = [escape(line) for line in text.split(_BREAK)]
    if len(lines) == 1:
        return lines[0]
    between = r"\\\quad" if alignment == "l" else r"\\"
    stack = between.join(rf"\strut {line}" for line in lines)
    return rf"\shortstack[{alignment}]{{{stack}}}"


def _alignment(column: Column) -> str:
    return "l" if column.is_text else "r"


def _tabular(columns: list[Column], ours: int, escape: Escape) -> list[str]:
    padded = []  # so that the source reads as a table too
    for column in columns:
        texts = [_cell(cell, column, escape) for cell in column.cells]
        width = min(max(map(len, [escape(column.title), *texts])), _ROOMY)
        title = _stacked(column.title, _alignment(column), escape)
        padded.append([text.ljust(width) for text in (title, *texts)])
    header, *rows = [" & ".join(row) + r" \\" for row in zip(*padded, strict=True)]
    if 0 < ours < len(rows):
        rows.insert(ours, r"\midrule")
    return [
        rf"\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}",
        r"\toprule",
        *_groups(columns, escape),
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _printed_width(columns: list[Column]) -> int:
    """In characters."""
    width = 0
    for group, members in itertools.groupby(columns, lambda column: column.group):
        under_it = 0
        for column in members:
            longest_cell = max((len(cell.text) for cell in column.cells), default=0)
            under_it += max(len(column.title), longest_cell) + 2
        width += max(under_it, len(group))
    return width


def _framed(body: list[str], caption: str, choices: TableChoices) -> list[str]:
    """The body in a float with its caption, unless the user writes their own."""
    if choices.environment == "tabular":
        return [f"% For your caption: {caption}", *body]
    opening = [rf"\begin{{{choices.environment}}}", r"\centering", rf"\caption{{{caption}}}"]
    if choices.label:
        opening.append(rf"\label{{{choices.label}}}")
    return [*opening, r"\smallskip", *body, rf"\end{{{choices.environment}}}"]


def _continued(body: list[str], choices: TableChoices) -> list[str]:
    """A further float, under the first one's number."""
    opening = [rf"\begin{{{choices.environment}}}", r"\centering"]
    caption = r"\tablename~\thetable, continued.\par\smallskip"
    return [*opening, caption, *body, rf"\end{{{choices.environment}}}"]


def _note(note: str, formatted: FormattedTable, escape: Escape) -> str:
    opening, _, rest = note.rpartition("; ")
    if opening not in formatted.citations:
        return escape(note)
    return rf"{escape(opening)}~\cite{{{formatted.citations[opening]}}}; {escape(rest)}"


def _cell(cell: Cell, column: Column, escape: Escape) -> str:
    if cell.text == EMPTY:
        return "--"
    text = _stacked(cell.text, _alignment(column), escape)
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
        cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_stacked(group, 'c', escape)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + span - 1}}}")
        first += span
    return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []


def _fitted(tabulars: list[list[str]]) -> list[str]:
    """One under another, in small type."""
    lines = [
        r"% With \usepackage{graphicx}, a part that is still wider than the line shrinks to fit.",
        r"\providecommand{\resizebox}[3]{#3}",
        r"{\small\setlength{\tabcolsep}{4pt}",
    ]
    for index, tabular in enumerate(tabulars):
        if index:
            lines.append(r"\par\medskip")
        lines.append(r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
        lines += [*tabular[:-1], tabular[-1] + "}"]
    return [*lines, "}"]
