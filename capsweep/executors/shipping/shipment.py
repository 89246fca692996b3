"""A set of files of the checkout, each with the reason why it travels."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from capsweep.data.own.decoding import is_picture
from capsweep.data.own.file_tree import is_hidden
from capsweep.executors.shipping.receiver import CODE, MENTIONED, NAMED

_RANKS = (MENTIONED, NAMED, CODE)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|^PuTTY-User-Key-File")
_LONGEST_KEY = 2**14


class Shipment:
    """What lies outside the checkout is taken to be the head's own, and is left out."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout.resolve()
        self.kinds: dict[str, str] = {}  # by path within the checkout

    def add(self, path: Path, kind: str, wanted: Callable[[Path], bool] = lambda _: True) -> None:
        """A file, or the `wanted` files of a folder, but for hidden ones and private keys."""
        self._add(path, kind, wanted, set())

    def is_the_top(self, folder: Path) -> bool:
        return folder.resolve() == self.checkout

    def _add(self, path: Path, kind: str, wanted: Callable[[Path], bool], seen: set[Path]) -> None:
        path = Path(os.path.normpath(self.checkout / path))
        if not path.is_relative_to(self.checkout):
            return
        for step in (*reversed(path.parents), path):
            if step.is_relative_to(self.checkout) and step.is_symlink():
                self._note(step, kind)
                break
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.checkout):
            return
        if real.is_file():
            self._note(real, kind)
        elif real.is_dir():
            self._add_folder(real, kind, wanted, seen)

    def _add_folder(
        self, folder: Path, kind: str, wanted: Callable[[Path], bool], seen: set[Path]
    ) -> None:
        if folder in seen or (folder / "pyvenv.cfg").exists():
            return
        seen.add(folder)
        for path in folder.iterdir():
            if is_hidden(path.name):
                continue
            if not path.is_dir() and (not wanted(path) or is_a_private_key(path)):
                continue
            if path.is_symlink() and self.is_the_top(path):
                continue
            if path.is_symlink() or path.is_dir():
                self._add(path, kind, wanted, seen)
            elif path.is_file():
                self._note(path, kind)

    def _note(self, path: Path, kind: str) -> None:
        name = path.relative_to(self.checkout).as_posix()
        self.kinds[name] = max(kind, self.kinds.get(name, kind), key=_RANKS.index)


def is_a_private_key(file: Path) -> bool:
    if is_picture(file.name) or file.suffix == ".py" or not file.is_file():
        return False
    with file.open("rb") as content:
        return _PRIVATE_KEY.search(content.read(_LONGEST_KEY)) is not None
