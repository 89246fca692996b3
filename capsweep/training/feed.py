"""One split's images on the device, served in batches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from capsweep.data.images import Images
from capsweep.data.transforms import prepare, translate
from capsweep.training.team import Team


class Feed:
    """Every worker holds all the images and yields its own share of each batch."""

    def __init__(self, images: Images, size: int, team: Team) -> None:
        self.pixels = torch.tensor(images.pixels, device=team.device)
        self.labels = torch.tensor(images.labels, device=team.device)
        self.size, self.team = size, team

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(
        self, batch_size: int, first: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """The images as they are, each once; or only the `first` so many."""
        for rows in torch.arange(first or len(self), device=self.team.device).split(batch_size):
            if len(rows := self.team.share(rows)):
                yield prepare(self.pixels[rows], self.size), self.labels[rows]

    def augmented(self, batch_size: int, shift: int, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
        """One shuffled epoch of whole batches, the same for any number of workers."""
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self), generator=generator).to(self.team.device)
        offsets = torch.randint(-shift, shift + 1, (len(self), 2), generator=generator)
        offsets = offsets.to(self.team.device)
        for start in range(0, len(self) - batch_size + 1, batch_size):
            rows = self.team.share(order[start : start + batch_size])
            images = translate(prepare(self.pixels[rows], self.size), offsets[rows], shift)
            yield images, self.labels[rows]
