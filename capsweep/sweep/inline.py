"""`--debug`: carrying out a plan in this process, without Ray."""

from collections.abc import Mapping

import torch

from capsweep.data.splits import Splits
from capsweep.sweep.machine import local_gpus, settle_gpus
from capsweep.sweep.plan import Plan
from capsweep.training.worker import Worker


def run_inline(plan: Plan, data: Mapping[str, Splits]) -> None:
    """One run at a time, with one worker."""
    resources = settle_gpus(plan.resources.model_copy(update={"workers": 1}), local_gpus())
    threads = torch.get_num_threads()
    try:
        while plan.has_work():
            task, job = plan.start(resources)
            worker = Worker(job, data[job.config.data.split_key])
            while plan.report(task, worker.step()):
                pass
    finally:
        torch.set_num_threads(threads)
