"""A user's model that harms its process, or leans on its folder. It notes each build in a file."""

import ctypes
import os
import sys
import threading
from pathlib import Path

import torch
from torch import nn

from capsweep import heartbeat
from capsweep.models import timm_library

WATCHDOG = """\
terminate called after throwing an instance of 'c10::DistBackendError'
  what():  Process group watchdog thread terminated with exception: NCCL error: remote process
Exception raised from checkForNCCLErrorsInternal at ProcessGroupNCCL.cpp:2368
"""


def is_last_worker():
    return int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1


def hang(in_c=True):
    """The limit is cut short only now, so that a slow machine never looks hung."""
    Path("hung").touch()
    heartbeat.allow(heartbeat.CHECK_SECONDS)
    if not in_c:
        threading.Event().wait()
    mutex = ctypes.create_string_buffer(256)
    for _ in range(2):  # with the GIL held, and deaf to signals
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)


class Healthy(nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1))


class Faulty(nn.Linear):
    poisoned = False
    evaluated = False

    def forward(self, images):
        fault = self.fault if is_last_worker() else ""
        is_later_epoch = self.training and self.evaluated
        self.evaluated = self.evaluated or not self.training
        if fault == "cuda" or Faulty.poisoned:
            Faulty.poisoned = True
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
        if fault == "exit":
            sys.exit(3)
        if fault == "wait":
            hang(in_c=False)
        if fault == "hang_once" and is_later_epoch and not Path("hung").exists():
            hang()
        if fault == "abort" and not Path("aborted").exists():
            Path("aborted").touch()
            os.write(2, WATCHDOG.encode())
            os.kill(os.getpid(), 9)  # as abort() would, but with no core file
        return super().forward(images.flatten(1))


def faulty(channels, size, classes, fault=""):
    if not timm_library._downloads.get():  # a copy to check; only runs are counted, and go wrong
        return Healthy(channels * size * size, classes)
    with Path("builds.txt").open("r+") as builds:  # in the folder where the command was given
        builds.seek(0, os.SEEK_END)
        print(fault or "healthy", os.getpid(), file=builds)
    if fault == "hang_at_start" and is_last_worker():
        hang()
    net = Faulty(channels * size * size, classes)
    net.fault = fault
    return net


def greedy(channels, size, classes):
    """It needs a whole GPU."""
    import ray

    is_worker = ray.is_initialized() and ray.get_runtime_context().get_actor_id()
    if is_worker and ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, classes))
