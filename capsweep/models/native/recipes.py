"""How the C files are compiled: here on first use, or beforehand for a wheel.

The wheel's backend imports this on its own, so it needs only the standard library.
"""

import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent
CARRIED = "carried"  # a wheel's folder of libraries, beside the sources
ZIG = (sys.executable, "-m", "ziglang", "cc")  # a compiler that pip installs
USUAL_POSE = 4
_POSES = range(1, 9)  # all that `model.pose_size` allows
_ONLY_DOUBLE = ("dirichlet.c",)
_FLAGS = ("-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")


class Recipe(NamedTuple):
    """One C file, for one type of number and one side of a pose."""

    file: str
    real: str
    pose: int

    @property
    def name(self) -> str:
        return f"{Path(self.file).stem}-{self.real}-{self.pose}.so"

    @property
    def flags(self) -> list[str]:
        return [*_FLAGS, f"-DREAL={self.real}", f"-DPOSE={self.pose}"]

    def arguments(self, library: Path) -> list[str]:
        """What follows a compiler's name and its choice of processor."""
        return [*self.flags, str(SOURCES / self.file), "-o", str(library), "-lm"]


class Target(NamedTuple):
    """A kind of computer that a wheel has libraries for."""

    system: str  # as `platform` names it
    machine: str
    vectors: str  # as torch names them; empty for those that every such processor has
    options: str  # Zig's

    @property
    def name(self) -> str:
        return f"{self.system} {self.machine} {self.vectors}".strip()

    def folder(self) -> str:
        """Named after all that the libraries are made from, so that stale ones are not found."""
        stem = self.name.lower().replace(" ", "-")
        return f"{stem}-{digest(self.options, _FLAGS)}"


# A processor gets the first that it can run. The options ask for no feature that torch does not
# check before it names the vectors, and for an older glibc and macOS than torch needs.
_AVX2 = "-mavx2 -mfma"
_AVX512 = f"{_AVX2} -mavx512f -mavx512vl -mavx512bw -mavx512dq"
TARGETS = (
    Target("Linux", "x86_64", "AVX512", f"-target x86_64-linux-gnu.2.17 {_AVX512}"),
    Target("Linux", "x86_64", "AVX2", f"-target x86_64-linux-gnu.2.17 {_AVX2}"),
    Target("Linux", "x86_64", "", "-target x86_64-linux-gnu.2.17"),
    Target("Linux", "aarch64", "", "-target aarch64-linux-gnu.2.17"),
    Target("Darwin", "arm64", "", "-target aarch64-macos.11.0"),
    Target("Darwin", "x86_64", "AVX2", f"-target x86_64-macos.11.0 {_AVX2}"),
)


def carried_recipes() -> list[Recipe]:
    """Models train in float32, so float64 is carried only for the usual pose."""
    recipes = []
    for source in sorted(SOURCES.glob("*.c")):
        recipes.append(Recipe(source.name, "double", USUAL_POSE))
        if source.name in _ONLY_DOUBLE:
            continue
        poses = _POSES if b"POSE" in source.read_bytes() else [USUAL_POSE]
        for pose in poses:
            recipes.append(Recipe(source.name, "float", pose))
    return recipes


def digest(*choices: object) -> str:
    """Of these and every C file. The files call for one another, so they go stale together."""
    paths = [*sorted(SOURCES.glob("*.c")), *sorted(SOURCES.glob("*.h"))]
    texts = [path.read_bytes() for path in paths]
    return hashlib.sha256(repr((choices, texts)).encode()).hexdigest()[:16]
