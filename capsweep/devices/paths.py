"""The fast paths, as settings of `resources`. Needs no torch."""

from collections.abc import Collection

from capsweep.study.resources import FAST_PATHS, Resources


def with_paths(resources: Resources, paths: Collection[str]) -> Resources:
    """The resources with these fast paths on, and the others off."""
    return resources.model_copy(update={path: path in paths for path in FAST_PATHS})


def forced_paths(resources: Resources) -> list[str]:
    """The paths that the user turned on."""
    return [path for path in FAST_PATHS if getattr(resources, path)]


def auto_paths(resources: Resources) -> list[str]:
    """The paths that are left to `auto`."""
    return [path for path in FAST_PATHS if getattr(resources, path) is None]


def without_auto(resources: Resources) -> Resources:
    """The resources with only the paths that the user turned on."""
    return with_paths(resources, forced_paths(resources))
