"""Users' cluster files name this path."""

from capsweep.sweep.ray.launcher import Machines

__all__ = ["Machines"]
