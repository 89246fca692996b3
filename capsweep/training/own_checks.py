"""Trying a user's loss and augmentation on one batch, before anything trains."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import Splits
from capsweep.data_parallel import WorkerGroup
from capsweep.errors import InputError
from capsweep.formatting import one_line
from capsweep.models import catalog
from capsweep.study.keys import LOSS
from capsweep.study.own_functions import own_functions
from capsweep.study.schema import Config
from capsweep.training.loss import Targets
from capsweep.training.own_augmentation import OwnAugmentation
from capsweep.training.own_loss import OwnLoss
from capsweep.training.seeding import seeded

_CPU = torch.device("cpu")
_SEEDS = 8  # since a function may change only some batches
_MOST_IMAGES = 16  # to augment
_SLACK = 1e-3  # for rounding
_NOT_REPEATABLE = (
    "gives other results for the same batch and seed, so no run could be repeated or resumed. Keep "
    "no state between calls, and draw from torch, np.random or random, not from a generator of "
    "your own"
)


def check_own_functions(config: Config, data: Splits) -> None:
    """Raises `InputError`."""
    batch = min(config.train.batch_size, len(data.train))
    augmentation = OwnAugmentation.of(config, Preprocessing.of(config.data, data.channels))
    if augmentation is not None:
        images = Pairs(data.train, 1, seed=0) if config.data.paired else data.train
        pixels = torch.from_numpy(images.batch(np.arange(min(batch, _MOST_IMAGES)))[0])
        with _blaming(f"the augmentation {augmentation.path}"):
            _check_augmentation(augmentation, pixels, config.model["name"])
    loss = OwnLoss.of(config, WorkerGroup(_CPU), batch)
    if loss is not None:
        with _blaming(f"the loss {loss.path}"), torch.enable_grad():
            _check_has_no_weights(own_functions(config)[LOSS].function)
            _check_loss(loss, len(data.classes), config.train.label_smoothing)


class _Problem(Exception):
    """The rest of a sentence that starts with the function's name."""


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _Problem as problem:
        raise InputError(f"{name} {problem}") from None
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        cause = f"{type(error).__name__}: {one_line(error)}"
        raise InputError(f"{name} failed when it was tried on the CPU: {cause}") from None


def _check_augmentation(augmentation: OwnAugmentation, pixels: Tensor, model: str) -> None:
    for seed in range(_SEEDS):
        images = augmentation(pixels, seed).clone()
        if not images.isfinite().all():
            raise _Problem("returns pixels that are not finite")
        if not torch.equal(images, augmentation(pixels, seed)):
            raise _Problem(_NOT_REPEATABLE)
        is_bounded = images.min() >= -_SLACK and images.max() <= 1 + _SLACK
        if not is_bounded and not catalog.find(model).supervised:
            raise _Problem(f"takes pixels outside 0 to 1, which {model} cannot draw; clamp them")


def _check_has_no_weights(function: object) -> None:
    if isinstance(function, nn.Module) and any(one.requires_grad for one in function.parameters()):
        raise _Problem(
            "has parameters, which would be neither trained nor saved. Put them in a model of your "
            "own, and give that a loss method"
        )


def _check_loss(loss: OwnLoss, classes: int, smoothing: float) -> None:
    has_gradient = False
    for seed in range(_SEEDS):
        value, gradient = _tried(loss, classes, smoothing, seed)
        if not (value.isfinite() and gradient.isfinite().all()):
            raise _Problem(
                "or its gradient is not finite for random logits. They are not probabilities, and "
                "may be negative"
            )
        if not torch.equal(value, _tried(loss, classes, smoothing, seed)[0]):
            raise _Problem(_NOT_REPEATABLE)
        has_gradient = has_gradient or bool(gradient.any())
    if not has_gradient:
        raise _Problem(
            "has no gradient with respect to the logits, so nothing would be learned. Compute it "
            "with torch, without argmax, detach, item or NumPy"
        )


def _tried(loss: OwnLoss, classes: int, smoothing: float, seed: int) -> tuple[Tensor, Tensor]:
    """The loss of random logits, and its gradient."""
    with seeded(seed, _CPU):
        logits = torch.randn(loss.batch, classes, requires_grad=True)
        labels = (seed + torch.arange(loss.batch)) % classes
        value = loss(logits, Targets(labels, smoothing=smoothing))
    if value.requires_grad:
        value.backward()
    return value.detach(), torch.zeros_like(logits) if logits.grad is None else logits.grad
