"""Room for the kernels' outputs."""

import ctypes
import mmap
from collections.abc import Sequence

from torch import Tensor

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
