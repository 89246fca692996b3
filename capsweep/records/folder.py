"""A study's folder: its lock, manifest, run records and checkpoints."""

import itertools
import json
import shlex
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json, to_json

from capsweep.errors import InputError, suggestion
from capsweep.files import rename_freely, write_atomically
from capsweep.formatting import listed
from capsweep.metrics import MAIN, TIE_BREAK
from capsweep.records.manifest import FORMAT, Manifest
from capsweep.records.record import RunRecord, file_name
from capsweep.study.schema import Config

if TYPE_CHECKING:
    from capsweep.records.checkpoint import Checkpoint

_Stored = TypeVar("_Stored", bound=BaseModel)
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
        lock = FileLock(self._lock, timeout=1)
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
        if not self._lock.exists():
            return False
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def check_is_free(self) -> None:
        if self.path.is_file() or any(map(_is_content, self.path.rglob("*"))):
            raise InputError(f"{self.path} exists, and is not a study's folder. {_WAY_OUT}")

    def check_fits(self, name: str) -> None:
        """Raise unless the folder is free, or holds the study of this name."""
        if not self.exists():
            self.check_is_free()
        elif (earlier := self.manifest().name) != name:
            raise InputError(f"{self.path} holds the study {earlier}, not {name}. {_WAY_OUT}")

    def open(self, manifest: Manifest) -> None:
        """Start or continue the study."""
        self.check_fits(manifest.name)
        for name in ("runs", "checkpoints", "optuna"):
            (self.state / name).mkdir(parents=True, exist_ok=True)
        self.save_manifest(manifest)

    def set_aside(self) -> Path | None:
        """Rename the folder, if there is one, and return its new path."""
        if not self.path.exists():
            return None
        try:
            created = self.manifest().created
        except InputError:
            created = self.path.stat().st_mtime
        names = (aside_name(self.path.name, created + later) for later in itertools.count())
        free = next(path for path in map(self.path.with_name, names) if not path.exists())
        return self.path.rename(free)

    def manifest(self) -> Manifest:
        fix = f"{self.how_to_heal()}, which rebuilds it."
        if not (self.path / "study.yaml").is_file():
            fix = "Restore it from a copy, or use --fresh."
        if self.exists():
            return _read(self._manifest, Manifest.model_validate, fix)
        if (self.state / "runs").is_dir():
            raise InputError(f"{self.path} has no state/manifest.json. {fix}")
        raise InputError(f"{self.path} is not a study's folder: it has no state/manifest.json")

    def save_manifest(self, manifest: Manifest) -> None:
        write_atomically(self._manifest, manifest.model_dump_json(indent=1))

    def records(
        self, *, curves: bool = True, on_damaged: Callable[[Path], None] | None = None
    ) -> list[RunRecord]:
        """By variant, in the study's order; then search before final; then by trial and seed.

        Without `curves`, epochs before the last keep only their seconds. Such records are quicker
        to read, and must not be saved. A damaged record is an error, unless `on_damaged` takes it.
        """
        order = {name: place for place, name in enumerate(self.manifest().variants)}
        paths = sorted((self.state / "runs").glob("[!.]*.json"))

        def place(run: RunRecord) -> tuple[int, ...]:
            row = order.get(run.variant, len(order))
            return row, not run.of_search, run.trial or 0, run.revision, run.seed

        return sorted(self.read_records(paths, curves, on_damaged), key=place)

    def read_records(
        self,
        paths: Iterable[Path],
        curves: bool = True,
        on_damaged: Callable[[Path], None] | None = None,
    ) -> Iterator[RunRecord]:
        """Some of `records`, in the order of their files."""
        fix = f"{self.how_to_heal()}, which trains that run again."
        configs: dict[bytes, Config] = {}

        def parse(content: dict[str, Any]) -> RunRecord:
            """Checking a config costs more than the rest, and seeds share theirs."""
            if (key := to_json(content["config"])) not in configs:
                configs[key] = Config.model_validate(content["config"])
            if not curves and (history := content.get("history")):
                history[:-1] = [{"seconds": line["seconds"]} for line in history[:-1]]
            return RunRecord.model_validate(content | {"config": configs[key]})

        for path in paths:
            try:
                yield _read(path, parse, fix)
            except DamagedError:
                if on_damaged is None:
                    raise
                on_damaged(path)

    def how_to_heal(self) -> str:
        """For the errors of commands that only read."""
        arguments = [str(self.path / "study.yaml"), "--out", str(self.path.resolve().parent)]
        return f"Run the study again (capsweep run {shlex.join(arguments)})"

    def set_file_aside(self, path: Path) -> None:
        """Keep a damaged file, if there is one, where it is not in the way."""
        if path.exists():
            (self.state / "damaged").mkdir(exist_ok=True)
            rename_freely(path, self.state / "damaged" / path.name)

    def damaged_seeds(self, variant: str) -> set[int]:
        """Of the variant's final runs whose records have been set aside."""
        files = (self.state / "damaged").glob(f"{file_name(variant)}-*final-seed*.json")
        seeds = (file.stem.rpartition("seed")[2] for file in files)
        return {int(seed) for seed in seeds if seed.isdecimal()}

    def save(self, record: RunRecord) -> None:
        write_atomically(self.state / "runs" / f"{record.id}.json", record.model_dump_json())

    def checkpoint(self, record: RunRecord) -> Path:
        return self.state / "checkpoints" / f"{record.id}.safetensors"

    def has_record_for(self, checkpoint: Path) -> bool:
        return (self.state / "runs" / f"{checkpoint.stem}.json").exists()

    def predictions(self, record: RunRecord) -> dict[str, Path]:
        """A final run's results image by image, for each set that it has been scored on."""
        files = (self.state / "predictions" / record.id).glob("*.parquet")
        return {file.stem: file for file in sorted(files)}

    def save_predictions(self, record: RunRecord, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (folder := self.state / "predictions" / record.id).mkdir(parents=True, exist_ok=True)
            write_atomically(folder / f"{name}.parquet", content)

    def pictures(self, record: RunRecord) -> Path:
        """The folder of what an unsupervised model drew as it trained."""
        return self.state / "pictures" / record.id

    def journal(self, variant: str) -> Path:
        return self.state / "optuna" / f"{file_name(variant)}.journal"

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
        for record in self.records():
            if record.stage == "final" and record.status == "done":
                finals[record.variant].append(record)
        if variant is not None and variant not in (names := self.manifest().variants):
            hint = suggestion(str(variant), names)
            raise InputError(f"{self.path} has no variant {variant}. {hint}")
        if variant is None and finals:
            variant = min(
                finals, key=lambda v: statistics.fmean(_standing(r)[0] for r in finals[v])
            )
        whose = self.path if variant is None else f"the variant {variant} of {self.path}"
        if variant is None or variant not in finals:
            raise InputError(f"{whose} has no finished final run, so it has no model yet")
        if not (runs := [run for run in finals[variant] if seed in (None, run.seed)]):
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


def _read(path: Path, parse: Callable[[Any], _Stored], fix: str) -> _Stored:
    try:
        content = from_json(path.read_bytes())
        if content.get("format", FORMAT) <= FORMAT:
            return parse(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, AttributeError, TypeError, KeyError):
        raise DamagedError(f"{path} is damaged. {fix}") from None
    raise InputError(f"{path} has format {content['format']}; upgrade capsweep to open it")
