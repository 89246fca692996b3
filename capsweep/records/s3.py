"""A copy of a study's folder on S3-compatible storage, so that its results outlive the head."""

import json
import os
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.records.folder import StudyFolder, aside_name
from capsweep.records.record import RunRecord

_MANIFEST, _LEASE = "state/manifest.json", "state/driver.json"
_LEASE_SECONDS = 60  # a driver that has been silent for this long is taken to be dead
_THREADS = 16


class S3Copy:
    """`s3://bucket/prefix/<name>`. `$AWS_ENDPOINT_URL` names a server other than Amazon's."""

    def __init__(self, uri: str, folder: StudyFolder) -> None:
        self.folder = folder
        self.root = f"{uri[5:].strip('/')}/{folder.path.name}"
        self._driver = f"{socket.gethostname()}:{folder.path}"
        self._sizes: dict[str, int] = {}
        self._renewed = 0.0
        with self._explained():
            self._fs = _connect(self.root.partition("/")[0])

    def claim(self) -> None:
        """Raise if the bucket cannot be reached, or another driver is writing this study."""
        with self._explained():
            bucket = self.root.partition("/")[0]
            if self._fs.get_file_info(bucket).type == fs.FileType.NotFound:
                raise InputError(f"there is no bucket {bucket}; create it first")
            self._list()
            if _LEASE in self._sizes:
                lease = json.loads(self._read(_LEASE))
                if lease["driver"] != self._driver and time.time() < lease["until"]:
                    raise InputError(
                        f"another capsweep ({lease['driver']}) is writing to s3://{self.root}. "
                        f"If it has died, try again in {_LEASE_SECONDS} s"
                    )

    def set_aside(self) -> None:
        if _MANIFEST not in self._sizes:
            return
        with self._explained(), ThreadPoolExecutor(_THREADS) as pool:
            aside = aside_name(self.root, json.loads(self._read(_MANIFEST))["created"])
            names = list(self._sizes)
            list(pool.map(lambda n: self._fs.copy_file(f"{self.root}/{n}", f"{aside}/{n}"), names))
            list(pool.map(self._delete, [name for name in names if name != _MANIFEST]))
            self._delete(_MANIFEST)

    def restore(self) -> None:
        """Fetch the runs that the folder lacks, or of which it has an older state."""
        if _MANIFEST not in self._sizes:
            return
        with self._explained(), ThreadPoolExecutor(_THREADS) as pool:
            manifest = self._read(_MANIFEST)
            if not self.folder.exists():
                self.folder.check_is_free()
                self._keep(_MANIFEST, manifest)
            elif json.loads(manifest)["id"] != self.folder.manifest().id:
                raise InputError(
                    f"s3://{self.root} holds another study than {self.folder.path}. "
                    "Use name=OTHER or another --storage, or --fresh to set both aside."
                )
            runs = [name for name in self._sizes if name.startswith("state/runs/")]
            list(pool.map(self._restore_run, runs))

    def write(self, records: list[RunRecord], stopped: bool) -> Iterator[tuple[str, str]]:
        """Upload records, each after its checkpoint, so that none points at what is missing."""
        self._renew_lease()
        for record in records:
            name, content = f"state/runs/{record.id}.json", record.model_dump_json().encode()
            if self._sizes.get(name) != len(content) or record.status == "running":
                checkpoint = self._name(self.folder.checkpoint(record))
                for path in self.folder.predictions(record).values():
                    self._write(self._name(path), path.read_bytes())
                try:
                    self._write(checkpoint, self.folder.checkpoint(record).read_bytes())
                except FileNotFoundError:
                    self._write(name, content)
                    if record.stage == "search" and record.status != "running":
                        self._delete(checkpoint)
                else:
                    self._write(name, content)
                self._renew_lease()
            yield record.id, name

    def upload_top(self) -> None:
        """The manifest, the study and its tables."""
        files = [path for path in self.folder.path.glob("[!.]*") if path.suffix != ".log"]
        with self._explained():
            for path in [self.folder.path / _MANIFEST, *filter(Path.is_file, files)]:
                self._write(self._name(path), path.read_bytes())

    def release(self) -> None:
        with suppress(OSError):
            self._delete(_LEASE)

    def _restore_run(self, name: str) -> None:
        path = self.folder.path / name
        local = RunRecord.model_validate_json(path.read_bytes()) if path.exists() else None
        if local and path.stat().st_size == self._sizes[name]:
            if local.stage == "final" and local.status == "done":
                self._restore_files(local, keeping=True)
            return
        content = self._read(name)
        try:
            record = RunRecord.model_validate_json(content)
        except ValueError:  # a damaged copy is replaced, once the folder has the run
            return
        if not local or local.updated < record.updated:
            self._restore_files(record, keeping=False)
            self._keep(f"state/runs/{record.id}.json", content)

    def _restore_files(self, record: RunRecord, keeping: bool) -> None:
        """The run's checkpoint and predictions; if `keeping`, only those that the folder lacks."""
        predictions = (
            f"state/predictions/{record.id}/{s}.parquet" for s in (*record.tested, "ood")
        )
        for name in (self._name(self.folder.checkpoint(record)), *predictions):
            if name in self._sizes and not (keeping and (self.folder.path / name).exists()):
                self._keep(name, self._read(name))

    def _renew_lease(self) -> None:
        if time.time() - self._renewed > _LEASE_SECONDS / 4:
            lease = {"driver": self._driver, "until": time.time() + _LEASE_SECONDS}
            self._write(_LEASE, json.dumps(lease).encode())
            self._renewed = time.time()

    def _list(self) -> None:
        found = self._fs.get_file_info(fs.FileSelector(self.root, True, recursive=True))
        self._sizes = {f.path[len(self.root) + 1 :]: f.size for f in found if f.is_file}

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder.path).as_posix()

    def _keep(self, name: str, content: bytes) -> None:
        (self.folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.folder.path / name, content)

    def _read(self, name: str) -> bytes:
        with self._fs.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            return file.readall()

    def _write(self, name: str, content: bytes) -> None:
        with self._fs.open_output_stream(f"{self.root}/{name}", compression=None) as file:
            file.write(content)
        self._sizes[name] = len(content)

    def _delete(self, name: str) -> None:
        if name in self._sizes:
            self._fs.delete_file(f"{self.root}/{name}")
            del self._sizes[name]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.filename:  # the fault of this machine's disk
                raise
            raise InputError(
                f"cannot use s3://{self.root}: {error}. Check the AWS credentials, and "
                "AWS_ENDPOINT_URL for a server other than Amazon's."
            ) from None


def _connect(bucket: str) -> fs.S3FileSystem:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint or None,
        region=(region or "us-east-1") if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=5,
        request_timeout=20,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
    )
