"""Finding, downloading and verifying a data set's official files."""

import functools
import gzip
import hashlib
import os
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import pooch

from capsweep.data.catalog import DATA_SETS, proper_name
from capsweep.data.images import Images, ImageSet
from capsweep.errors import InputError
from capsweep.locks.files import file_lock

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
    """Where a set's files come from, and each file's checksum if one is published.

    With `of_content` the checksums are those after unpacking, because mirrors pack the same bytes
    differently.
    """

    name: str
    url: str
    sha256: Mapping[str, str | None]
    of_content: bool = False
    shares_names: bool = False  # with another set, so loose files in the root are not its own

    def path(self, root: Path, file: str, *others: str) -> Path:
        """The file, or one of the `others` that it unpacks to; downloaded if there is none."""
        return self.find(root, file, *others) or self._download(root, file)

    def find(self, root: Path, *files: str) -> Path | None:
        """The first of these files that is on disk, gzipped or not."""
        unzipped = [file.removesuffix(".gz") for file in files]
        dotted = [name.replace("-idx", ".idx") for name in unzipped]  # as some archivers unpack it
        for folder in self._folders(root):
            subfolders = [folder / name for name in unzipped]
            for place in (folder, *subfolders):
                for name in (*files, *unzipped, *dotted):
                    if (place / name).is_file():
                        return place / name
        return None

    def _folders(self, root: Path) -> Iterator[Path]:
        """Any folder of the set's name, however spelled, and the root; and torchvision's `raw`."""
        folders = []
        for path in sorted(root.glob("*/")):
            if proper_name(path.name) == self.name:
                folders.append(path)
        if proper_name(root.name) == self.name or not self.shares_names:
            folders.append(root)
        for folder in folders:
            yield folder
            yield folder / "raw"

    def is_official(self, file: str, path: Path) -> bool | None:
        """Whether `path` has the checksum of `file`; `None` if there is none for this form."""
        if self.of_content:
            return hashlib.sha256(unpacked(path)).hexdigest() == self.sha256[file]
        if self.sha256[file] is None or path.name != file:
            return None
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest() == self.sha256[file]

    def image_set(self, train: Images, test: Images, unofficial: Sequence[Path]) -> ImageSet:
        """The set, with a warning if any of its files were well-formed but `unofficial`."""
        classes = DATA_SETS[self.name].classes
        labels = {*train.labels.tolist(), *test.labels.tolist()}
        if not labels <= set(range(len(classes))):
            raise InputError(f"the files of {self.name} have labels outside its classes")
        warnings = []
        if unofficial:
            warnings.append(
                f"{unofficial[0].name} is not the official {self.name} file "
                "(delete it from data.root to have that one downloaded)"
            )
        return ImageSet(classes, train, test, warnings=warnings, unofficial=bool(unofficial))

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
        """pooch writes to a temporary file, and keeps it only if it passes every check."""
        if not _MAY_DOWNLOAD.get():
            raise InputError(f"{self.name} is not in {root}; capsweep data {self.name} fetches it")
        folder = root / self.name
        checksum = None if self.of_content else self.sha256[file]
        store = pooch.create(folder, self.url, registry={file: checksum})
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with file_lock(folder / f".{file}.lock"):  # so that parallel runs download it once
                store.fetch(file, downloader=functools.partial(self._fetch_and_check, file))
        except (OSError, ValueError, *_DAMAGE) as error:
            message = (
                f"cannot download {self.name} ({error}). Put these files in {folder}, or "
                "point CAPSWEEP_DATA or data.root at the folder that has them:"
            )
            for name in self.sha256:
                if not self.find(root, name):
                    message += f"\n  {self.url}{name}"
            raise InputError(message) from None
        return folder / file

    def _fetch_and_check(self, file: str, url: str, target: str, store: pooch.Pooch) -> None:
        """A downloader for pooch, with the checks that pooch's own checksum cannot make."""
        path = Path(target)
        _fetch(url, path, store)
        _check_start(path)
        if self.of_content and not self.is_official(file, path):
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


def _fetch(url: str, target: Path, store: pooch.Pooch) -> None:
    download = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(),
        chunk_size=2**16,
        timeout=_TIMEOUT_SECONDS,
        headers={"Accept-Encoding": "identity"},
    )
    target.unlink()  # only its owner could read pooch's empty file, and a data root may be shared
    with target.open("wb") as file:
        download(url, file, store)
        os.fsync(file.fileno())
