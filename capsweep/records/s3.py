"""A copy of a study's folder on S3-compatible storage, so that its results outlive the head.

Files are compared by content. The folder remembers what both sides held when it was last
uploaded, which tells on which side a file has changed since.
"""

import json
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.formatting import one_line
from capsweep.records.bucket import Bucket, md5_digest
from capsweep.records.folder import StudyFolder, aside_name
from capsweep.records.record import RunRecord

_MANIFEST = "state/manifest.json"
_LEASE = "state/driver.json"
_LAST_UPLOAD = "state/uploaded.json"
_NOT_COPIED = (_LEASE, _LAST_UPLOAD, "state/runs.cache")
_REPORT, _FIGURES = "report.html", "figures/"
_LEASE_SECONDS = 60  # a driver that has been silent for this long is taken to be dead
_THREADS = 16


class S3Copy:
    """`s3://bucket/prefix/<name>`. A record is copied after the files that it stands for."""

    def __init__(self, uri: str, folder: StudyFolder) -> None:
        self.folder = folder
        self.root = f"{uri[5:].strip('/')}/{folder.path.name}"
        self._driver = f"{socket.gethostname()}:{folder.path}"
        self._stored: dict[str, set[str]] = defaultdict(set)  # names, by `_run_of`
        self._digests: dict[str, str] = {}  # of the stored files whose content is known
        self._last_upload: dict[str, str] = {}
        self._lease_lock = threading.Lock()
        self._renewed = self._journalled = 0.0
        with self._explained():
            self._bucket = Bucket(self.root)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Raises if the bucket cannot be written, or another driver is writing this study."""
        with self._explained():
            if not self._bucket.exists():
                raise InputError(f"there is no bucket {self._bucket.name}; create it first")
            names = self._bucket.names()
            if _LEASE in names:
                self._check_the_lease()
            self._renew_lease()
        for name in filter(_is_copied, names):
            self._stored[_run_of(name)].add(name)
        try:
            yield
        finally:
            with suppress(OSError):
                self._bucket.delete(_LEASE)

    def set_aside(self) -> None:
        if _MANIFEST not in self._stored[""]:
            return
        names = set().union(*self._stored.values())
        with self._explained():
            aside = aside_name(self.root, json.loads(self._bucket.read(_MANIFEST))["created"])
            self._each(lambda name: self._bucket.copy(name, aside), names)
            self._each(self._delete, names - {_MANIFEST})
            self._delete(_MANIFEST)

    def restore(self) -> None:
        """Fetch what the folder lacks, or of which it has an older state."""
        if _MANIFEST not in self._stored[""]:
            return
        with suppress(OSError, ValueError, KeyError):
            self._last_upload = json.loads(self._path(_LAST_UPLOAD).read_bytes())[self.root]
        with self._explained():
            if not self.folder.exists():
                self.folder.check_is_free()
                self._fetch(_MANIFEST)
            elif json.loads(self._bucket.read(_MANIFEST))["id"] != self.folder.manifest().id:
                raise InputError(
                    f"s3://{self.root} holds another study than {self.folder.path}. "
                    "Use name=OTHER or another --storage, or --fresh to set both aside."
                )
            self._each(self._restore_run, self._stored.keys() - {""})
            figures = {name for name in self._stored[""] if name.startswith(_FIGURES)}
            self._each(self._restore_file, self._stored[""] - figures)
            self._restore_figures(figures)

    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Upload runs as they change, and now and then the searches' journals."""
        self._renew_lease()
        for record in records:
            self._upload_run(record.id)
            self._renew_lease()
            yield record.id, _record_name(record.id)
        if records and time.time() - self._journalled > _LEASE_SECONDS / 4:
            self._upload_files(self._names(self.folder.state / "optuna"))
            self._journalled = time.time()

    def upload(self) -> None:
        """Make the copy whole. Raises `InputError` with the cause."""
        with self._explained():
            self._upload(_MANIFEST, self._path(_MANIFEST).read_bytes())
            records = (self.folder.state / "runs").glob("[!.]*.json")
            self._each(self._upload_run, [record.stem for record in records])
            others = {name for name in self._names(self.folder.path) if not _run_of(name)}
            self._each(lambda name: self._upload_files([name]), others)
            for name in self._stored[""] - others:
                is_an_old_figure = name.startswith(_FIGURES) and _REPORT in others
                if is_an_old_figure or name == "best.yaml":
                    self._delete(name)
        write_atomically(self._path(_LAST_UPLOAD), json.dumps({self.root: self._digests}))

    def _restore_file(self, name: str) -> None:
        if not self._path(name).exists():
            self._fetch(name)
            return
        if not self._is_the_same(name) and self._is_unchanged_here(name):
            self._fetch(name)

    def _restore_figures(self, stored: set[str]) -> None:
        """A figure that the newer of the two reports has dropped does not come back."""
        here = set(self._names(self._path(_FIGURES)))
        if self._path(_REPORT).exists() and _REPORT not in self._digests:
            dropped_here = self._last_upload.keys() - here
            self._each(self._restore_file, stored - dropped_here)
        elif stored:
            self._each(self._restore_file, stored)
            for name in filter(self._is_unchanged_here, here - stored):
                self._path(name).unlink()

    def _restore_run(self, run: str) -> None:
        name = _record_name(run)
        if name not in self._stored[run]:
            return
        here = None
        if self._path(name).exists():
            here = RunRecord.model_validate_json(self._path(name).read_bytes())
        if here and self._is_the_same(name):
            self._mend_files(here)
            return
        content = self._bucket.read(name)
        try:
            there = RunRecord.model_validate_json(content)
        except ValueError:  # a damaged copy is replaced, once the folder has the run
            return
        if here and here.updated > there.updated:
            return
        # Scoring a run again, or superseding it, changes its record but not its time.
        if here and here.updated == there.updated and not self._is_unchanged_here(name):
            self._mend_files(here)
            return
        for file in self._stored[run] - {name}:
            self._fetch(file)
        self._keep(name, content)

    def _mend_files(self, record: RunRecord) -> None:
        """Both sides have the run at the same stage, so fetch what is lost or damaged here."""
        for name in self._stored[record.id] - {_record_name(record.id)}:
            if not self._path(name).exists():
                self._fetch(name)
            elif not self._is_the_same(name) and self._is_damaged_here(name, record):
                self.folder.set_file_aside(self._path(name))
                self._fetch(name)

    def _is_the_same(self, name: str) -> bool:
        here = md5_digest(self._path(name).read_bytes())
        if not self._bucket.holds(name, here):
            return False
        self._digests[name] = here
        return True

    def _is_unchanged_here(self, name: str) -> bool:
        return self._last_upload.get(name) == md5_digest(self._path(name).read_bytes())

    def _is_damaged_here(self, name: str, record: RunRecord) -> bool:
        """A finished run's files change only with its record."""
        if record.status != "done" or name not in self._last_upload:
            return False
        if not self._is_unchanged_here(_record_name(record.id)):
            return False
        return self._bucket.holds(name, self._last_upload[name])

    def _upload_run(self, run: str) -> None:
        name = _record_name(run)
        content = self._path(name).read_bytes()  # first, since its files are written before it
        files = self._upload_files(
            [
                f"state/checkpoints/{run}.safetensors",
                *self._names(self.folder.state / "predictions" / run),
                *self._names(self.folder.state / "pictures" / run),
            ]
        )
        self._upload(name, content)
        for absent in self._stored[run] - files - {name}:
            if not _is_needed(absent, RunRecord.model_validate_json(content)):
                self._delete(absent)

    def _upload_files(self, names: Iterable[str]) -> set[str]:
        """Returns those that the folder has."""
        present = set()
        for name in names:
            try:
                content = self._path(name).read_bytes()
            except FileNotFoundError:
                continue
            self._upload(name, content)
            present.add(name)
        return present

    def _upload(self, name: str, content: bytes) -> None:
        wanted = md5_digest(content)
        if self._digests.get(name) == wanted:
            return
        self._digests.pop(name, None)  # a write that fails may have arrived
        self._bucket.write(name, content)
        self._digests[name] = wanted
        self._stored[_run_of(name)].add(name)

    def _fetch(self, name: str) -> None:
        self._keep(name, self._bucket.read(name))

    def _keep(self, name: str, content: bytes) -> None:
        self._path(name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(name), content)
        self._digests[name] = md5_digest(content)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._bucket.delete(name)
        self._stored[_run_of(name)].discard(name)
        self._digests.pop(name, None)

    def _check_the_lease(self) -> None:
        lease = json.loads(self._bucket.read(_LEASE))
        if lease["driver"] != self._driver and time.time() < lease["until"]:
            raise InputError(
                f"another capsweep ({lease['driver']}) is writing to s3://{self.root}. "
                f"If it has died, try again in {_LEASE_SECONDS} s"
            )

    def _renew_lease(self) -> None:
        with self._lease_lock:
            if time.time() - self._renewed > _LEASE_SECONDS / 4:
                lease = {"driver": self._driver, "until": time.time() + _LEASE_SECONDS}
                self._bucket.write(_LEASE, json.dumps(lease).encode())
                self._renewed = time.time()

    def _each(self, action: Callable[[str], object], items: Iterable[str]) -> None:
        """In parallel. The first error drops the items that have not started."""
        with ThreadPoolExecutor(_THREADS) as pool:
            for _ in pool.map(action, items):
                self._renew_lease()

    def _path(self, name: str) -> Path:
        return self.folder.path / name

    def _names(self, folder: Path) -> list[str]:
        files = filter(Path.is_file, folder.rglob("*"))
        names = [file.relative_to(self.folder.path).as_posix() for file in files]
        return list(filter(_is_copied, names))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.filename:  # the fault of this machine's disk
                raise
            raise InputError(
                f"cannot use s3://{self.root}: {one_line(error)}. Check the AWS credentials, and "
                "AWS_ENDPOINT_URL for a server other than Amazon's."
            ) from None


def _record_name(run: str) -> str:
    return f"state/runs/{run}.json"


def _run_of(name: str) -> str:
    """The id of the run that a file belongs to. It is empty for the study's own files."""
    path = PurePosixPath(name)
    if name.startswith(("state/runs/", "state/checkpoints/")):
        return path.stem
    if name.startswith(("state/predictions/", "state/pictures/")):
        return path.parent.name
    return ""


def _is_copied(name: str) -> bool:
    if name in _NOT_COPIED or name.endswith((".partial", ".lock")):
        return False
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        return False
    is_hidden = any(part.startswith(".") for part in path.parts)
    return not is_hidden or name.startswith(_FIGURES)  # a hidden file there lists the figures


def _is_needed(name: str, record: RunRecord) -> bool:
    """Whether a run's file must stay in the copy, although the folder no longer has it."""
    if record.stage == "search" or record.status != "done":
        return False
    if name.startswith("state/predictions/"):
        return PurePosixPath(name).stem in (*record.tested, "ood")
    return True
