"""Whether torch in this process can train on a GPU. Nothing here takes any of a GPU's memory."""

import ctypes
import os
import platform
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from capsweep.formatting import first_line

_CHOOSE_A_BUILD = "docs/gpus.md says how"


def gpu_problem() -> str | None:
    """Why torch cannot train on the GPUs that this process sees, with the fix; else `None`."""
    build = f"torch {torch.__version__}"
    if platform.system() == "Darwin":
        return "capsweep cannot use a Mac's GPU; to train on GPUs, use Linux and NVIDIA cards"
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} is a CPU build; install a CUDA build ({_CHOOSE_A_BUILD})"
    with warnings.catch_warnings(action="ignore"):  # torch's own words for what is said below
        if not torch.cuda.is_available():
            return _why_there_is_none(build)
        try:
            cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
        except Exception as error:  # not every error of CUDA's start is a RuntimeError
            return f"CUDA does not start ({first_line(error, 200)}); check the GPU with nvidia-smi"
    if not torch.version.cuda:  # ROCm
        return None
    for card in cards:
        if not has_kernels(torch.cuda.get_arch_list(), card.major, card.minor):
            return (
                f"{build} has no kernels for the {card.name} (compute capability "
                f"{card.major}.{card.minor}); install a build for a CUDA version that has "
                f"({_CHOOSE_A_BUILD}), or hide that card with CUDA_VISIBLE_DEVICES"
            )
    return None


def has_kernels(architectures: Sequence[str], major: int, minor: int) -> bool:
    """Machine code (`sm_86`) runs on later cards of its generation, and PTX on all later cards."""
    for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(architectures)):
        built = divmod(int(number), 10)
        if built <= (major, minor) and (kind == "compute" or built[0] == major):
            return True
    return not architectures


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has quick convolutions in that type."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported():
        return False  # oneDNN claims it there, and emulates it
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def slow_bfloat16(device: torch.device) -> str | None:
    """What to tell a user who asks for mixed precision on a device that lacks it."""
    if has_bfloat16(device):
        return None
    return (
        f"this {device_name(device)} has no bfloat16 of its own; "
        "it trains faster with train.precision=float32"
    )


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA version that NVIDIA's driver runs; `None` without a driver."""
    version = ctypes.c_int()
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    if library.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
        return None
    return version.value // 1000, version.value % 1000 // 10


def driver() -> str | None:
    """The NVIDIA driver's version, such as `580.95.05 (CUDA 13.0)`."""
    cuda = driver_cuda()
    if cuda is None:
        return None
    try:
        release = re.findall(r"\d+(?:\.\d+)+", Path("/proc/driver/nvidia/version").read_text())
    except OSError:
        release = []
    return " ".join([*release[:1], f"(CUDA {cuda[0]}.{cuda[1]})"])


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _why_there_is_none(build: str) -> str:
    if torch.version.cuda:
        newest = driver_cuda()
        if newest is None:
            return "no NVIDIA driver was found; install one, or start the container with --gpus all"
        if newest[0] < int(torch.version.cuda.split(".")[0]):
            return (
                f"the NVIDIA driver runs CUDA {newest[0]}.{newest[1]} at most, and {build} needs "
                f"CUDA {torch.version.cuda}; update the driver, or install a build for CUDA "
                f"{newest[0]} ({_CHOOSE_A_BUILD})"
            )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return f"{build} finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}; change or unset it"
    return f"{build} finds no GPU; check the driver with nvidia-smi"
