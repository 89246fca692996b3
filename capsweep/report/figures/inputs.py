"""What a report is drawn from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
import pyarrow

from capsweep.errors import InputError
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.record import RunRecord, file_name
from capsweep.report.figures.style import COLOURS
from capsweep.tables.sources import Source

if TYPE_CHECKING:
    from capsweep.data.images import Images
    from capsweep.evaluation.classifier import Classifier

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Variant:
    """A row of the table, with its finished final runs. `index` gives it its colour."""

    name: str
    label: str
    index: int
    runs: list[RunRecord]

    @property
    def slug(self) -> str:
        return file_name(self.name)

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].config.flat()


@dataclass
class Material:
    """`rows` are all those that are drawn; `variants`, those of them with finished final runs."""

    source: Source
    folder: StudyFolder
    rows: list[Variant]
    accuracy: bool = False  # the table shows accuracies
    warnings: dict[str, None] = field(default_factory=dict)
    _images: dict[str, "Images | None"] = field(default_factory=dict)

    @property
    def variants(self) -> list[Variant]:
        return [row for row in self.rows if row.runs]

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def _lost(self, text: str) -> None:
        self.warn(f"{text.rstrip('.')}. {self.folder.how_to_heal()}, which makes what is lost")

    def predictions(self, run: RunRecord) -> dict[str, pd.DataFrame]:
        frames = {}
        for name, file in self.folder.predictions(run).items():
            try:
                frames[name] = pd.read_parquet(file)
            except (OSError, pyarrow.ArrowException):
                whose = f"{run.label} seed {run.seed}"
                self._lost(f"{file.name} of {whose} is damaged, and is left out")
        return frames

    def model(self, run: RunRecord) -> "Classifier | None":
        from capsweep.evaluation.classifier import Classifier

        if not self.folder.checkpoint(run).exists():
            self._lost("some checkpoints are missing, so the figures that need them leave them out")
            return None
        try:
            return Classifier.from_file(self.folder.checkpoint(run))
        except InputError as error:
            tell = self.warn if read_checkpoint(self.folder.checkpoint(run)) else self._lost
            tell(f"a model of {run.label} is left out: {error}")
            return None

    def images(self, run: RunRecord) -> "Images | None":
        """The run's validation images, if they are on this machine and unchanged."""
        from capsweep.data.named.download import no_downloads
        from capsweep.data.splits import load_splits

        if run.data not in self._images:
            settings = run.config.data.model_copy(update={"tests": {}, "ood": None})
            self._images[run.data] = None
            try:
                with no_downloads():
                    splits = load_splits(settings, stored=run.data)
                if splits.fingerprint(settings)[-12:] != run.data[-12:]:
                    raise InputError("they have changed since the study ran")
                self._images[run.data] = splits.val
            except InputError as error:
                self.warn(
                    f"figures that need the images are drawn without them, or left out: {error}"
                )
        return self._images[run.data]


def most_seeds(variants: Iterable[Variant]) -> int:
    return max(len(variant.runs) for variant in variants)


def batches(variants: Sequence[Variant]) -> Iterator[tuple[str, list[Variant]]]:
    """Groups in which no colour repeats, each with an ending for its figure's name."""
    groups: dict[int, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(variant.index // len(COLOURS), []).append(variant)
    for number, group in enumerate(groups.values(), 1):
        yield f"-{number}" * (number > 1), group


def pages(items: Sequence[_Item], size: int) -> Iterator[tuple[str, Sequence[_Item]]]:
    """`size` at a time, each with an ending for its figure's name."""
    for number, start in enumerate(range(0, len(items), size), 1):
        yield f"-{number}" * (number > 1), items[start : start + size]
