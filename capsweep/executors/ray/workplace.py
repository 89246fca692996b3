"""What a process of Ray's needs before it builds a model or reads the cache."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from capsweep.executors import submitted
from capsweep.executors.ray.session import REAL_HOME
from capsweep.executors.signals import let_sigterm_through
from capsweep.user_code import Sources, look_in


@dataclass(frozen=True)
class Workplace:
    """The driver's import paths and working directory, which each task or actor takes over."""

    module_roots: list[str]
    folder: str  # the driver's current one, where a model's relative paths start
    surroundings: submitted.Surroundings = field(default_factory=submitted.Surroundings)

    @classmethod
    def of_the_driver(cls, sources: Iterable[Sources]) -> Self:
        module_roots = sorted({str(own.root) for own in sources})
        return cls(module_roots, str(Path.cwd()), submitted.HERE)

    def enter(self) -> None:
        let_sigterm_through()
        home = os.environ.get(REAL_HOME)  # a local Ray has a home of its own
        if home:
            os.environ["HOME"] = home
        with suppress(OSError):  # another node may have no such folder
            os.chdir(self.folder)
        self.surroundings.enter()
        look_in(self.module_roots)
