"""Capsule-network searches, from one study file to a seed-averaged table."""

import sys
from types import ModuleType

from capsweep.api import load_model, load_table, run
from capsweep.errors import InputError
from capsweep.results import Results

__all__ = ["InputError", "Results", "load_model", "load_table", "run"]


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Importing the script `capsweep/run.py` must not hide the function `capsweep.run`."""
        if not (name == "run" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
