"""What a report is drawn from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from capsweep.files import file_name
from capsweep.records.folder import StudyFolder
from capsweep.records.predictions import PROBABILITY
from capsweep.records.record import RunRecord
from capsweep.report.figures.colours import COLOURS
from capsweep.report.local_paths import PathRemover
from capsweep.tables.frames import Row
from capsweep.tables.sources import Source

if TYPE_CHECKING:  # the saved models are read while these load
    import pandas as pd

    from capsweep.report.answers import Answer
    from capsweep.report.figures.trials import SearchHistory

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class ReportRow:
    """A row of the table, with its finished final runs. `index` gives it its colour.

    With test folds it has a run for each seed and fold, and `folds` names the variant of each fold.
    """

    name: str
    label: str
    index: int
    runs: list[RunRecord]
    folds: list[str] = field(default_factory=list)
    joined: list[Row] = field(default_factory=list)  # each seed's metrics over all its folds

    @property
    def variants(self) -> list[str]:
        return self.folds or [self.name]

    @property
    def seeds(self) -> list[list[RunRecord]]:
        """The runs of each seed."""
        by_seed: dict[int, list[RunRecord]] = {}
        for run in self.runs:
            by_seed.setdefault(run.seed, []).append(run)
        return list(by_seed.values())

    @property
    def slug(self) -> str:
        slug = file_name(self.name)
        if PathRemover()(self.name) != self.name:
            return slug.rpartition("-")[2]
        return slug

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].config.flat()

    @property
    def has_global_routing(self) -> bool:
        """Whether one routing serves every image."""
        return self.settings["model.name"] == "uncertain"

    def scores(self, key: str) -> list[float]:
        """A metric's value in each seed that has it."""
        seeds = self.joined or [run.metrics() for run in self.runs]
        return [metrics[key] for metrics in seeds if metrics.get(key) is not None]


@dataclass
class Findings:
    """What the saved models of one row show. All but the distances are of its first seed."""

    routes: bool = False
    distances: dict[float, list[float]] = field(default_factory=dict)  # in percent, by layer
    classes: list[str] = field(default_factory=list)
    concentrations: tuple[float, NDArray[Any]] | None = None  # see `class_concentrations`
    maps: Any = None  # the fields of `ClassMaps`, whose own module loads torch
    pictures: dict[str, bytes] = field(default_factory=dict)  # PNG files, by name


@dataclass
class ReportInputs:
    """What every figure is drawn from. It reads files on demand, and warns of any that it cannot.

    `rows` are all those that are drawn; `variants`, those of them with finished final runs.
    """

    source: Source
    folder: StudyFolder
    rows: list[ReportRow]
    accuracy: bool = False  # the table shows accuracies
    warnings: dict[str, str] = field(default_factory=dict)  # each with advice for the terminal
    answers: dict[str, "Answer"] = field(default_factory=dict)  # of the searched rows, by name
    models: dict[str, Findings] = field(default_factory=dict)  # by row
    _searches: dict[str, "SearchHistory | None"] = field(default_factory=dict)

    @property
    def variants(self) -> list[ReportRow]:
        return [row for row in self.rows if row.runs]

    def endings(self, row: ReportRow) -> tuple[str, str]:
        """For the name and the title of a figure of one row. A study's only row is not named."""
        if len(self.source.rows) > 1:
            return f"-{row.slug}", f": {row.label}"
        return "", ""

    def warn(self, text: str, advice: str = "") -> None:
        self.warnings.setdefault(text, advice)

    def warn_of_loss(self, text: str) -> None:
        self.warn(text.rstrip("."), f"{self.folder.how_to_heal()}, which makes what is lost")

    def search(self, variant: str) -> "SearchHistory | None":
        from capsweep.report.figures.trials import SearchHistory

        if variant not in self._searches:
            answer = self.answers.get(variant)
            self._searches[variant] = SearchHistory.of(self.source, variant, answer)
        return self._searches[variant]

    def predictions(self, run: RunRecord) -> dict[str, "pd.DataFrame"]:
        """The run's prediction for each image, by test set, without each class's probability."""
        import pyarrow.parquet

        frames = {}
        for name, file in self.folder.predictions(run).items():
            try:
                with pyarrow.parquet.ParquetFile(file) as saved:
                    columns = [one for one in saved.schema.names if not one.startswith(PROBABILITY)]
                    frames[name] = saved.read(columns, use_threads=False).to_pandas()
            except (OSError, pyarrow.ArrowException):
                whose = f"{run.label} seed {run.seed}"
                self.warn_of_loss(f"{file.name} of {whose} is damaged, and is left out")
        return frames


def as_accuracies(errors: dict[float, list[float]]) -> dict[float, list[float]]:
    """A curve of each seed's error, as one of accuracies."""
    accuracies = {}
    for x, seeds in errors.items():
        accuracies[x] = [100 - error for error in seeds]
    return accuracies


def most_seeds(variants: Iterable[ReportRow]) -> int:
    return max(len(variant.runs) for variant in variants)


def batches(variants: Sequence[ReportRow]) -> Iterator[tuple[str, list[ReportRow]]]:
    """Groups in which no colour repeats, each with an ending for its figure's name."""
    groups: dict[int, list[ReportRow]] = {}
    for variant in variants:
        groups.setdefault(variant.index // len(COLOURS), []).append(variant)
    for number, group in enumerate(groups.values(), 1):
        yield _ending(number), group


def pages(items: Sequence[_Item], size: int) -> Iterator[tuple[str, Sequence[_Item]]]:
    """`size` at a time, each with an ending for its figure's name."""
    for number, start in enumerate(range(0, len(items), size), 1):
        yield _ending(number), items[start : start + size]


def _ending(number: int) -> str:
    return f"-{number}" if number > 1 else ""
