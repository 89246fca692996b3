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
from capsweep.planning.runs import Place
from capsweep.reads.copies import CODE
from capsweep.records.bucket import Bucket, md5_digest
from capsweep.records.fact_files import LOG
from capsweep.records.folder import StudyFolder, aside_name
from capsweep.records.record import RunRecord

_MANIFEST = "state/manifest.json"
_LOG = f"state/{LOG}"
_RUNS = "state/runs/"
_LEASE = "state/driver.json"
_LAST_UPLOAD = "state/uploaded.json"
_NOT_COPIED = (_LEASE, _LAST_UPLOAD, "state/runs.cache")
_REPORT = "report.html"
_FIGURES = "figures/"
_LEASE_SECONDS = 60  # a driver that has been silent for this long is taken to be dead
_FOLDERS_OF_A_RUN = ("predictions", "scores", "pictures")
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
        self._renewed = 0.0
        self._log_uploaded = 0.0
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
            self._restore_log()
            here = defaultdict(list)
            for name in self._names(self._path(_RUNS)):
                here[_run_of(name)].append(name)
            self._each(lambda run: self._restore_run(run, here[run]), self._stored.keys() - {""})
            figures = {name for name in self._stored[""] if name.startswith(_FIGURES)}
            self._each(self._restore_file, self._stored[""] - figures - {_LOG})
            self._restore_figures(figures)

    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Upload runs as they change, and now and then the log."""
        self._renew_lease()
        for record in records:
            self._upload_run(record.run, self._records_here(record.run))
            self._renew_lease()
            yield record.id, record.run
        if records and time.time() - self._log_uploaded > _LEASE_SECONDS / 4:
            self._upload_files([_LOG])
            self._log_uploaded = time.time()

    def upload(self) -> None:
        """Make the copy whole. Raises `InputError` with the cause."""
        with self._explained():
            self._upload(_MANIFEST, self._path(_MANIFEST).read_bytes())
            records = self._names(self._path(_RUNS))
            self._each(lambda name: self._upload_run(_run_of(name), [name]), records)
            others = {name for name in self._names(self.folder.path) if not _run_of(name)}
            self._each(lambda name: self._upload_files([name]), others)
            for name in self._stored[""] - others:
                is_an_old_figure = name.startswith(_FIGURES) and _REPORT in others
                if is_an_old_figure or name == "best.yaml" or name.startswith(f"{CODE}/"):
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

    def _restore_log(self) -> None:
        """Of two logs, the one that has all lines of the other is the later."""
        if _LOG not in self._stored[""]:
            return
        content = self._bucket.read(_LOG)
        there = set(content.split(b"\n")[:-1])
        here = set()
        if self._path(_LOG).exists():
            here = set(self._path(_LOG).read_bytes().split(b"\n")[:-1])
        if here <= there:
            self._keep(_LOG, content)
        elif not there <= here:
            raise InputError(
                f"{self.folder.path} and s3://{self.root} have each gone on without the other. To "
                "go on with the copy, rename the folder. To go on with the folder, give another "
                "--storage"
            )

    def _restore_run(self, run: str, records_here: list[str]) -> None:
        records = {name for name in self._stored[run] if name.startswith(_RUNS)}
        files = self._stored[run] - records
        if not records:
            return
        if records == set(records_here) and all(map(self._is_the_same, records)):
            self._mend_files(files, records)
            return
        contents = {name: self._bucket.read(name) for name in records}
        there = max(map(_time_of, contents.values()))
        here = max((_time_of(self._path(name).read_bytes()) for name in records_here), default=0)
        if there > here:
            for name in files:
                self._fetch(name)
            for name, content in contents.items():
                self._keep(name, content)
        elif there == here and there:
            for name in [*files, *records]:
                self._restore_file(name)

    def _mend_files(self, files: set[str], records: set[str]) -> None:
        """Both sides have the run at the same stage, so fetch what is lost or damaged here."""
        for name in files:
            if self._is_damaged_here(name, records):
                self.folder.set_file_aside(self._path(name))
            self._restore_file(name)

    def _records_here(self, run: str) -> list[str]:
        return [_RUNS + path.name for path in self._path(_RUNS).glob(f"{run}.*json")]

    def _is_the_same(self, name: str) -> bool:
        here = md5_digest(self._path(name).read_bytes())
        if not self._bucket.holds(name, here):
            return False
        self._digests[name] = here
        return True

    def _is_unchanged_here(self, name: str) -> bool:
        return self._last_upload.get(name) == md5_digest(self._path(name).read_bytes())

    def _is_damaged_here(self, name: str, records: set[str]) -> bool:
        """It alone has changed since the last upload, although its run has finished."""
        if not self._path(name).exists() or name not in self._last_upload:
            return False
        if self._is_unchanged_here(name) or not all(map(self._is_unchanged_here, records)):
            return False
        has_finished = any(_keeps_its_files(self._path(one).read_bytes()) for one in records)
        return has_finished and self._bucket.holds(name, self._last_upload[name])

    def _upload_run(self, run: str, records: list[str]) -> None:
        # The record is read first and sent last, so that the copy has all that it stands for.
        contents = {name: self._path(name).read_bytes() for name in records}
        names = [f"state/checkpoints/{run}.safetensors"]
        for kind in _FOLDERS_OF_A_RUN:
            names += self._names(self.folder.state / kind / run)
        files = self._upload_files(names)
        for name, content in contents.items():
            self._upload(name, content)
        keeps_its_files = any(map(_keeps_its_files, contents.values()))
        for absent in self._stored[run] - files - contents.keys():
            if absent.startswith(_RUNS) or not keeps_its_files:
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


def _run_of(name: str) -> str:
    """The name of the run that a file belongs to. It is empty for the study's own files."""
    path = PurePosixPath(name)
    if name.startswith((_RUNS, "state/checkpoints/")):
        return path.name.partition(".")[0]
    if any(name.startswith(f"state/{kind}/") for kind in _FOLDERS_OF_A_RUN):
        return path.parent.name
    return ""


def _is_copied(name: str) -> bool:
    if name in _NOT_COPIED or name.endswith((".partial", ".lock", ".pyc")):
        return False
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        return False
    is_hidden = any(part.startswith(".") for part in path.parts)
    return not is_hidden or name.startswith(_FIGURES)  # a hidden file there lists the figures


def _time_of(record: bytes) -> float:
    """When it was last changed; 0 if it is damaged."""
    try:
        return float(json.loads(record)["updated"])
    except (ValueError, KeyError, TypeError):
        return 0


def _keeps_its_files(record: bytes) -> bool:
    """A finished final run's stay in the copy, even if the folder has lost them."""
    content = json.loads(record)
    return content["status"] == "done" and "place" in content and Place(*content["place"]).final
