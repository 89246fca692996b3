"""The `table` section of a study: what its table shows. docs/tables.md explains each key."""

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationError

from capsweep.errors import suggestion
from capsweep.fields import Positive, Settings, Whole, as_list
from capsweep.problems import describe
from capsweep.spelling import spell
from capsweep.study.figures import as_error, is_figure, is_setting
from capsweep.study.published import KEY_RULE, is_latex_key, published_rows
from capsweep.study.reading import Entry, read_override

Format = Literal["text", "md", "csv", "latex", "json"]
ROW_KEYS = ("study", "config", "data", "n", "params", "failed", "missing")
TESTS = "tests"  # under `metrics`: the error on every test set
BOUNDS = ("min", "max")
_MAPPINGS = ("where", "labels")
_BOLD = {True: "same_data", False: "none", None: "none"}


def _names(given: Any) -> Any:
    return [] if given is None else list(dict.fromkeys(map(spell, as_list(given))))


Names = Annotated[list[str], BeforeValidator(_names)]


class TableChoices(Settings):
    """With every default, the table has a row for each variant."""

    rows: Names = []
    columns: Names = []
    metrics: Names = []
    accuracy: bool | None = None
    where: dict[str, Any] = {}
    sort: Names = []
    baseline: str | None = None
    spread: Literal["std", "interval"] = "std"
    confidence: Annotated[Positive, Field(ge=0.5, lt=1)] = 0.95
    bold: Annotated[
        Literal["same_data", "all", "none"],
        BeforeValidator(lambda v: _BOLD[v] if v is None or isinstance(v, bool) else v),
    ] = "same_data"
    digits: Annotated[Whole, Field(le=10)] | None = None
    labels: dict[str, str] = {}
    caption: Annotated[str, Field(max_length=2000)] | None = None  # TeX cannot measure a longer one
    label: str | None = None
    environment: Literal["table", "table*", "tabular"] = "table"
    published: Annotated[list[Any], BeforeValidator(lambda given: as_list(given or []))] = []
    formats: Annotated[list[Format], BeforeValidator(_names)] = list(get_args(Format))

    def to_tree(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def named(self) -> list[str]:
        """The settings and metrics that these choices refer to."""
        metrics = (name for name in self.metrics if name != TESTS)
        keys = [*self.rows, *self.columns, *metrics, *map(filtered_key, self.where)]
        return list(dict.fromkeys([*keys, *(key.removeprefix("-") for key in self.sort)]))


def filtered_key(key: str) -> str:
    """`params` for `params.max`."""
    name, _, bound = key.rpartition(".")
    return name if name and bound in BOUNDS else key


def read_choices(entries: Iterable[Entry], earlier: TableChoices | None = None) -> TableChoices:
    """Lay the entries under `table` over earlier choices; `none` gives a key its default back."""
    tree = earlier.to_tree() if earlier else {}
    for entry in entries:
        if entry.path[0] == "table":
            tree = _with(tree, entry)
            _check(tree, entry)
    return TableChoices.model_validate(tree)


def choice_arguments(arguments: Sequence[str]) -> list[Entry]:
    """KEY=VALUE, with or without `table.` in front."""
    entries = []
    for argument in arguments:
        whole = argument if argument.startswith(("table.", "table=")) else f"table.{argument}"
        entries += read_override(whole, [], shown=argument)
    read_choices(entries)  # a slip is told before any runs are read
    return entries


def check_settings(entries: Iterable[Entry], known: set[str]) -> None:
    """Raise for a name that no run of the study could have, before anything is trained."""
    for entry in entries:
        for name in read_choices([entry]).named():
            if name in ROW_KEYS or is_figure(as_error(name)):
                continue
            if not is_setting(name) or ".".join(name.split(".")[:2]) not in known:
                usual = ("test_error", "val_error", "test_accuracy", "seconds", *ROW_KEYS)
                hint = suggestion(name, known) if "." in name else figure_hint(name, usual)
                raise entry.error(f"{entry.key} names {name}, which no run has. {hint}")


def figure_hint(name: str, known: Collection[str]) -> str:
    """A bare `accuracy` means the test set's."""
    return suggestion(f"test_{name}" if f"test_{name}" in known else name, known)


def _with(tree: dict[str, Any], entry: Entry) -> dict[str, Any]:
    if len(entry.path) == 1:
        if entry.value not in (None, {}):
            raise entry.error(f"table is {entry.value!r}, but should hold keys and values")
        return {}
    key, inner = entry.path[1], ".".join(entry.path[2:])
    if key == "format":
        raise entry.error("the format is an option of capsweep table, as in --format latex")
    if key not in TableChoices.model_fields:
        raise entry.error(
            f"unknown setting table.{key}. {suggestion(key, TableChoices.model_fields)}"
        )
    if key in _MAPPINGS and inner:
        own = {name: value for name, value in tree.get(key, {}).items() if name != inner}
        kept = entry.value is not None or key == "where"  # a filter may ask for an unset setting
        return tree | {key: own | ({inner: entry.value} if kept else {})}
    if inner:
        mend = "a list of rows, each after a dash" if key == "published" else "a value"
        mend += f"; did you mean labels.{inner}?" * (key == "label")
        raise entry.error(f"unknown setting {entry.key}: table.{key} takes {mend}")
    if entry.value in (None, {}) and key != "bold":
        return {name: value for name, value in tree.items() if name != key}
    if key in _MAPPINGS:
        example = "model.name=cnn" if key == "where" else "test_error=MNIST"
        raise entry.error(f"table.{key} should hold keys and values, such as {key}.{example}")
    return tree | {key: entry.value}


def _check(tree: dict[str, Any], entry: Entry) -> None:
    try:
        choices = TableChoices.model_validate(tree)
    except ValidationError as error:
        raise entry.error(describe(error, TableChoices.model_fields, "table.")[1]) from None
    if choices.label and not is_latex_key(choices.label):
        raise entry.error(f"table.label is {choices.label!r}; {KEY_RULE}, as in tab:main")
    try:
        published_rows(choices.published)
    except ValueError as error:
        raise entry.error(f"table.published {error}") from None
    for key, value in choices.where.items():
        if key != filtered_key(key) and type(value) not in (int, float):
            raise entry.error(f"table.where.{key} is {value!r}, but should be a number")
