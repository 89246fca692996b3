"""Compiling a C file for this processor on first use, and keeping the result."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import struct
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
import torch
from torch import Tensor

_C_TYPES = {torch.float32: "float", torch.float64: "double"}
_FLAGS = ("-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")
# The kernels run on torch's own threads, so they need no OpenMP from the compiler. Before torch
# 2.10 they do, and only on Linux is that safe: on macOS a second runtime aborts the process.
_PARALLEL_FOR = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
_OPENMP = _PARALLEL_FOR is None and platform.system() == "Linux"
_OPTIONS: tuple[tuple[str, ...], ...] = (("-march=native",), ())  # tried in this order
if _OPENMP:
    _OPTIONS = (("-march=native", "-fopenmp"), *_OPTIONS)


def is_plain_on_cpu(tensor: Tensor) -> bool:
    """Not under torch's compiler, its tracers or `torch.func`, which cannot see into a kernel."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(tensor) is not Tensor:
        return False
    return tensor.device.type == "cpu" and torch._C._functorch.maybe_current_level() is None


def library_for(tensor: Tensor, file: str, pose: int = 4) -> ctypes.CDLL | None:
    """The file compiled for the tensor's type, or `None` where torch's operations must serve."""
    if not is_plain_on_cpu(tensor) or tensor.dtype not in _C_TYPES or not tensor.numel():
        return None
    if os.environ.get("CAPSWEEP_KERNEL", "").lower() in ("off", "0", "false", "no"):
        return None
    return _library(file, _C_TYPES[tensor.dtype], pose, os.environ.get("CC", ""))


def call(
    like: Tensor, file: str, function: str, *fields: Tensor | float | None, pose: int = 4
) -> None:
    """Call a kernel with its `Job`, whose fields are int64, double, or contiguous tensors."""
    layout = ""
    values = []
    for field in fields:
        layout += "d" if isinstance(field, float) else "q"
        if isinstance(field, Tensor):
            values.append(field.data_ptr())
        else:
            values.append(field or 0)  # type: ignore[arg-type]
    library = _library(file, _C_TYPES[like.dtype], pose, os.environ.get("CC", ""))
    if getattr(library, function)(struct.pack(layout, *values)):
        raise MemoryError("the capsule kernel could not allocate memory")


def on_each_thread(task: Callable[[int], object]) -> None:
    """Call `task` with each number below torch's count of threads, on those threads if it can."""
    count = torch.get_num_threads()
    errors = []

    @ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
    def shares(first: int, end: int, _: object) -> None:
        try:
            for share in range(first, end):
                task(share)
        except BaseException as error:  # ctypes would print it and go on
            errors.append(error)

    if _PARALLEL_FOR is None:
        shares(0, count, None)
    else:
        _PARALLEL_FOR(*map(ctypes.c_int64, (0, count, 1)), shares, None)
    if errors:
        raise errors[0]


@functools.cache
def _library(file: str, real: str, pose: int, given: str) -> ctypes.CDLL | None:
    library = _compiled(file, real, pose, given)
    if library is not None and _PARALLEL_FOR is not None:
        parallel_for = ctypes.c_void_p.in_dll(library, "parallel_for")
        parallel_for.value = ctypes.cast(_PARALLEL_FOR, ctypes.c_void_p).value
    return library


def _compiled(file: str, real: str, pose: int, given: str) -> ctypes.CDLL | None:
    source = Path(__file__).with_name(file)
    compiler = shlex.split(given) or _default_compiler()
    command = [*compiler, *_FLAGS, f"-DREAL={real}", f"-DPOSE={pose}"]
    texts = [path.read_bytes() for path in (source, *sorted(source.parent.glob("*.h")))]
    recipe = repr((command, _OPTIONS, _processor(), platform.libc_ver(), texts)).encode()
    name = f"{source.stem}-{hashlib.sha256(recipe).hexdigest()[:16]}.so"
    kept = platformdirs.user_cache_path("capsweep") / "kernels" / name
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    if not compiler:
        _warn_of_slowness("no C compiler was found")
        return None
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, name)
        for options in _OPTIONS:
            try:
                arguments = [*command, *options, str(source), "-o", str(built), "-lm"]
                subprocess.run(arguments, capture_output=True, check=True)
                return ctypes.CDLL(str(_keep(built, kept)))
            except (OSError, subprocess.CalledProcessError) as error:
                said = getattr(error, "stderr", b"").decode(errors="replace").strip()[:200]
                problem = f"{compiler[0]} failed ({said or error})"
    _warn_of_slowness(problem)
    return None


def _default_compiler() -> list[str]:
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return [name]
    return []


def _warn_of_slowness(problem: str) -> None:
    warnings.warn(
        f"capsule layers run on slower torch operations, because {problem}. "
        "Install gcc or clang, or set CAPSWEEP_KERNEL=off to choose this.",
        stacklevel=1,
    )


def _keep(built: Path, kept: Path) -> Path:
    """Copy a library into the cache, if that can be written. Many workers may do so at once."""
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as beside:
            with Path(shutil.copy(built, beside)).open("rb") as copy:
                os.fsync(copy.fileno())
            return Path(copy.name).replace(kept)
    except OSError:
        return built


def _processor() -> list[str]:
    """The processor's features, for the cache's key: unlike nodes may share a home folder."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return [platform.machine(), platform.processor(), platform.node()]
    return sorted({line for line in lines if line.startswith(("flags", "Features"))})
