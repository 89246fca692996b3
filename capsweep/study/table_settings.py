"""The `table` section of a study: what its table shows."""

import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationError

from capsweep.errors import suggestion
from capsweep.fields import Mark, Positive, Settings, Whole, as_list, explain_error
from capsweep.formatting import format_value
from capsweep.metrics import MAIN, as_error, is_metric, is_setting
from capsweep.study.overrides import read_override
from capsweep.study.published import KEY_RULE, is_latex_key, published_rows
from capsweep.study.yaml_files import Entry

Format = Literal["text", "md", "csv", "latex", "json"]
ROW_KEYS = ("study", "config", "data", "n", "params", "failed", "missing")
TESTS = "tests"  # under `metrics`: the error on every test set
BOUNDS = ("min", "max")
_BOLD = {True: "same_data", False: "none", None: "none"}
_FORMULA = re.compile(r"\\.|(\$(?:\\.|[^\\$])+\$)")


def _names(given: Any) -> Any:
    """One name or several, as a list without repeats."""
    if given is None:
        return []
    names = map(format_value, as_list(given))
    return list(dict.fromkeys(names))


Names = Annotated[list[str], BeforeValidator(_names)]


class TableChoices(Settings):
    """With every default, the table has a row for each variant."""

    #: What labels a row: `config` (the variant's name) and settings. By default, all that vary.
    rows: Names = []
    columns: Names = []  #: Settings to pivot into columns, or `study`.
    #: Any metrics of a run, or accuracies such as `test_accuracy`; `tests` is every test set's
    #: error. The default is `n`, `params`, every error and AUROC, and `seconds`; with a positive
    #: class, also the test set's AUC, sensitivity and specificity.
    metrics: Names = []
    accuracy: bool | None = None  #: True shows errors as accuracies; false does the reverse.
    #: Keep only some rows: `where.model.name=cnn,em`, `where.params.max=200000`, or with `.min`.
    where: Annotated[dict[str, Any], Mark.MAPPING] = {}
    #: Sort by names, settings or metrics; `-test_accuracy` descends. Pivots use the first column.
    sort: Names = []
    #: The row to compare with: a variant, a matrix value, a study, or `study/variant`.
    baseline: str | None = None
    #: What follows a mean: ± the sample standard deviation, ± half of the t interval over seeds,
    #: or a `bootstrap` interval over test images or objects, and seeds.
    spread: Literal["std", "interval", "bootstrap"] = "std"
    confidence: Annotated[Positive, Field(ge=0.5, lt=1)] = 0.95  #: The level of intervals and bold.
    #: Which rows of a column compete for bold. `same_data` means the same images and splits.
    bold: Annotated[
        Literal["same_data", "all", "none"],
        BeforeValidator(lambda v: _BOLD[v] if v is None or isinstance(v, bool) else v),
    ] = "same_data"
    #: Decimals. The default is two for percentages and three digits for others, or more if needed.
    digits: Annotated[Whole, Field(le=10)] | None = None
    #: Other text for a heading, a row's name or a value: `{test_error: MNIST, cnn: Plain CNN}`.
    labels: Annotated[dict[str, str], Mark.MAPPING] = {}
    #: The start of the caption. What ± and bold mean always follows.
    caption: Annotated[str, Field(max_length=2000)] | None = None  # TeX cannot measure a longer one
    math: bool = False  #: In LaTeX, `$...$` in `labels` and `caption` is mathematics, not text.
    label: str | None = None  #: The key for LaTeX's `\ref`. The default is `tab:<study>`.
    #: `table*` spans two columns. `tabular` is for your own float.
    environment: Literal["table", "table*", "tabular"] = "table"
    #: Other people's results, as marked rows below yours.
    published: Annotated[list[Any], BeforeValidator(lambda given: as_list(given or []))] = []
    #: The formats that this section applies to. Shipped studies leave out `csv` and `json`.
    formats: Annotated[list[Format], BeforeValidator(_names)] = list(get_args(Format))

    def to_tree(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def formulas(self) -> list[str]:
        """Each `$...$` that is mathematics. Raises `ValueError` if one would break the LaTeX."""
        if not self.math:
            return []
        formulas = []
        for key, text in self.labels.items():
            formulas += _formulas(f"labels.{key}", text)
        formulas += _formulas("caption", self.caption or "")
        return formulas

    def named(self) -> list[str]:
        """The settings and metrics that these choices refer to, each once."""
        names = [*self.rows, *self.columns]
        names += [name for name in self.metrics if name != TESTS]
        names += map(filtered_key, self.where)
        names += [key.removeprefix("-") for key in self.sort]
        return list(dict.fromkeys(names))


def _formulas(key: str, text: str) -> list[str]:
    if "$" in _FORMULA.sub("", text):
        raise ValueError(rf"{key} has a lone $. With math, write \$ for a dollar sign")
    formulas = [formula for formula in _FORMULA.findall(text) if formula]
    for formula in formulas:
        without_escapes = re.sub(r"\\[^\\]", "", formula)
        if not _braces_pair(without_escapes) or set(without_escapes) & set("%#&\\"):
            raise ValueError(
                rf"{key} has {formula}; pair its braces, write \%, \# and \&, and leave out \\"
            )
    return formulas


def _braces_pair(text: str) -> bool:
    depth = 0
    for char in text:
        if char == "{":
            depth += 1
        elif char == "}":
            depth -= 1
        if depth < 0:
            return False
    return depth == 0


def filtered_key(key: str) -> str:
    """`params` for `params.max`."""
    name, _, bound = key.rpartition(".")
    return name if name and bound in BOUNDS else key


def read_choices(entries: Iterable[Entry], earlier: TableChoices | None = None) -> TableChoices:
    """Lay the entries under `table` over earlier choices; `none` gives a key its default back."""
    tree = earlier.to_tree() if earlier else {}
    for entry in entries:
        if entry.path[0] == "table":
            tree = _with_entry(tree, entry)
            _check(tree, entry)
    return TableChoices.model_validate(tree)


def choice_arguments(arguments: Sequence[str]) -> list[Entry]:
    """KEY=VALUE, with or without `table.` in front."""
    entries = []
    for argument in arguments:
        whole = argument if argument.startswith(("table.", "table=")) else f"table.{argument}"
        entries += read_override(whole, [], shown=argument)
    read_choices(entries)  # so that a mistake is reported before any runs are read
    return entries


def check_settings(entries: Iterable[Entry], known: set[str], own: Collection[str] = ()) -> None:
    """Raise for a name that no run of the study could have, before anything is trained.

    `known` has its settings, and `own` the columns of its own metrics.
    """
    for entry in entries:
        for name in read_choices([entry]).named():
            if name in ROW_KEYS or is_metric(as_error(name)) or name in own:
                continue
            if not is_setting(name) or ".".join(name.split(".")[:2]) not in known:
                usual = ("test_error", MAIN, "test_accuracy", "seconds", *ROW_KEYS)
                hint = suggestion(name, known) if "." in name else metric_hint(name, usual)
                raise entry.error(f"{entry.key} names {name}, which no run has. {hint}")


def metric_hint(name: str, known: Collection[str]) -> str:
    """A bare `accuracy` means the test set's."""
    return suggestion(f"test_{name}" if f"test_{name}" in known else name, known)


def _with_entry(tree: dict[str, Any], entry: Entry) -> dict[str, Any]:
    if len(entry.path) == 1:
        if entry.value not in (None, {}):
            raise entry.error(f"table is {entry.value!r}, but should hold keys and values")
        return {}
    key = entry.path[1]
    inner = ".".join(entry.path[2:])
    if key == "format":
        raise entry.error("the format is an option of capsweep table, as in --format latex")
    if key not in TableChoices.model_fields:
        raise entry.error(
            f"unknown setting table.{key}. {suggestion(key, TableChoices.model_fields)}"
        )
    is_mapping = key in TableChoices.marked(Mark.MAPPING)
    if is_mapping and inner:
        mapping = dict(tree.get(key, {}))
        mapping.pop(inner, None)
        if entry.value is not None or key == "where":  # a filter may ask for an unset setting
            mapping[inner] = entry.value
        return tree | {key: mapping}
    if inner:
        fix = "a list of rows, each after a dash" if key == "published" else "a value"
        if key == "label":
            fix += f"; did you mean labels.{inner}?"
        raise entry.error(f"unknown setting {entry.key}: table.{key} takes {fix}")
    if entry.value in (None, {}) and key != "bold":
        return {name: value for name, value in tree.items() if name != key}
    if is_mapping:
        example = "model.name=cnn" if key == "where" else "test_error=MNIST"
        raise entry.error(f"table.{key} should hold keys and values, such as {key}.{example}")
    return tree | {key: entry.value}


def _check(tree: dict[str, Any], entry: Entry) -> None:
    try:
        choices = TableChoices.model_validate(tree)
    except ValidationError as error:
        raise entry.error(explain_error(error, TableChoices.model_fields, "table.")[1]) from None
    if choices.label and not is_latex_key(choices.label):
        raise entry.error(f"table.label is {choices.label!r}; {KEY_RULE}, as in tab:main")
    try:
        published_rows(choices.published)
    except ValueError as error:
        raise entry.error(f"table.published {error}") from None
    try:
        choices.formulas()
    except ValueError as error:
        raise entry.error(f"table.{error}") from None
    for key, value in choices.where.items():
        if key != filtered_key(key) and type(value) not in (int, float):
            raise entry.error(f"table.where.{key} is {value!r}, but should be a number")


_AXIS = re.compile(r"(?:^| )((?:data|model|train|resources|search)\.[\w.-]+|seeds)=")


def split_name(name: str) -> tuple[str, dict[str, str]]:
    """A row's name as its variant and its matrix cell: `cnn train.lr=1` has {"train.lr": "1"}."""
    if "=" not in name:
        return name, {}
    variant, *keys_and_values = _AXIS.split(name)
    return variant, dict(zip(keys_and_values[::2], keys_and_values[1::2], strict=True))


def without_axes(name: str, dropped: Container[str]) -> str:
    """A row's name without some axes of the matrix."""
    variant, axes = split_name(name)
    parts = [variant] if variant else []
    for key, value in axes.items():
        if key not in dropped:
            parts.append(f"{key}={value}")
    return " ".join(parts)


def relabelled(name: str, labels: Mapping[str, str]) -> str:
    """A row's name under `table.labels`. A variant's label serves each of its rows in a matrix."""
    if name in labels:
        return labels[name]
    variant = split_name(name)[0]
    return labels.get(variant, variant) + name.removeprefix(variant)


def is_called(name: str, given: str) -> bool:
    """Whether `given` is the whole name, the variant's, or one axis with or without its key.

    A variant named `few images: cnn` also answers to each side of its colon.
    """
    variant, axes = split_name(name)
    of_the_matrix = (*axes.values(), *map("=".join, axes.items()))
    return given in (name, variant, *variant.split(": "), *of_the_matrix)
