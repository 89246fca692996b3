"""Users' cluster files name this path."""

from capsweep.sweep.ray.launcher_aws import Aws

__all__ = ["Aws"]
