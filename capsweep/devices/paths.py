"""The fast paths by name, and a step to try them on."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch

from capsweep.devices.timing import Extent
from capsweep.study.configs import source_digest
from capsweep.study.schema import Config, Resources

PATHS = ("cuda_graph", "triton", "tf32")


def use(resources: Resources) -> None:
    """Set the flags of this process. torch's default leaves TF32 on for cuDNN's convolutions."""
    torch.backends.cuda.matmul.allow_tf32 = bool(resources.tf32)
    torch.backends.cudnn.allow_tf32 = bool(resources.tf32)


def with_paths(resources: Resources, paths: Collection[str]) -> Resources:
    """These on, and the others off."""
    return resources.model_copy(update={path: path in paths for path in PATHS})


@dataclass(frozen=True)
class Case:
    """A config's training step, on random pixels."""

    config: Config
    extent: Extent
    resources: Resources

    def to_json(self) -> dict[str, Any]:
        return {
            "config": self.config.model_dump(mode="json"),
            "extent": asdict(self.extent),
            "resources": self.resources.model_dump(mode="json"),
        }

    @classmethod
    def from_json(cls, tree: dict[str, Any]) -> Self:
        return cls(
            Config(**tree["config"]), Extent(**tree["extent"]), Resources(**tree["resources"])
        )

    def family(self) -> list[Any]:
        """Equal for steps of one model on one kind of image, whatever its widths and batch."""
        model = self.config.model
        choices = {key: value for key, value in model.items() if isinstance(value, str)}
        images = [self.config.data.size, self.extent.channels, self.extent.classes]
        return [choices, source_digest(self.config), images, self.resources.workers]

    def shape(self) -> list[Any]:
        """Equal for steps that differ in real numbers alone, such as a rate of dropout."""
        config = self.config
        batch = min(config.train.batch_size, config.data.train_size or self.extent.train)
        rounded = {
            "data": config.data.model_copy(update=_zero_or_one(dict(config.data))),
            "model": config.model | _zero_or_one(config.model),
            "train": config.train.model_copy(update=_zero_or_one(dict(config.train))),
        }
        return [*self.family(), config.model_copy(update=rounded).step_shape(), batch]


def _zero_or_one(settings: dict[str, Any]) -> dict[str, float]:
    return {key: float(bool(value)) for key, value in settings.items() if isinstance(value, float)}
