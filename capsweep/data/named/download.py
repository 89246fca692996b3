"""Finding, downloading and verifying a data set's official files."""

import gzip
import hashlib
import http.client
import os
import shutil
import struct
import tarfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import rich.progress
from filelock import FileLock
from rich.console import Console

from capsweep.data.catalog import DATA_SETS, proper_name
from capsweep.data.images import Images, ImageSet
from capsweep.errors import InputError

_MAY_DOWNLOAD = ContextVar("may_download", default=True)
_TIMEOUT_SECONDS = 30
_DAMAGE = (
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
    tarfile.TarError,
    zipfile.BadZipFile,
    struct.error,
)


@dataclass(frozen=True)
class OfficialFiles:
    """`sha256` has each file's sum, if one is published. With `of_content` it is the sum after
    unpacking, because mirrors pack the same bytes differently."""

    name: str
    url: str
    sha256: Mapping[str, str | None]
    of_content: bool = False
    shares_names: bool = False  # with another set, so loose files in the root are not its own

    def path(self, root: Path, file: str, *others: str) -> Path:
        """The file, or one of the `others` that it unpacks to; downloaded if there is none."""
        return self.find(root, file, *others) or self._download(root, file)

    def find(self, root: Path, *files: str) -> Path | None:
        """Looks in a folder of the set's name, however spelled, in its `raw`, and in the root."""
        own = [p for p in sorted(root.glob("*/")) if proper_name(p.name) == self.name]
        own += [root] if proper_name(root.name) == self.name or not self.shares_names else []
        plain = [file.removesuffix(".gz") for file in files]
        names = [*files, *plain, *(name.replace("-idx", ".idx") for name in plain)]
        for folder in (place for top in own for place in (top, top / "raw")):
            for place in (folder, *(folder / name for name in plain)):
                if found := next((p for name in names if (p := place / name).is_file()), None):
                    return found
        return None

    def is_official(self, file: str, path: Path) -> bool | None:
        """`None` where there is no sum for the file in this form."""
        if self.of_content:
            return hashlib.sha256(unpacked(path)).hexdigest() == self.sha256[file]
        if self.sha256[file] is None or path.name.removesuffix(".partial") != file:
            return None
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest() == self.sha256[file]

    def source(self, train: Images, test: Images, doubtful: Sequence[Path]) -> ImageSet:
        """The set, read from files of which the `doubtful` are well-formed but not official."""
        classes = DATA_SETS[self.name].classes
        if not all(
            0 <= label < len(classes) for label in {*train.labels.tolist(), *test.labels.tolist()}
        ):
            raise InputError(f"the files of {self.name} have labels outside its classes")
        warnings = [
            f"{path.name} is not the official {self.name} file "
            "(delete it from data.root to have that one downloaded)"
            for path in doubtful[:1]
        ]
        return ImageSet(classes, train, test, None, warnings, bool(doubtful))

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Names the file, and the fix, in whatever goes wrong while it is parsed."""
        try:
            _check_start(path)
            yield
        except (OSError, ValueError, *_DAMAGE) as error:
            cause = "it is cut off or damaged" if isinstance(error, _DAMAGE) else error
            raise InputError(
                f"cannot use {path}: {cause}. Delete it to have it downloaded, "
                f"or replace it from {self.url}"
            ) from None

    def _download(self, root: Path, file: str) -> Path:
        if not _MAY_DOWNLOAD.get():
            raise InputError(f"{self.name} is not in {root}; capsweep data {self.name} fetches it")
        path = root / self.name / file
        partial = path.with_name(f"{file}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(f".{file}.lock")), ExitStack() as stack:
                stack.callback(partial.unlink, missing_ok=True)
                if not path.exists():
                    _fetch(self.url + file, partial)
                    self._verify(file, partial)
                    partial.replace(path)
        except (OSError, ValueError, http.client.HTTPException, *_DAMAGE) as error:
            missing = (name for name in self.sha256 if not self.find(root, name))
            raise InputError(
                f"cannot download {self.name} ({error}). Put these files in {path.parent}, or "
                "point CAPSWEEP_DATA or data.root at the folder that has them:"
                + "".join(f"\n  {self.url}{name}" for name in missing)
            ) from None
        return path

    def _verify(self, file: str, path: Path) -> None:
        _check_start(path)
        if self.is_official(file, path) is False:
            raise ValueError(f"its checksum is not that of the official {file}")
        if file.endswith(".zip"):
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise ValueError("it is damaged")


@contextmanager
def no_downloads() -> Iterator[None]:
    """In this block, a set that is not at hand is an error."""
    earlier = _MAY_DOWNLOAD.set(False)
    try:
        yield
    finally:
        _MAY_DOWNLOAD.reset(earlier)


def unpacked(path: Path) -> bytes:
    content = path.read_bytes()
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def _check_start(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(100)
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise ValueError("it is a web page, not the data")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, not the data")


def _fetch(url: str, target: Path) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        size = int(response.headers.get("Content-Length", 0))
        description = f"Downloading {url.rpartition('/')[2]}"
        shown = rich.progress.wrap_file(
            response, size, description=description, console=Console(stderr=True)
        )
        with shown as tracked, target.open("wb") as file:
            shutil.copyfileobj(tracked, file)
            file.flush()
            os.fsync(file.fileno())
    if target.stat().st_size < size:
        raise ValueError("the download was cut off")
