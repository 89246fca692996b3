"""The study that a folder holds, as it was when it last ran."""

import time
import uuid
from typing import Any

from pydantic import BaseModel, Field

from capsweep.planning.spec import RowSpec

FORMAT = 4


class Manifest(BaseModel):
    """`state/manifest.json`. Its `format` covers the runs, the scores and the log too."""

    format: int = FORMAT
    began_in: int = FORMAT  # the format in which the study was first stored
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    created: float = Field(default_factory=time.time)
    name: str
    variants: dict[str, RowSpec]
    model_folders: list[str] = []  # a relative one is a copy in the study's folder
    table: dict[str, Any] = {}
    dropped: dict[str, RowSpec] = {}  # the rows that the study no longer has
    fresh: bool = False  # it began with --fresh, so no run from before `created` serves it

    def code_digests(self) -> list[str]:
        """Of the user's own models and metrics."""
        digests: list[str] = []
        for row in self.variants.values():
            digests += row.sources.values()
            digests += row.metrics.values()
        return digests
