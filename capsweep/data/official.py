"""Finding, downloading and verifying a data set's official files."""

import gzip
import hashlib
import http.client
import urllib.request
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import rich.progress
from filelock import FileLock
from rich.console import Console

from capsweep.errors import InputError
from capsweep.files import write_atomically

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class OfficialFiles:
    """Files served gzipped under `url`.

    The sums are of the unpacked content, because mirrors pack the same bytes differently.
    """

    name: str
    url: str
    sha256: Mapping[str, str]

    def read(self, root: Path) -> list[bytes]:
        """The content of each file. Those not found under `root` are downloaded there."""
        contents = []
        for file in self.sha256:
            path = self._find(root, file) or self._download(root, file)
            try:
                contents.append(self._unpack(file, path.read_bytes()))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"cannot use {path}: {error}. Delete it to have it downloaded, "
                    f"or replace it with {self.url}{file}.gz"
                ) from None
        return contents

    def _find(self, root: Path, file: str) -> Path | None:
        """Looks in our layout, in torchvision's, and in the root itself."""
        folders = (root / self.name, root / self.name.upper() / "raw", root)
        names = (f"{file}.gz", file, file.replace("-idx", ".idx"))
        paths = (folder / name for folder in folders for name in names)
        return next((path for path in paths if path.is_file()), None)

    def _download(self, root: Path, file: str) -> Path:
        path = root / self.name / f"{file}.gz"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    packed = _fetch(self.url + path.name)
                    self._unpack(file, packed)
                    write_atomically(path, packed)
        except (OSError, ValueError, http.client.HTTPException) as error:
            missing = (name for name in self.sha256 if not self._find(root, name))
            raise InputError(
                f"cannot download {self.name} ({error}). Put these files in {path.parent}, or "
                "point CAPSWEEP_DATA or data.root at the folder that has them:"
                + "".join(f"\n  {self.url}{name}.gz" for name in missing)
            ) from None
        return path

    def _unpack(self, file: str, content: bytes) -> bytes:
        if content.lstrip().startswith(b"<"):
            raise ValueError("it is a web page, not the data")
        if content.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, not the data")
        try:
            content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise ValueError("it is cut off or damaged") from None
        if hashlib.sha256(content).hexdigest() != self.sha256[file]:
            raise ValueError(f"its checksum is not that of the official {self.name} file")
        return content


def _fetch(url: str) -> bytes:
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        rich.progress.wrap_file(
            response,
            total=int(response.headers.get("Content-Length", 0)),
            description=f"Downloading {url.rpartition('/')[2]}",
            console=Console(stderr=True),
        ) as tracked,
    ):
        return b"".join(iter(lambda: tracked.read(2**16), b""))
