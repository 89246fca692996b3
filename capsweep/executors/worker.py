"""Carrying out a job an epoch at a time."""

import logging
import traceback
from contextlib import suppress
from dataclasses import replace

import torch

from capsweep import reads
from capsweep.data.splits import Splits
from capsweep.data_parallel import LostWorkerError, WorkerGroup
from capsweep.devices import fast_paths
from capsweep.devices.allowance import Findings
from capsweep.devices.paths import without_auto
from capsweep.devices.timing import Extent
from capsweep.errors import InputError
from capsweep.executors.job import OUT_OF_MEMORY, Failure, Job, Report
from capsweep.formatting import one_line
from capsweep.models.native.compiler import library_for
from capsweep.models.optional_methods import unused_members
from capsweep.provenance import library_versions
from capsweep.records.checkpoint import Checkpoint, CheckpointError
from capsweep.study.configs import files_read_by, recording_reads
from capsweep.study.own_metrics import metric_sources
from capsweep.study.resources import Resources
from capsweep.training.run import DivergedError, Run

_log = logging.getLogger(__name__)
_CUDA_ERROR_STARTS = ("CUDA error", "Triton Error [CUDA]")


class Worker:
    """One worker's part in one job. `node` names its machine, if that is not the driver's."""

    def __init__(
        self, job: Job, data: Splits, group: WorkerGroup | None = None, node: str = ""
    ) -> None:
        self.job, self.node = job, node
        self.data = data if job.test_sets else data.without_test()
        self.group = group or WorkerGroup(
            torch.device("cuda" if job.resources.gpus_per_worker else "cpu")
        )
        self.runs: dict[int, Run] = {}
        self.unfinished = list(job.checkpoints)
        self._environment = library_versions() | {"workers": str(self.group.size)}
        self._settled: dict[Resources, fast_paths.Settled] = {}  # by what is asked for
        self._findings = Findings()

    def prepare(self) -> list[Report]:
        """Do what may take long before the first epoch. There is a report only if that fails."""
        try:
            self._settle(self.unfinished[0])
        except (Exception, SystemExit) as error:
            return [self._failed(self.unfinished[0], error)]
        return []

    def step(self) -> list[Report]:
        """Train an epoch of the seeds that are furthest behind. A failure ends the job."""
        reports = []
        seed = self.unfinished[0]
        try:
            with recording_reads(self.job.config):
                for seed in self.unfinished:
                    if seed not in self.runs:
                        self.runs[seed] = self._start(seed)
                epochs = {seed: len(self.runs[seed].history) for seed in self.unfinished}
                for seed in epochs:
                    if epochs[seed] == min(epochs.values()):
                        reports.append(self._advance(self.runs[seed]))
        except (Exception, SystemExit) as error:  # a user's model may raise anything
            reports.append(self._failed(seed, error))
        return reports

    def _settle(self, seed: int) -> fast_paths.Settled:
        """Make this process ready for the seed, with the fast paths that pass on its device."""
        resources = self.job.resources
        if seed in self.job.plain:
            resources = without_auto(resources)
        on_gpu = self.group.device.type == "cuda"
        if resources not in self._settled:
            torch.set_num_threads(resources.cpus_per_worker)
            has_kernel = not on_gpu and library_for(torch.ones(1), "votes.c")
            self._environment = self._environment | {
                "threads": str(torch.get_num_threads()),
                "cpu_kernel": "on" if has_kernel else "off",
            }
            extent = Extent.of(self.data)
            job = self.job
            settled = fast_paths.settle(job.config, extent, resources, self.group, job.allowance)
            self._settled[resources] = settled
            if resources == job.resources:
                self._findings = settled.findings
        settled = self._settled[resources]
        if on_gpu:
            fast_paths.use(settled.resources)
        self._environment = self._environment | settled.environment  # reports keep the old one
        return settled

    def _files_read(self) -> dict[str, str]:
        config = self.job.config
        files: dict[str, str] = {}
        with suppress(InputError):  # code that cannot be imported here fails the run
            files = files_read_by(config)
            for sources in metric_sources(config).values():
                files |= reads.files_read(sources.path, sources.root)
        return files

    def _failed(self, seed: int, error: Exception | SystemExit) -> Report:
        """Raises the error again if the run is not to blame for it."""
        if hasattr(error, "ray_terminate_msg"):  # Ray's own exit, when the node is shut down
            raise error
        if isinstance(error, LostWorkerError) and not _is_cuda_error(error.__cause__):
            raise error
        failure = explain(error)
        if isinstance(error, FileNotFoundError) and self.node:
            advice = "only modules are sent to other nodes, so put the file on each of them"
            failure = replace(failure, cause=f"{failure.cause} on {self.node}; {advice}")
        return Report(
            seed,
            read=self._files_read(),
            environment=self._environment,
            failure=failure,
            findings=self._findings,
        )

    def _start(self, seed: int) -> Run:
        resources = self._settle(seed).resources
        job = self.job
        run = Run(job.config, seed, self.data, self.group, job.final, resources, job.deaths)
        if self.job.initial is not None:
            run.start_from(self.job.initial)
        saved = self.job.checkpoints[seed]
        if saved is not None:
            try:
                run.restore(Checkpoint.from_bytes(saved))
            except CheckpointError as error:
                _log.warning("Seed %d starts again, as its checkpoint is unusable: %s", seed, error)
        return run

    def _advance(self, run: Run) -> Report:
        settled = self._settle(run.seed)
        if not run.finished:
            run.train_epoch()
        if run.finished:
            self.unfinished.remove(run.seed)
        saves = self.group.rank == 0 and (self.job.final or not run.finished)
        tests = {}
        if run.finished:
            tests = {name: run.test([name]) for name in self.job.test_sets}
        return Report(
            seed=run.seed,
            history=list(run.history),
            finished=run.finished,
            params=run.params,
            tests=tests,
            environment=self._environment,
            checkpoint=run.checkpoint().to_bytes() if saves else None,
            pictures=run.pictures(),
            read=self._files_read(),
            notes=list(unused_members(run.net)),
            lines=settled.lines,
            findings=self._findings,
        )


def explain(error: BaseException) -> Failure:
    """A one-line cause, with the setting to change where there is one."""
    if isinstance(error, DivergedError):
        return Failure(str(error), diverged=True)
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, SystemExit):
        return Failure(f"the model called sys.exit({error.code!r})", trace=trace)
    if isinstance(error, LostWorkerError):
        error = error.__cause__ or error
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return Failure(OUT_OF_MEMORY, trace=trace)
    message = one_line(error)
    return Failure(f"{type(error).__name__}: {message}", trace=trace, poisons=_is_cuda_error(error))


def _is_cuda_error(error: BaseException | None) -> bool:
    """cuBLAS's and Triton's errors have no type of their own."""
    if isinstance(error, torch.AcceleratorError | torch.cuda.CudaError):
        return True
    return type(error) is RuntimeError and str(error).startswith(_CUDA_ERROR_STARTS)
