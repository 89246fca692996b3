"""Batches of one split's images, on the device."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from capsweep import heartbeat
from capsweep.data.generated_sets import angles
from capsweep.data.images import Images
from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data_parallel import WorkerGroup

_LARGEST_RESIDENT = 2**31  # bytes
_LARGEST_RESIZED = 2**29


class Loader:
    """Every worker has all the images and yields its own share of each batch.

    `resident` images stay on a GPU if they are small enough; others are read a batch at a time.
    On a CPU they are resized once, if that takes no more memory than their bytes do.
    """

    def __init__(
        self,
        images: Images | Pairs,
        preprocessing: Preprocessing,
        group: WorkerGroup,
        resident: bool = False,
        mixup: float = 0,
        augment: Callable[[Tensor, int], Tensor] | None = None,
    ) -> None:
        self.images = images
        self.preprocessing = preprocessing
        self.group = group
        self.mixup = mixup
        self.augment = augment  # a user's, of a batch and a seed; only `shuffled` calls it
        self.epoch_size = len(images.digits if isinstance(images, Pairs) else images)
        self._held: list[Tensor] = []
        fits = isinstance(images, Images) and math.prod(images.pixels.shape) <= _LARGEST_RESIDENT
        if resident and fits and group.device.type != "cpu":
            self._held = self._fetch(torch.arange(len(images)))
        elif resident and isinstance(images, Images) and _worth_resizing(images, preprocessing):
            resized = []
            for rows in torch.arange(len(images)).split(256):
                pixels, _ = self._fetch(rows)
                resized.append(preprocessing.resized(pixels, preprocessing.resize))
            self._held = [torch.cat(resized), torch.tensor(images.labels, device=group.device)]

    def __len__(self) -> int:
        return len(self.images)

    def in_order(
        self, batch_size: int, first: int | None = None, rotation: float = 0
    ) -> Iterator[tuple[Tensor, Tensor, slice]]:
        """Batches for evaluation: images, labels and their rows. `first` limits the images.

        With `rotation`, each image is turned by an angle of its own, of up to so many degrees.
        """
        count = min(first or len(self), len(self))
        degrees = torch.from_numpy(angles(count, rotation)).float() if rotation else None
        for start in range(0, count, batch_size):
            rows = self.group.share(torch.arange(start, min(start + batch_size, count)))
            if len(rows):
                pixels, labels = self._fetch(rows)
                if degrees is not None:
                    pixels = self.preprocessing.turned(pixels, degrees[rows].to(pixels.device))
                images = self.preprocessing.plain(pixels, self.images.framed)
                yield images, labels, slice(int(rows[0]), int(rows[-1]) + 1)

    def shuffled(self, batch_size: int, seed: int, epoch: int = 0) -> Iterator[list[Tensor]]:
        """An epoch of whole batches, the same for any number of workers: bytes, labels and draws.

        An epoch of pairs has each digit once, with its next partner. Under mixup an image's partner
        may be another worker's, so each gets the whole batch; the last draw is the image's share.
        """
        generator = torch.Generator().manual_seed(seed)
        size = self.epoch_size
        order = torch.randperm(size, generator=generator)
        draws = self.preprocessing.draw(size, generator)[order]
        if self.mixup:
            draws = torch.cat([draws, mixup_shares(self.mixup, size, seed)], dim=1)
        draws = draws.to(self.group.device)
        share = torch.clone if self.mixup else self.group.share
        order = order + epoch * size % len(self)  # only pairs have more than an epoch
        if self._held:
            order = order.to(self.group.device)
        for start in range(0, size - batch_size + 1, batch_size):
            batch = slice(start, start + batch_size)
            if self.augment is None:
                yield [*self._fetch(share(order[batch])), share(draws[batch])]
                continue
            pixels, labels = self._fetch(order[batch])  # whole, since its draws are for a batch
            batch_seed = np.random.SeedSequence([seed, start]).generate_state(1)[0]
            images = self.augment(pixels, int(batch_seed))
            yield [share(images), share(labels), share(draws[batch])]

    def _fetch(self, rows: Tensor) -> list[Tensor]:
        heartbeat.beat()
        if self._held:
            return [tensor[rows] for tensor in self._held]
        parts = self.images.batch(rows.numpy())
        return [torch.from_numpy(part).to(self.group.device, non_blocking=True) for part in parts]


def _worth_resizing(images: Images, preprocessing: Preprocessing) -> bool:
    """Resizing smallNORB's batches anew would be an eighth of a small model's step."""
    shape = images.pixels.shape
    resized = preprocessing.resized_shape(shape[2:], preprocessing.resize)
    shrinks = shape[2] >= 2 * resized[0] and shape[3] >= 2 * resized[1] and not images.framed
    is_turned_first = bool(preprocessing.rotation)
    return shrinks and not is_turned_first and math.prod(shape) <= _LARGEST_RESIZED


def mixup_shares(alpha: float, count: int, seed: int) -> Tensor:
    """[count, 1], from Beta(α, α). The larger share is the image's own."""
    shares = np.random.RandomState(seed).beta(alpha, alpha, (count, 1))
    return torch.from_numpy(np.maximum(shares, 1 - shares)).float()
