"""Keeping a CPU step from waiting for fresh pages, which cost more than the sums that fill them."""

import ctypes
import functools
import mmap
import platform
from collections.abc import Sequence

from torch import Tensor

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # of mallopt
_LARGEST_REUSED = 2**25  # bytes; glibc allows no more


@functools.cache
def keep_freed_memory() -> None:
    """By default glibc returns a step's tensors to the system. It now keeps up to 1 GiB of them."""
    if _LIBC is not None:
        _LIBC.mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2**30)
        _LIBC.mallopt(_TOP_PAD, 2**26)  # a thread's own heaps, which have this size, then stay too


def output(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor. One too large to be reused asks for huge pages."""
    tensor = like.new_empty(shape)
    if _LIBC is not None and tensor.nbytes >= _LARGEST_REUSED:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start = tensor.data_ptr() + skipped
        length = tensor.nbytes - skipped - mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor
