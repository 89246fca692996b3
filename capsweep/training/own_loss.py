"""`train.loss`: a user's function of logits and labels, under mixup, smoothing and class weights.

Shapes: B batch; C classes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from capsweep.data_parallel import WorkerGroup
from capsweep.errors import InputError
from capsweep.study.keys import LOSS
from capsweep.study.own_functions import own_functions
from capsweep.study.schema import Config
from capsweep.training.loss import Targets
from capsweep.training.seeding import host_state


@dataclass(frozen=True)
class OwnLoss:
    """The function always gets one label an image. A soft label is a weighted sum of calls.

    Every worker calls it on the whole batch, since it may compare images, as the Dice loss does.
    """

    path: str
    function: Callable[..., Any]
    group: WorkerGroup
    batch: int

    @classmethod
    def of(cls, config: Config, group: WorkerGroup, batch: int) -> "OwnLoss | None":
        own = own_functions(config).get(LOSS)
        if own is None:
            return None
        if isinstance(own.function, nn.Module):
            own.function.to(group.device)
        return cls(own.sources.path, own.bound(config), group, batch)

    def __call__(self, logits_BC: Tensor, targets: Targets) -> Tensor:
        """The whole batch's mean loss, from this worker's share."""
        logits_BC = self.group.joined(logits_BC, self.batch)
        terms = []
        for labels_B, weights_B in _hard_labels(self._joined(targets), logits_BC.shape[1]):
            terms.append(self._weighted_mean(logits_BC, labels_B, weights_B))
        return torch.stack(terms).sum()

    def _joined(self, targets: Targets) -> Targets:
        whole = replace(targets, labels=self.group.joined(targets.labels, self.batch))
        if targets.partners is None or targets.own is None:
            return whole
        partners = self.group.joined(targets.partners, self.batch)
        return replace(whole, partners=partners, own=self.group.joined(targets.own, self.batch))

    def _weighted_mean(self, logits_BC: Tensor, labels_B: Tensor, weights_B: Tensor) -> Tensor:
        logits_BC = logits_BC.clone()
        losses = self._call(logits_BC, labels_B.clone())
        if losses.ndim:
            return (weights_B * losses).mean()
        # The function has taken the mean, so the weights go on each image's gradient. For a mean
        # of images' losses that trains exactly alike. The value, for the log, has the mean weight.
        logits_BC.register_hook(lambda gradient: gradient * weights_B[:, None])
        return losses + (weights_B.mean() - 1) * losses.detach()

    def _call(self, logits_BC: Tensor, labels_B: Tensor) -> Tensor:
        before = host_state() if _is_capturing(logits_BC) else None
        losses = self.function(logits_BC, labels_B)
        if before is not None and host_state() != before:
            raise InputError(
                f"the loss {self.path} draws from NumPy or random, and a CUDA graph would repeat "
                "one draw. Draw with torch, or set resources.cuda_graph: false"
            )
        if not isinstance(losses, Tensor) or losses.shape not in ((), labels_B.shape):
            got = list(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
            raise InputError(
                f"the loss {self.path} should return a tensor with each image's loss, "
                f"{list(labels_B.shape)}, or with their mean, not {got}"
            )
        return losses


def _is_capturing(logits: Tensor) -> bool:
    return logits.is_cuda and torch.cuda.is_current_stream_capturing()


def _hard_labels(targets: Targets, classes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The targets as sets of labels [B], each with the images' weights [B]."""
    for labels, weights_B in _mixed_labels(targets):
        columns = labels.view(len(labels), -1)  # a pair of digits has two
        if targets.class_weights is not None:
            weights_B = weights_B * targets.class_weights[columns].mean(1)
        for labels_B in columns.unbind(1):
            yield labels_B, weights_B * ((1 - targets.smoothing) / columns.shape[1])
        if targets.smoothing:
            for shift in range(classes):  # so each image has each class once
                yield (columns[:, 0] + shift) % classes, weights_B * (targets.smoothing / classes)


def _mixed_labels(targets: Targets) -> list[tuple[Tensor, Tensor]]:
    labels = targets.labels
    if targets.partners is None or targets.own is None:
        return [(labels, torch.ones(len(labels), device=labels.device))]
    return [(labels, targets.own), (targets.partners, 1 - targets.own)]
