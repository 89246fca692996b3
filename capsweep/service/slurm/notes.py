"""What a batch job writes down for its next start, and for when Slurm has forgotten it."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from capsweep.files import write_atomically
from capsweep.service.job import State


def slurm_folder(study_folder: Path) -> Path:
    """Beside the study's folder, which `--fresh` moves."""
    return study_folder.parent / ".slurm"


def notes_file(study_folder: Path, job_id: str) -> Path:
    return slurm_folder(study_folder) / f"{study_folder.name}-{job_id}.json"


class Notes(BaseModel):
    replaces: str | None = None  # the id of the study that `--fresh` sets aside
    idle_starts: int = 0  # the starts in a row whose time ran out before anything was saved
    outcome: State | None = None
    message: str = ""

    @classmethod
    def read(cls, file: Path) -> Self | None:
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, self.model_dump_json())
