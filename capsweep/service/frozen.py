"""The order that lies in a frozen study. `cli/entry.py` carries it out."""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from capsweep.provenance import PACKAGE
from capsweep.study import places

ENTRY = PACKAGE / "cli" / "entry.py"
ENTRY_MODULE = "capsweep.cli.entry"
ORDER = "order.json"
PYTHON = "CAPSWEEP_PYTHON"


@dataclass(frozen=True)
class Frozen:
    """Paths start from the frozen folder, unless they are absolute. `out` starts from `folder`."""

    folder: str  # to work in
    first: list[str]  # to import from
    study: str | None
    originals: dict[str, str]  # see `study/places.py`
    copies: dict[str, str]
    words: list[str]
    out: str
    storage: str | None
    fresh: bool
    test: bool
    trust: bool

    @classmethod
    def load(cls, frozen: Path) -> "Frozen":
        return cls(**json.loads((frozen / ORDER).read_text()))

    def save(self, frozen: Path) -> None:
        (frozen / ORDER).write_text(json.dumps(asdict(self)))

    def lead_paths_home(self, frozen: Path) -> None:
        for copy, original in self.originals.items():
            places.ORIGINALS[(frozen / copy).resolve()] = Path(original)
        for original, copy in self.copies.items():
            places.COPIES[original] = os.path.normpath(frozen / copy)

    def arguments(self, frozen: Path) -> list[str]:
        arguments = ["run", "--out", str(Path(self.out).expanduser())]
        if self.storage:
            arguments += ["--storage", self.storage]
        if self.fresh:
            arguments.append("--fresh")
        if not self.test:
            arguments.append("--no-test")
        if self.trust:
            arguments.append("--trust")
        arguments.append("--")
        if self.study:
            arguments.append(str(frozen / self.study))
        return arguments + self.words


def note_the_python() -> None:
    """Ray calls this in a job's supervisor, whose `PATH` need not lead to the cluster's Python."""
    os.environ[PYTHON] = sys.executable
