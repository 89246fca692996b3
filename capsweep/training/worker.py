"""Carrying out a job an epoch at a time."""

import logging
import traceback

import torch

from capsweep.data.splits import Splits
from capsweep.models.native.compiler import library_for
from capsweep.provenance import library_versions
from capsweep.training.checkpoint import Checkpoint, CheckpointError
from capsweep.training.job import OUT_OF_MEMORY, Failure, Job, Report, TestResults
from capsweep.training.run import DivergedError, Run
from capsweep.training.team import LostWorkerError, Team

_log = logging.getLogger(__name__)


class Worker:
    """One worker's part in one job."""

    def __init__(self, job: Job, data: Splits, team: Team | None = None) -> None:
        self.job = job
        self.data = data if job.test else data.without_test()
        self.team = team or Team(torch.device("cuda" if job.resources.gpus_per_worker else "cpu"))
        self.runs: dict[int, Run] = {}
        self.unfinished = list(job.checkpoints)

    def step(self) -> list[Report]:
        """Train an epoch of the seeds that are furthest behind. A failure ends the job."""
        torch.set_num_threads(self.job.resources.cpus_per_worker)
        if self.team.device.type == "cuda":
            torch.backends.cuda.matmul.allow_tf32 = bool(self.job.resources.tf32)
        reports, seed = [], self.unfinished[0]
        try:
            for seed in self.unfinished:
                if seed not in self.runs:
                    self.runs[seed] = self._start(seed)
            behind = min(len(self.runs[seed].history) for seed in self.unfinished)
            for seed in [s for s in self.unfinished if len(self.runs[s].history) == behind]:
                reports.append(self._advance(self.runs[seed]))
        except LostWorkerError:
            raise
        except Exception as error:  # a user's model may raise anything
            reports.append(Report(seed, environment=self._environment(), failure=explain(error)))
        return reports

    def _start(self, seed: int) -> Run:
        run = Run(self.job.config, seed, self.data, self.team, self.job.final, self.job.resources)
        if (saved := self.job.checkpoints[seed]) is not None:
            try:
                run.restore(Checkpoint.from_bytes(saved))
            except CheckpointError as error:
                _log.warning("Seed %d starts again, as its checkpoint is unusable: %s", seed, error)
        return run

    def _advance(self, run: Run) -> Report:
        if not run.finished:
            run.train_epoch()
        if run.finished:
            self.unfinished.remove(run.seed)
        saves = self.team.rank == 0 and (self.job.final or not run.finished)
        return Report(
            run.seed,
            list(run.history),
            run.finished,
            run.params,
            run.test() if run.finished else TestResults(),
            self._environment(),
            run.checkpoint().to_bytes() if saves else None,
            run.pictures(),
        )

    def _environment(self) -> dict[str, str]:
        device = self.team.device
        on_gpu = device.type == "cuda" and torch.cuda.is_available()
        return library_versions() | {
            "device": torch.cuda.get_device_name(device) if on_gpu else device.type,
            "workers": str(self.team.size),
            "threads": str(torch.get_num_threads()),
            "cpu_kernel": "on" if not on_gpu and library_for(torch.ones(1), "votes.c") else "off",
        }


def explain(error: Exception) -> Failure:
    """A one-line cause, with the setting to change where there is one."""
    if isinstance(error, DivergedError):
        return Failure(str(error), lasting=True)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return Failure(OUT_OF_MEMORY, trace=trace)
    message = " ".join(str(error).split())[:500]
    return Failure(f"{type(error).__name__}: {message}", trace=trace)
