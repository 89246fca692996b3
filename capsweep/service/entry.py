"""The script that a queue starts: `entry.py FROZEN [ENVIRONMENT]` runs a frozen study.

ENVIRONMENT is a file of the submitter's variables, for the background Ray, which has others.
"""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

ORDER = "order.json"
PYTHON = "CAPSWEEP_PYTHON"
# These belong to the job's Ray, and not to whoever submitted it.
_RAYS = ("RAY_", "__RAY", "CAPSWEEP_RAY_", "SPT_NOENV", "PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Frozen:
    """`folder`, `first` and `study` start from the frozen folder, unless they are absolute."""

    folder: str  # to work in
    first: list[str]  # to import from
    study: str | None
    words: list[str]
    out: str
    storage: str | None
    fresh: bool
    test: bool

    def save(self, frozen: Path) -> None:
        (frozen / ORDER).write_text(json.dumps(asdict(self)))

    def arguments(self, frozen: Path) -> list[str]:
        arguments = ["run", "--out", str(Path(self.out).expanduser())]
        if self.storage:
            arguments += ["--storage", self.storage]
        is_requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        if self.fresh and not is_requeued:
            arguments.append("--fresh")
        if not self.test:
            arguments.append("--no-test")
        arguments.append("--")
        if self.study:
            arguments.append(str(frozen / self.study))
        return arguments + self.words


def note_the_python() -> None:
    """Ray calls this in a job's supervisor, whose `PATH` need not lead to the cluster's Python."""
    os.environ[PYTHON] = sys.executable


def _run(frozen: Path, environment: Path | None) -> None:
    from capsweep.cli import main
    from capsweep.executors.submitted import HERE

    order = Frozen(**json.loads((frozen / ORDER).read_text()))
    HERE.first = [os.path.normpath(frozen / folder) for folder in order.first]
    if environment:
        theirs = json.loads(environment.read_text())
        environment.unlink()
        for name in os.environ.keys() | theirs.keys():
            if not name.startswith(_RAYS) and os.environ.get(name) != theirs.get(name):
                HERE.variables[name] = theirs.get(name)
        HERE.first += filter(None, theirs.get("PYTHONPATH", "").split(os.pathsep))
        HERE.in_the_background = True
    HERE.enter()
    try:
        os.chdir(frozen / order.folder)
    except OSError as error:
        sys.exit(f"error: the study was submitted from {order.folder}: {error.strerror}")
    main(order.arguments(frozen))


if __name__ == "__main__":
    top = str(Path(__file__).resolve().parents[2])
    if top not in sys.path:
        sys.path.insert(0, top)
    _run(Path(sys.argv[1]).absolute(), Path(sys.argv[2]) if sys.argv[2:] else None)
