"""The settings under `resources`."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from capsweep.fields import Count, NonNegative, Settings


class Resources(Settings):
    """What one run gets. `None` stands for `auto`."""

    workers: Count = 1
    cpus_per_worker: Count = 1
    gpus_per_worker: Annotated[NonNegative, Field(le=1)] | None = None
    parallel_runs: Count | None = None
    cuda_graph: bool | None = None
    triton: bool | None = None
    tf32: bool | None = None
    pack_gpus: bool | None = None

    @field_validator(
        *("gpus_per_worker", "parallel_runs", "cuda_graph", "triton", "tf32", "pack_gpus"),
        mode="before",
    )
    @classmethod
    def _read_auto(cls, value: Any) -> Any:
        return None if str(value).lower() == "auto" else value

    def to_tree(self) -> dict[str, Any]:
        return {key: "auto" if value is None else value for key, value in self}
