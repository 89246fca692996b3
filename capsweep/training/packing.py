"""How many steps a second some runs manage side by side, each in a process as in a sweep."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict

import torch

from capsweep.models.sources import look_in
from capsweep.study.schema import Config, Resources
from capsweep.training.timing import Extent, stand_in, stepper

_WORTH_IT = 1.1  # more runs at once also slow each down, and leave a search less to learn from


def throughputs(
    config: Config,
    extent: Extent,
    resources: Resources,
    device: str,
    crowds: Sequence[tuple[int, int]],
    seconds: float = 3,
) -> dict[tuple[int, int], float]:
    """Steps a second in all, for each (runs, threads a run). Too large a crowd is left out."""
    order = {"config": config.model_dump(mode="json"), "extent": asdict(extent), "device": device}
    order |= {"resources": resources.model_dump(mode="json"), "path": sys.path}
    command = [sys.executable, "-m", __name__, json.dumps(order)]
    found: dict[tuple[int, int], float] = {}
    with ExitStack() as stack:
        members: list[subprocess.Popen[str]] = []
        for runs, threads in sorted(crowds):
            joining = [
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                for _ in range(runs - len(members))
            ]
            members += map(stack.enter_context, joining)
            if None in _answers(joining):
                break
            for member in members[:runs]:
                print(threads, seconds, file=member.stdin, flush=True)
            if None in (rates := _answers(members[:runs])):
                break
            found[runs, threads] = sum(filter(None, rates))
    return found


def best_crowd(rates: Mapping[int, float]) -> int:
    """The fewest runs that come close to the best throughput."""
    return min((n for n in rates if rates[n] * _WORTH_IT >= max(rates.values())), default=1)


def runs_to_pack(config: Config, extent: Extent, resources: Resources, most: int) -> int:
    """On the GPU that this process has."""
    crowds = [(runs, resources.cpus_per_worker) for runs in (1, 2, 4, 8, 16) if runs <= most]
    rates = throughputs(config, extent, resources, "cuda", crowds)
    return best_crowd({runs: rate for (runs, _), rate in rates.items()})


def _answers(members: Sequence["subprocess.Popen[str]"]) -> list[float | None]:
    """`None` for a process that died, as one does that finds no memory."""
    answers = [next((x for x in m.stdout or () if x.startswith("rate ")), "") for m in members]
    return [float(answer[5:]) if answer else None for answer in answers]


def _serve(order: str) -> None:
    given = json.loads(order)
    look_in(given["path"])
    settings = (
        Config(**given["config"]),
        Extent(**given["extent"]),
        Resources(**given["resources"]),
    )
    steps = 1 if given["device"] == "cpu" else 50
    take = stepper(stand_in(*settings, torch.device(given["device"])), steps)
    take()
    print("rate 0", flush=True)
    for line in sys.stdin:
        threads, seconds = line.split()
        torch.set_num_threads(int(threads))
        started, taken = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < float(seconds):
            take()
            taken += steps
        print("rate", taken / elapsed, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
