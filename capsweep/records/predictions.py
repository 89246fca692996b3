"""A final run's results on one set, image by image, as a Parquet file."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capsweep.metrics import IMAGES, OF_THE_POSITIVE

if TYPE_CHECKING:
    import pandas as pd

PROBABILITY = "probability_"  # before a class's name
THRESHOLDED = "thresholded"  # the class that the threshold gives, if there is a positive class
OBJECT = "object_number"  # equal for images of one object, and copies. Without it each stands alone
_KEY = b"capsweep"


@dataclass(frozen=True)
class ClassResults:
    """The file's metadata. `by_class` has each class's metrics, and the count of its `images`."""

    by_class: dict[str, dict[str, float]]
    positive: str | None
    threshold: float | None

    @property
    def classes(self) -> list[str]:
        return list(self.by_class)

    def classes_for(self, kind: str) -> list[str]:
        """Those that a set's metric is a mean of: the positive one, or all that it has."""
        if self.positive is not None and kind in OF_THE_POSITIVE:
            return [self.positive]
        return [name for name, metrics in self.by_class.items() if metrics[IMAGES]]


def to_parquet(columns: Mapping[str, Any], results: ClassResults | None) -> bytes:
    import pyarrow.parquet  # only final runs need it

    metadata = {_KEY: json.dumps(asdict(results))} if results else None
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), file)
    return file.getvalue()


def read_class_results(file: Path) -> ClassResults | None:
    """`None` if the file is lost or damaged, or has no probabilities."""
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_schema(file).metadata or {}
        return ClassResults(**json.loads(metadata[_KEY]))
    except (OSError, KeyError, TypeError, ValueError, pyarrow.ArrowException):
        return None


def read_predictions(file: Path) -> "tuple[pd.DataFrame, ClassResults] | None":
    """`None` if the file is lost or damaged, or has no probabilities."""
    import pandas as pd
    import pyarrow

    results = read_class_results(file)
    if results is None:
        return None
    try:
        return pd.read_parquet(file), results
    except (OSError, ValueError, pyarrow.ArrowException):
        return None
