"""What a process of Ray's needs before it builds a model or reads the cache."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from capsweep.executors.ray.session import REAL_HOME
from capsweep.user_code import Sources, look_in


@dataclass(frozen=True)
class Workplace:
    """The driver makes it, and every task or actor that does a study's work enters it."""

    module_roots: list[str]
    folder: str  # the driver's current one, where a model's relative paths start

    @classmethod
    def of_the_driver(cls, sources: Iterable[Sources]) -> Self:
        module_roots = sorted({str(own.root) for own in sources})
        return cls(module_roots, str(Path.cwd()))

    def enter(self) -> None:
        if home := os.environ.get(REAL_HOME):  # a local Ray has a home of its own
            os.environ["HOME"] = home
        with suppress(OSError):  # another node may have no such folder
            os.chdir(self.folder)
        look_in(self.module_roots)
