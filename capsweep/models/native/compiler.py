"""Loading a C file's library: one that the wheel carries, or one compiled here and kept."""

import ctypes
import functools
import importlib.util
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

from capsweep.models.native import recipes
from capsweep.models.native.recipes import USUAL_POSE, Recipe, Target

_C_TYPES = {torch.float32: "float", torch.float64: "double"}
# The kernels run on torch's own threads, so they need no OpenMP from the compiler. Before torch
# 2.10 they do, and only on Linux is that safe: on macOS a second runtime aborts the process.
_PARALLEL_FOR = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
_OPENMP = _PARALLEL_FOR is None and platform.system() == "Linux"
_OPTIONS: tuple[tuple[str, ...], ...] = (("-march=native",), ())  # tried in this order
if _OPENMP:
    _OPTIONS = (("-march=native", "-fopenmp"), *_OPTIONS)


class Library(ctypes.CDLL):
    def __init__(self, path: Path, origin: str) -> None:
        super().__init__(str(path))
        self.origin = origin  # for the doctor


def is_plain_on_cpu(tensor: Tensor) -> bool:
    """Not under torch's compiler, its tracers or `torch.func`, which cannot see into a kernel."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(tensor) is not Tensor:
        return False
    return tensor.device.type == "cpu" and torch._C._functorch.maybe_current_level() is None


def library_for(tensor: Tensor, file: str, pose: int = USUAL_POSE) -> Library | None:
    """The file compiled for the tensor's type, or `None` where torch's operations must serve."""
    if not is_plain_on_cpu(tensor) or tensor.dtype not in _C_TYPES or not tensor.numel():
        return None
    if os.environ.get("CAPSWEEP_KERNEL", "").lower() in ("off", "0", "false", "no"):
        return None
    return _library(Recipe(file, _C_TYPES[tensor.dtype], pose), os.environ.get("CC", ""))


def call(
    like: Tensor, file: str, function: str, *fields: Tensor | float | None, pose: int = USUAL_POSE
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
    library = _library(Recipe(file, _C_TYPES[like.dtype], pose), os.environ.get("CC", ""))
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
def _library(recipe: Recipe, given: str) -> Library | None:
    try:
        library = _best(recipe, shlex.split(given))
    except _CannotCompile as problem:
        _warn_of_slowness(str(problem))
        return None
    if _PARALLEL_FOR is not None:
        parallel_for = ctypes.c_void_p.in_dll(library, "parallel_for")
        parallel_for.value = ctypes.cast(_PARALLEL_FOR, ctypes.c_void_p).value
    return library


class _CannotCompile(Exception):
    pass


def _best(recipe: Recipe, given: list[str]) -> Library:
    """On Linux the system's compiler goes first, for GCC's speed with AVX2 and for OpenMP.

    On macOS it would be no faster than the wheel, and `cc` may only offer to install one.
    """
    if given:
        return _compiled(recipe, given)
    carried = _carried(recipe)
    if carried is not None and platform.system() != "Linux":
        return carried
    compilers = []
    if _default_compiler():
        compilers.append(_default_compiler())
    if carried is None and importlib.util.find_spec("ziglang"):
        compilers.append(list(recipes.ZIG))
    problem = _CannotCompile("no C compiler was found")
    for compiler in compilers:
        try:
            return _compiled(recipe, compiler)
        except _CannotCompile as error:
            problem = error
    if carried is None:
        raise problem
    return carried


def _carried(recipe: Recipe) -> Library | None:
    for target in _targets():
        path = recipes.SOURCES / recipes.CARRIED / target.folder() / recipe.name
        with suppress(OSError):
            return Library(path, f"prebuilt for {target.name}")
    return None


def _targets() -> list[Target]:
    """Those that this computer can run, the fastest first."""
    widest = torch.backends.cpu.get_cpu_capability()
    usable = {"", widest}
    if widest == "AVX512":
        usable.add("AVX2")
    targets = []
    for target in recipes.TARGETS:
        is_alike = target.system == platform.system() and target.machine == platform.machine()
        if is_alike and target.vectors in usable:
            targets.append(target)
    return targets


def _compiled(recipe: Recipe, compiler: list[str]) -> Library:
    called = "Zig" if tuple(compiler) == recipes.ZIG else compiler[0]
    origin = f"compiled by {called}"
    key = recipes.digest(compiler, recipe.flags, _OPTIONS, _processor(), platform.libc_ver())
    name = f"{Path(recipe.file).stem}-{key}.so"
    kept = platformdirs.user_cache_path("capsweep") / "kernels" / name
    with suppress(OSError):
        return Library(kept, origin)
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, name)
        for options in _OPTIONS:
            try:
                command = [*compiler, *options, *recipe.arguments(built)]
                subprocess.run(command, capture_output=True, check=True)
                return Library(_keep(built, kept), origin)
            except (OSError, subprocess.CalledProcessError) as error:
                said = getattr(error, "stderr", b"").decode(errors="replace").strip()[:200]
                problem = f"{called} failed ({said or error})"
    raise _CannotCompile(problem)


def _default_compiler() -> list[str]:
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return [name]
    return []


def _warn_of_slowness(problem: str) -> None:
    warnings.warn(
        f"capsule layers run on slower torch operations, because {problem}. "
        "Install gcc, clang or pip's ziglang, or set CAPSWEEP_KERNEL=off to choose this.",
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
