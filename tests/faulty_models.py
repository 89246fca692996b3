"""A user's model that harms its process, or leans on its folder. It notes each build in a file."""

import multiprocessing
import os
import sys
import threading
from pathlib import Path

import torch
from torch import nn

WATCHDOG = """\
terminate called after throwing an instance of 'c10::DistBackendError'
  what():  Process group watchdog thread terminated with exception: NCCL error: remote process
Exception raised from checkForNCCLErrorsInternal at ProcessGroupNCCL.cpp:2368
"""


class Faulty(nn.Linear):
    poisoned = False

    def forward(self, images):
        is_last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
        fault = self.fault if is_last else ""
        if fault == "cuda" or Faulty.poisoned:
            Faulty.poisoned = True
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
        if fault == "exit":
            sys.exit(3)
        if fault == "hang":
            Path("hanging").touch()
            threading.Event().wait()
        if fault == "abort" and not Path("aborted").exists():
            Path("aborted").touch()
            os.write(2, WATCHDOG.encode())
            os.kill(os.getpid(), 9)  # as abort() would, but with no core file
        return super().forward(images.flatten(1))


def faulty(channels, size, classes, fault=""):
    if multiprocessing.current_process().name == "capsweep-check":
        raise RuntimeError("only its runs are counted, and go wrong")
    with Path("builds.txt").open("r+") as builds:  # in the folder where the command was given
        earlier_runs = len(builds.readlines()) // int(os.environ.get("WORLD_SIZE", 1))
        print(fault or "healthy", os.getpid(), file=builds)
    net = Faulty(channels * size * size, classes)
    net.fault = "hang" if (fault, earlier_runs) == ("second_hangs", 1) else fault
    return net
