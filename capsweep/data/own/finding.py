"""Which picture a cell of a table names."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from capsweep.data.own.split_names import split_of
from capsweep.data.own.tree import Tree, plain

_MOST_ALIKE = 1000


class Finder:
    """A table may differ from the disk in case, leave out the suffix, or give a bare name or
    another machine's path."""

    def __init__(self, tree: Tree, pictures: Sequence[str]) -> None:
        self.tree, self.pictures = tree, pictures

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.pictures:
            found[base := name.rpartition("/")[2].casefold()].append(name)
            found[base.rpartition(".")[0]].append(name)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        """Those with a picture anywhere below."""
        direct = {tuple(name.split("/")[:-1]) for name in self.pictures}
        return {"/".join(parts[:end]) for parts in direct for end in range(len(parts) + 1)}

    def has_stem(self, name: str) -> bool:
        return name.rpartition("/")[2].rpartition(".")[0].casefold() in self._by_name

    def find(self, folder: str, given: str) -> list[str]:
        """Every file that fits. A table in a folder with no pictures may name any."""
        given = posixpath.normpath(plain(given))
        if (name := posixpath.normpath(posixpath.join(folder, given))) in self.tree.stamps:
            return [name]
        prefix = f"{folder}/" if folder and folder in self._folders else ""
        wanted = f"/{given.casefold()}"
        base, fits = posixpath.basename(wanted), []
        for name in self._by_name.get(base, [])[:_MOST_ALIKE]:
            own = f"/{name[len(prefix) :].casefold()}"
            own = own if own.endswith(f"/{base}") else own.rpartition(".")[0]
            if name.startswith(prefix) and (wanted.endswith(own) or own.endswith(wanted)):
                fits.append(name)
        return fits


def narrowed(fits: list[str], split: str | None, cells: Collection[str]) -> list[str]:
    """Of files with one name, those in the row's split, and in a folder that the row mentions."""
    if split:
        fits = [n for n in fits if split in map(split_of, n.split("/")[:-1])] or fits
    return [name for name in fits if not set(name.split("/")[:-1]).isdisjoint(cells)] or fits
