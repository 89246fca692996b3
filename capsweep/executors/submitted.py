"""What sets the process of a submitted study apart. Its entry fills this in, for workers too."""

import os
import sys
from dataclasses import dataclass, field


@dataclass
class Surroundings:
    first: list[str] = field(default_factory=list)  # the frozen modules, which hide the user's own
    variables: dict[str, str | None] = field(default_factory=dict)  # `None` unsets one
    in_the_background: bool = False  # its Ray is this machine's background Ray

    def enter(self) -> None:
        others = [folder for folder in sys.path if folder not in self.first]
        sys.path[:] = self.first + others
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


HERE = Surroundings()
