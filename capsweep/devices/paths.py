"""The fast paths, as settings of `resources`. Needs no torch."""

from collections.abc import Collection

from capsweep.study.schema import Resources

PATHS = ("cuda_graph", "triton", "tf32")


def with_paths(resources: Resources, paths: Collection[str]) -> Resources:
    """These on, and the others off."""
    return resources.model_copy(update={path: path in paths for path in PATHS})


def without_auto(resources: Resources) -> Resources:
    """Only the paths that the user turned on."""
    asked = [path for path in PATHS if getattr(resources, path)]
    return with_paths(resources, asked)
