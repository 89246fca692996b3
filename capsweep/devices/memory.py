"""The most memory that an action takes."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path

import torch


def peak_bytes(
    action: Callable[[], object], device: torch.device, reserved: bool = False
) -> int | None:
    """Above what was held before. On a CPU it is resident memory, which only Linux tells.

    On a GPU it is that of live tensors or, if `reserved`, all that torch takes from the card.
    """
    gc.collect()
    if device.type == "cuda" and reserved:
        torch.cuda.init()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        action()
        return torch.cuda.max_memory_reserved(device)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        action()
        return torch.cuda.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident("VmRSS")
    except (OSError, AttributeError, TypeError):
        return None
    action()
    return _resident("VmHWM") - before


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
