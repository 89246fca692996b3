"""A user's model that says where it trains, and waits there while the test looks."""

import itertools
import json
import os
import time
from pathlib import Path

import own_models

from capsweep import heartbeat

_batches = itertools.count(1)  # of this process


class Watched(own_models.Linear):
    def forward(self, images):
        if self.training and self.is_a_run and "TEST_WATCHING" in os.environ:
            _tell_and_wait(Path(os.environ["TEST_WATCHING"]))
        return super().forward(images)


def _tell_and_wait(folder):
    """After ten batches it waits, for as long as this start of this job has a file `hold`."""
    import ray

    start = f"{os.environ['SLURM_JOB_ID']}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    batch = next(_batches)
    if batch == 1:
        place = {
            "start": start,
            "node": os.environ["SLURMD_NODENAME"],
            "address": ray.util.get_node_ip_address(),
            "gpus": os.environ.get("SLURM_GPUS_ON_NODE"),
            "workers": int(os.environ.get("WORLD_SIZE", 1)),
            "cpus": ray.cluster_resources()["CPU"],
            "head": ray.get_runtime_context().gcs_address,
        }
        with (folder / "places").open("a") as file:
            print(json.dumps(place), file=file)
    while batch > 10 and (folder / f"hold-{start}").exists():
        (folder / f"waiting-{start}-{os.environ['SLURMD_NODENAME']}").touch()
        heartbeat.beat()
        time.sleep(0.2)


def watched(channels, size, classes):
    model = Watched(channels * size * size, 16, classes, "", "", 0)
    model.is_a_run = not own_models.is_only_a_copy()
    return model
