"""Copying the user's code into a study's folder, so that the folder works on another machine.

A copy keeps its files' places relative to each other. It is imported only where the original is
gone, so it hides no edit.
"""

import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from capsweep import reads, trust
from capsweep.files import rename_freely
from capsweep.messages import say_once
from capsweep.reads.copies import CODE, copy_holding, digest_of_copy
from capsweep.reads.secrets import may_be_secret
from capsweep.user_code import Sources, added_folders, is_installed

_LARGEST_MEGABYTES = 256
_EARLIER = "code.earlier"


class CodeCopy:
    """`read` has the digests of the files that the code has read, by the names that runs store.

    What a data set's code reads is data, and is not among them.
    """

    def __init__(self, study: Path, sources: Iterable[Sources], read: Mapping[str, str]) -> None:
        self._study = study.resolve()
        self._top = self._study / CODE
        used = [own for own in sources if not is_installed(own.root)]
        self._sources = [own for own in used if not self.holds(own.root)]

        files = self._files_of(used, read)
        self._in_use = {copy_holding(file) for file in files if self.holds(file)}
        self._files = [file for file in self._files_of(self._sources, read) if not self.holds(file)]
        numbered = (self._top / str(number) for number in itertools.count(1))
        self._copy = next(copy for copy in numbered if copy not in self._in_use)

        roots = sorted({own.root for own in self._sources})
        self._originals = list(dict.fromkeys([*roots, *_import_folders(self._files)]))
        places = [*self._originals, *(file.parent for file in self._files)]
        self._base = Path(os.path.commonpath(places or [self._study]))

    def holds(self, path: Path) -> bool:
        """Whether the path lies in a copy that the folder has already."""
        copy = copy_holding(path)
        return copy is not None and copy.parent == self._top

    def model_folders(self) -> list[str]:
        """The originals, and then the copies, which are relative to the study's folder."""
        copies = [self._place_of(folder) for folder in self._originals]
        for folder in map(Path, added_folders()):
            if copy_holding(folder) in self._in_use:
                copies.append(folder.resolve())
        relative = [copy.relative_to(self._study).as_posix() for copy in copies]
        return [*map(str, self._originals), *dict.fromkeys(relative)]

    def write(self, earlier_folders: Sequence[str]) -> None:
        """Replace the copies that are not in use. One from elsewhere may be the only one here."""
        if self._top.is_symlink():
            self._top.unlink()
        replaced = []
        for old in sorted(self._top.glob("*")):
            if old.is_symlink() or not old.is_dir():
                old.unlink()
            elif old not in self._in_use:
                replaced.append(rename_freely(old, self._top.with_name(_EARLIER)))
        for file in self._files:
            self._add(file)
        self._pass_on_trust()

        is_from_elsewhere = bool(earlier_folders) and not _has_an_original(earlier_folders)
        for old in replaced:
            if not is_from_elsewhere or digest_of_copy(old) == digest_of_copy(self._copy):
                shutil.rmtree(old)
            else:
                say_once(f"The code that came with the study is now in {old}")

    def add(self, read: Mapping[str, str]) -> None:
        """Take the files that runs have read since `write`."""
        files = self._files_of(self._sources, read)
        new = [file for file in files if file not in self._files and not self.holds(file)]
        for file in new:
            self._files.append(file)
            self._add(file)
        if new:
            self._pass_on_trust()

    def _files_of(self, sources: Sequence[Sources], read: Mapping[str, str]) -> list[Path]:
        """Of files far from the code, or named from the current folder, only those among it."""
        files: set[Path] = set()
        roots = {own.path: own.root for own in sources}
        for own in sources:
            files.update(filter(Path.is_file, own.files))
        for name in read:
            if reads.owner_of(name) not in roots:
                continue
            file = Path(reads.path_of(name, roots[reads.owner_of(name)]))
            is_beside_it = not reads.file_in(name).startswith(("/", "./"))
            is_among_it = any(map(file.is_relative_to, roots.values()))
            if file.is_file() and (is_beside_it or is_among_it or file.suffix == ".py"):
                files.add(file)
        return sorted(files)

    def _add(self, file: Path) -> None:
        reason = self._reason_to_leave_out(file)
        if reason:
            say_once(f"Warning: the study's folder gets no copy of {file}, which {reason}")
            return
        self._place_of(file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, self._place_of(file))

    def _reason_to_leave_out(self, file: Path) -> str | None:
        if not file.is_relative_to(self._base):
            return "lies apart from the code"
        is_hidden = any(part.startswith(".") for part in file.relative_to(self._base).parts)
        if (is_hidden and file.suffix != ".py") or may_be_secret(file):
            return "may hold a secret"
        if file.stat().st_size > _LARGEST_MEGABYTES * 2**20:
            return f"is over {_LARGEST_MEGABYTES} MB"
        return None

    def _pass_on_trust(self) -> None:
        for own in self._sources:
            trust.pass_on(own, self._place_of(own.root))

    def _place_of(self, original: Path) -> Path:
        return self._copy / original.relative_to(self._base)


def copied_modules(study: Path, model_folders: Sequence[str]) -> list[Path]:
    """The files and packages that can be imported from a study's copies, each name once."""
    by_name: dict[str, Path] = {}
    for folder in model_folders:
        copy = study / folder
        if Path(folder).is_absolute() or not copy.resolve().is_relative_to(study.resolve() / CODE):
            continue
        if any(path.is_symlink() for path in copy.rglob("*")):  # we make none; it may lead anywhere
            continue
        for path in sorted(copy.glob("[!.]*")):
            by_name.setdefault(path.name, path)
    by_name.pop("__pycache__", None)
    return list(by_name.values())


def _has_an_original(folders: Sequence[str]) -> bool:
    return any(folder.is_absolute() and folder.is_dir() for folder in map(Path, folders))


def _import_folders(files: Sequence[Path]) -> list[Path]:
    """Those on Python's path from which any of these files has been imported."""
    folders = []
    for entry in sys.path:
        folder = Path(os.path.normpath(Path(entry).absolute()))
        inside = [file.relative_to(folder) for file in files if file.is_relative_to(folder)]
        for file in inside:
            module = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
            if reads.module_file(module) == str(folder / file):
                folders.append(folder)
    return folders
