"""The build backend: Hatchling's, with a hook that compiles the C files into a wheel.

The wheel's tag stays `py3-none-any`: it works anywhere, and a library is loaded only where it fits.
This file is inside the package because a cluster's nodes get little else to install from.
"""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import hatchling.build
from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from recipes import CARRIED, SOURCES, TARGETS, ZIG, carried_recipes

# No symbols, and not Zig's own runtime library, which is slow to build and never called.
_LEAN = ("-s", "-rtlib=none")


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    """A checkout compiles on first use, so its install does not wait for Zig."""
    required = hatchling.build.get_requires_for_build_editable(config_settings)
    return [one for one in required if not one.startswith("ziglang")]


class CarryKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        carried = Path(self.scratch.name, CARRIED)
        _compile_all(carried, cache=Path(self.scratch.name, "zig"))
        inside = SOURCES.resolve().relative_to(Path(self.root).resolve()) / CARRIED
        build_data["force_include"][str(carried)] = inside.as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


def _compile_all(carried: Path, cache: Path) -> None:
    commands = []
    for target in TARGETS:
        folder = carried / target.folder()
        folder.mkdir(parents=True)
        for recipe in carried_recipes():
            arguments = recipe.arguments(folder / recipe.name)
            commands.append([*ZIG, *target.options.split(), *_LEAN, *arguments])
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(lambda command: _compile(command, cache), commands))


def _compile(command: list[str], cache: Path) -> None:
    variables = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(cache), "ZIG_LOCAL_CACHE_DIR": str(cache)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(
            f"{' '.join(command)} failed:\n{done.stderr}\n"
            "Set HATCH_BUILD_NO_HOOKS=1 for a wheel that compiles its kernel on first use."
        )
