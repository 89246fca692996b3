"""Compiling a C file for this processor on first use, and keeping the result."""

import ctypes
import functools
import hashlib
import mmap
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

_C_TYPES = {torch.float32: "float", torch.float64: "double"}
_FLAGS = ("-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")
# In order of preference. On macOS a second OpenMP runtime beside torch's would abort the process.
_OPTIONS = (
    *([("-march=native", "-fopenmp")] if platform.system() == "Linux" else []),
    ("-march=native", "-fopenmp-simd"),
    (),
)


def library_for(tensor: Tensor, file: str, pose: int = 4) -> ctypes.CDLL | None:
    """The file compiled for the tensor's type, or `None` where torch's operations must serve.

    That includes torch's compiler and tracers, which cannot see into a kernel.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(tensor) is not Tensor:
        return None
    if tensor.device.type != "cpu" or tensor.dtype not in _C_TYPES or not tensor.numel():
        return None
    if os.environ.get("CAPSWEEP_KERNEL", "").lower() in ("off", "0", "false", "no"):
        return None
    if torch._C._functorch.maybe_current_level() is not None:  # under torch.func
        return None
    return _library(file, _C_TYPES[tensor.dtype], pose, os.environ.get("CC", ""))


@functools.cache
def _library(file: str, real: str, pose: int, given: str) -> ctypes.CDLL | None:
    source = Path(__file__).with_name(file)
    compiler = shlex.split(given) or [n for n in ("cc", "gcc", "clang") if shutil.which(n)][:1]
    command = [*compiler, *_FLAGS, f"-DREAL={real}", f"-DPOSE={pose}"]
    recipe = repr((command, _processor(), platform.libc_ver())).encode() + source.read_bytes()
    name = f"{source.stem}-{hashlib.sha256(recipe).hexdigest()[:16]}.so"
    kept = platformdirs.user_cache_path("capsweep") / "kernels" / name
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    problem = "no C compiler was found"
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, name)
        for options in _OPTIONS if compiler else ():
            try:
                arguments = [*command, *options, str(source), "-o", str(built), "-lm"]
                subprocess.run(arguments, capture_output=True, check=True)
                return ctypes.CDLL(str(_keep(built, kept)))
            except (OSError, subprocess.CalledProcessError) as error:
                said = getattr(error, "stderr", b"").decode(errors="replace").strip()[:200]
                problem = f"{compiler[0]} failed ({said or error})"
    warnings.warn(
        f"capsule layers run on slower torch operations, because {problem}. "
        "Install gcc or clang, or set CAPSWEEP_KERNEL=off to choose this.",
        stacklevel=1,
    )
    return None


def _keep(built: Path, kept: Path) -> Path:
    """Many workers may do this at once. A cache that cannot be written is no obstacle."""
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as beside:
            with Path(shutil.copy(built, beside)).open("rb") as copy:
                os.fsync(copy.fileno())
            return Path(copy.name).replace(kept)
    except OSError:
        return built


def _processor() -> list[str]:
    """Nodes with different processors may share a home folder."""
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return sorted({line for line in lines if line.startswith(("flags", "Features"))})
    return [platform.machine(), platform.processor(), platform.node()]


_LARGE = 2**25  # bytes, above which the C library asks the system for fresh pages every time
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None)
_LIBC = ctypes.CDLL(None) if _HUGE_PAGES else None


def output(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Fresh pages of 4 kB cost more than the sums that fill them, so this asks for huge ones."""
    tensor = like.new_empty(shape)
    if _LIBC is not None and tensor.nbytes >= _LARGE:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, length = tensor.data_ptr() + skipped, tensor.nbytes - skipped - mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _HUGE_PAGES)
    return tensor
