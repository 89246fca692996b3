"""The files that `capsweep submit` takes along, wherever on this machine they lie."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from capsweep.executors.shipping.receiver import MENTIONED
from capsweep.executors.shipping.shipment import Shipment


class Parcel(Shipment):
    """A link counts as what it leads to. Code may mention only what lies in one of the `roots`.

    Without `whole_folders`, a folder that code mentions is listed in place of its files.
    """

    def __init__(self, roots: Sequence[Path], whole_folders: bool) -> None:
        super().__init__(Path.cwd())
        self.paths: set[Path] = set()
        self._roots = roots
        self._whole_folders = whole_folders

    def _add(self, path: Path, kind: str, wanted: Callable[[Path], bool], seen: set[Path]) -> None:
        path = Path(os.path.normpath(self.checkout / path))
        if kind == MENTIONED and not any(root in path.parents for root in self._roots):
            return
        if path.is_file():
            self._note(path, kind)
        elif path.is_dir() and not _leads_upwards(path):
            if kind == MENTIONED and not self._whole_folders:
                self._note(path, kind)
            else:
                self._add_folder(path, kind, wanted, seen)

    def _note(self, path: Path, kind: str) -> None:
        self.paths.add(path)


def _leads_upwards(folder: Path) -> bool:
    if not folder.is_symlink():
        return False
    target = folder.resolve()
    return any(parent.resolve().is_relative_to(target) for parent in folder.parents)
