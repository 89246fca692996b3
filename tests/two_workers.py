"""Running a function in two processes that form a gloo group."""

import os

import torch
import torch.distributed as dist

from capsweep.data_parallel import WorkerGroup


def run(function, folder):
    """Each calls `function(group, folder)`, which must be importable."""
    torch.multiprocessing.spawn(_worker, (function, folder), nprocs=2)


def _worker(rank, function, folder):
    dist.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    function(WorkerGroup(torch.device("cpu"), rank, 2), folder)
    dist.destroy_process_group()
    # A gloo thread that frees its last tensor while Python is finalising aborts the process, and
    # the threads outlive the call above if anything still refers to the group.
    os._exit(0)
