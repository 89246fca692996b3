"""A study's folder: its lock, its manifest, its facts, and the files of its runs."""

import itertools
import json
import shlex
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from filelock import Timeout
from pydantic import TypeAdapter

from capsweep.errors import InputError, suggestion
from capsweep.files import rename_freely, write_atomically
from capsweep.formatting import listed
from capsweep.locks.files import file_lock, is_held
from capsweep.metrics import MAIN, TIE_BREAK
from capsweep.planning.facts import Fact, Facts
from capsweep.planning.runs import StoredRun
from capsweep.reads.copies import CODE
from capsweep.records import migrate
from capsweep.records.fact_files import FactFiles, OnDamage, read_json
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord
from capsweep.records.seeds import table_row
from capsweep.records.view import all_records
from capsweep.study.folds import row_of

if TYPE_CHECKING:
    from capsweep.records.checkpoint import Checkpoint

_WAY_OUT = "Use name=OTHER or --out to keep both, or --fresh to set that folder aside."


class DamagedError(InputError):
    """A stored file can be read, but does not hold what it should."""


def aside_name(name: str, created: float) -> str:
    """The name under which a study's earlier results are set aside."""
    return f"{name}.{time.strftime('%Y%m%d-%H%M%S', time.gmtime(created))}"


class StudyFolder:
    """`<out>/<name>`. Only the driver that holds the lock writes here."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / "state"
        self.files = FactFiles(self.state)
        self._manifest = self.state / "manifest.json"
        self._mlflow_ids = self.state / "mlflow.json"
        real = path.resolve()  # the lock lies outside, to hold while the folder is set aside
        self._lock = real.parent / f".{real.name}.lock"

    def exists(self) -> bool:
        return self._manifest.is_file()

    def has_lost_its_manifest(self) -> bool:
        """Whether the manifest is missing or damaged, while what can rebuild it is there."""
        if not (self.path / "study.yaml").is_file() or not (self.state / "runs").is_dir():
            return False
        try:
            return not self.exists() or not self.manifest()
        except DamagedError:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = file_lock(self._lock, timeout=1)
        try:
            self._lock.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another capsweep is running in {self.path}. Wait for it, or use name=OTHER"
            ) from None
        except OSError as error:
            raise InputError(f"cannot keep results in {self.path.parent}: {error}") from None
        try:
            yield
        finally:
            lock.release()

    def is_running(self) -> bool:
        return is_held(self._lock)

    def check_is_free(self) -> None:
        others = [path for path in self.path.rglob("*") if self.path / CODE not in path.parents]
        if self.path.is_file() or any(map(_is_content, others)):
            raise InputError(f"{self.path} exists, and is not a study's folder. {_WAY_OUT}")

    def check_fits(self, name: str) -> None:
        """Raise unless the folder is free, or holds the study of this name."""
        if not self.exists():
            self.check_is_free()
            return
        earlier = self.manifest().name
        if earlier != name:
            raise InputError(f"{self.path} holds the study {earlier}, not {name}. {_WAY_OUT}")

    def set_aside(self) -> Path | None:
        """Rename the folder, if there is one, and return its new path."""
        if not self.path.exists():
            return None
        try:
            created = self.manifest().created
        except InputError:
            created = self.path.stat().st_mtime
        for later in itertools.count():
            aside = self.path.with_name(aside_name(self.path.name, created + later))
            if not aside.exists():
                break
        self.path.rename(aside)
        if (aside / CODE).is_dir():  # the study that starts again may run from it
            shutil.copytree(aside / CODE, self.path / CODE, symlinks=True)
        return aside

    def manifest(self) -> Manifest:
        fix = f"{self.how_to_heal()}, which rebuilds it."
        if not (self.path / "study.yaml").is_file():
            fix = "Restore it from a copy, or use --fresh."

        def refuse(path: Path) -> NoReturn:
            raise DamagedError(f"{path} is damaged. {fix}") from None

        if self.exists():
            manifest = read_json(self._manifest, migrate.manifest_from, refuse)
            assert manifest is not None
            return manifest
        if (self.state / "runs").is_dir():
            raise InputError(f"{self.path} has no state/manifest.json. {fix}")
        raise InputError(f"{self.path} is not a study's folder: it has no state/manifest.json")

    def save_manifest(self, manifest: Manifest) -> None:
        self.state.mkdir(parents=True, exist_ok=True)
        write_atomically(self._manifest, manifest.model_dump_json(indent=1))

    def read(
        self,
        on_damage: OnDamage | None = None,
        present: migrate.Present | None = None,
        curves: bool = True,
    ) -> tuple[Manifest, list[Fact]]:
        """Writes nothing. A damaged file is an error, unless `on_damage` takes it."""
        manifest = self.manifest()
        on_damage = on_damage or self._refuse
        if migrate.is_needed(manifest):
            return migrate.convert(self.state, manifest, on_damage, present)
        return manifest, list(self.files.read(on_damage, curves))

    def records(self, *, curves: bool = True) -> list[RunRecord]:
        """The runs as the study's rows see them. Without `curves` they are quicker to read."""
        manifest, facts = self.read(curves=curves)
        return all_records(manifest, Facts(facts))

    def _refuse(self, path: Path) -> NoReturn:
        problem = "is damaged" if path.exists() else "is missing"
        raise DamagedError(
            f"{path} {problem}. {self.how_to_heal()}, which makes it again."
        ) from None

    def how_to_heal(self) -> str:
        """For the errors of commands that only read."""
        arguments = [str(self.path / "study.yaml"), "--out", str(self.path.resolve().parent)]
        return f"Run the study again (capsweep run {shlex.join(arguments)})"

    def set_file_aside(self, path: Path) -> None:
        """Keep a damaged file, if there is one, where it is not in the way."""
        if path.exists():
            (self.state / "damaged").mkdir(exist_ok=True)
            rename_freely(path, self.state / "damaged" / path.name)

    def keep_a_copy(self, path: Path) -> None:
        """Of a record that is about to be replaced, since its model is lost."""
        _write(self.state / "damaged" / path.name, path.read_bytes())

    def checkpoint(self, run: StoredRun | RunRecord) -> Path:
        return self.state / "checkpoints" / f"{_name(run)}.safetensors"

    def has_record_for(self, checkpoint: Path) -> bool:
        return any((self.state / "runs").glob(f"{checkpoint.stem}.*json"))

    def predictions(self, run: StoredRun | RunRecord) -> dict[str, Path]:
        """A final run's results image by image, for each set that it has been scored on."""
        files = (self.state / "predictions" / _name(run)).glob("*.parquet")
        return {file.stem: file for file in sorted(files)}

    def pictures(self, run: StoredRun | RunRecord) -> Path:
        """The folder of what an unsupervised model drew as it trained."""
        return self.state / "pictures" / _name(run)

    def save_checkpoint(self, run: StoredRun, content: bytes) -> None:
        _write(self.checkpoint(run), content)

    def save_predictions(self, run: StoredRun, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            _write(self.state / "predictions" / run.name / f"{name}.parquet", content)

    def save_pictures(self, run: StoredRun, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            _write(self.pictures(run) / name, content)

    def mlflow_ids(self) -> dict[str, str]:
        """MLflow's run ids, by record id. They are rebuilt whenever the study is run."""
        try:
            return TypeAdapter(dict[str, str]).validate_json(self._mlflow_ids.read_bytes())
        except (OSError, ValueError):
            return {}

    def save_mlflow_ids(self, ids: dict[str, str]) -> None:
        write_atomically(self._mlflow_ids, json.dumps(ids))

    def best_model(self) -> Path:
        return self.checkpoint(self.best_run())

    def best_run(self, variant: str | None = None, seed: int | None = None) -> RunRecord:
        """Of the variant with the lowest mean validation error, the seed with the lowest.

        Either may be given instead. A seed does not change which variant is best.
        """
        finals = defaultdict(list)
        for record in self.records(curves=False):
            if record.stage == "final" and record.status == "done":
                is_named = record.variant == variant  # it may be one test fold of a row
                finals[record.variant if is_named else table_row(record)].append(record)

        def mean_error(name: str) -> float:
            return statistics.fmean(_standing(run)[0] for run in finals[name])

        planned = self.manifest().variants
        names = dict.fromkeys([*map(row_of, planned), *planned])
        if variant is not None and variant not in names:
            hint = suggestion(str(variant), names)
            raise InputError(f"{self.path} has no variant {variant}. {hint}")
        if variant is None and finals:
            variant = min(finals, key=mean_error)
        whose = self.path if variant is None else f"the variant {variant} of {self.path}"
        if variant is None or variant not in finals:
            raise InputError(f"{whose} has no finished final run, so it has no model yet")
        runs = [run for run in finals[variant] if seed in (None, run.seed)]
        if not runs:
            seeds = listed([run.seed for run in finals[variant]], 20)
            raise InputError(f"{whose} has no model with the seed {seed!r}; it has {seeds}")
        return min(runs, key=_standing)


def read_checkpoint(path: Path) -> "Checkpoint | None":
    """`None` if it is missing or damaged."""
    if not path.is_file():
        return None
    from capsweep.records.checkpoint import Checkpoint

    try:
        return Checkpoint.from_bytes(path.read_bytes())
    except (ValueError, KeyError, TypeError):  # damage to the header gives any of them
        return None


def _standing(run: RunRecord) -> tuple[float, float]:
    """Refitted runs have no validation metrics, so they tie and the first is taken."""
    metrics = run.metrics()
    return metrics.get(MAIN, 100), metrics.get(TIE_BREAK, 0)


def _is_content(path: Path) -> bool:
    return path.is_file() and not path.name.startswith(".")


def _name(run: StoredRun | RunRecord) -> str:
    return run.name if isinstance(run, StoredRun) else run.run


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
