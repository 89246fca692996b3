"""The files of a folder or a zip archive, under one kind of name. Nothing is ever extracted."""

import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from capsweep.errors import InputError

MOST_FILES = 5_000_000
LARGEST_FILE = 2**28
LARGEST_ARCHIVE = 2**38  # unpacked
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "__pycache__", "@eaDir")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _CLUTTER


def plain(name: str) -> str:
    """A file's name as Linux would spell it. macOS splits off accents, and Windows has \\."""
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


class Tree:
    """A folder or a zip. `stamps` has each visible file's name, and what changes when it does."""

    def __init__(self, path: Path, archive: zipfile.ZipFile | None) -> None:
        self.path = path
        self._archive = archive
        self.stamps: dict[str, tuple[int, int, int]] = {}  # the size comes first
        self._stored: dict[str, str | zipfile.ZipInfo] = {}  # where that is not the name itself
        if archive is None:
            self._walk(str(path), "", ())
        else:
            self._list(archive)

    def where(self, name: str) -> str:
        return f"{self.path}/{name}"

    def read(self, name: str) -> bytes:
        """Raises `ValueError` with the cause."""
        if self.stamps[name][0] > LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {LARGEST_FILE >> 20} MB")
        stored = self._stored.get(name, name)
        try:
            if self._archive is not None:
                return self._archive.read(stored)
            with open(f"{self.path}/{stored}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.readall()  # a Path for each file would take a tenth of the load
        except OSError as error:
            raise ValueError(error.strerror or str(error)) from None
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise ValueError(f"the archive is damaged or unusual ({error})") from None

    def _walk(self, folder: str, prefix: str, above: tuple[str, ...]) -> None:
        real = os.path.realpath(folder)
        if real in above:  # a link back up
            return
        with _scanning(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                name = prefix + entry.name
                if entry.is_dir():
                    self._walk(f"{folder}/{entry.name}", f"{name}/", (*above, real))
                elif entry.is_file():
                    found = entry.stat()
                    self._add(name, name, (found.st_size, found.st_mtime_ns, found.st_ctime_ns))
                elif entry.is_symlink():
                    self._add(name, name, (0, 0, 0))  # reading it will say that it leads nowhere

    def _list(self, archive: zipfile.ZipFile) -> None:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if sum(member.file_size for member in members) > LARGEST_ARCHIVE:
            raise InputError(
                f"{self.path} unpacks to more than {LARGEST_ARCHIVE >> 30} GB, the limit"
            )
        for member in members:
            name = member.filename
            if member.flag_bits & 0x1:
                raise InputError(f"{self.path} has a password; unpack it, and use the folder")
            if not member.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            parts = [part for part in plain(name).split("/") if part not in ("", ".")]
            if ".." in parts:
                raise InputError(f"{self.path} holds {name}, which points outside the archive")
            if not any(map(is_hidden, parts)) and not name.endswith("\\"):
                self._add("/".join(parts), member, (member.file_size, member.CRC, 0))

    def _add(self, name: str, stored: str | zipfile.ZipInfo, stamp: tuple[int, int, int]) -> None:
        if not name.isascii():
            name = plain(name.encode(errors="surrogateescape").decode(errors="backslashreplace"))
        if name in self.stamps:
            raise InputError(f"{self.path} has two files named {name}")
        if len(self.stamps) >= MOST_FILES:
            raise InputError(f"{self.path} has more than {MOST_FILES:,} files, the limit")
        self.stamps[name] = stamp
        if stored != name:
            self._stored[name] = stored


@contextmanager
def _scanning(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """`os.scandir`, through a descriptor if possible, so that `stat` need not walk each path."""
    if os.scandir not in os.supports_fd:
        with os.scandir(folder) as entries:
            yield entries
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    try:
        archive = None if path.is_dir() else zipfile.ZipFile(path)
        tree = Tree(path, archive)
    except zipfile.BadZipFile:
        raise InputError(
            f"{path} is not a folder, a zip archive or an .npz file; or it is cut off"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    with archive or nullcontext():
        yield tree
