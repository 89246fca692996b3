"""The settings under `resources`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from capsweep.fields import Count, NonNegative, Settings

FAST_PATHS = ("cuda_graph", "triton", "tf32")  # among `resources`
AUTO = BeforeValidator(lambda value: None if str(value).lower() == "auto" else value)


class Resources(Settings):
    """What one run gets. `None` stands for `auto`."""

    workers: Count = 1  #: Data-parallel Ray Train workers in one run.
    cpus_per_worker: Count = 1  #: CPUs, and torch threads, for each worker.
    #: `auto` is 1 if each worker can have a GPU, else 0. With a fraction, runs share a GPU.
    gpus_per_worker: Annotated[Annotated[NonNegative, Field(le=1)] | None, AUTO] = None
    #: The most runs at once. `auto` is as many as fit.
    parallel_runs: Annotated[Count | None, AUTO] = None
    cuda_graph: Annotated[bool | None, AUTO] = None  #: Capture the whole step as a CUDA graph.
    triton: Annotated[bool | None, AUTO] = None  #: Route with Triton kernels.
    tf32: Annotated[bool | None, AUTO] = None  #: Let matrix products round to TF32.
    pack_gpus: Annotated[bool | None, AUTO] = None  #: Measure how many runs should share a GPU.

    def to_tree(self) -> dict[str, Any]:
        return {key: "auto" if value is None else value for key, value in self}
