"""Python's garbage collector, in a process that a command has to itself."""

import atexit
import gc

_NEW_OBJECTS = 200_000  # between collections. Python's own 700 take a quarter of torch's import


def collect_seldom() -> None:
    """Imports and tables make many objects that stay in use, so looking for cycles finds little.

    Nor does Python look through them all again as it exits.
    """
    gc.set_threshold(_NEW_OBJECTS)
    atexit.register(gc.freeze)
