"""Users' losses and augmentations, sound and faulty."""

import itertools
import random
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

seen = []


def each(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def mean(logits, labels):
    return F.cross_entropy(logits, labels)


def focal(logits: Tensor, labels: Tensor, gamma: float = 2.0, weight: Tensor | None = None):
    losses = F.cross_entropy(logits, labels, weight, reduction="none")
    return (1 - torch.exp(-losses)) ** gamma * losses


def dice(logits, labels, beta: float = 1.0, over: Literal["all", "present"] = "all"):
    """It is no mean over images."""
    present = F.one_hot(labels, logits.shape[1])
    guessed = logits.softmax(1)
    return (
        1 - ((2 * (guessed * present).sum(0) + beta) / ((guessed + present).sum(0) + beta)).mean()
    )


def shaky(logits, labels):
    return each(logits, labels) * (1 + random.random() + np.random.rand() + torch.rand(()))


def needs_a_scale(logits, labels, scale: float):
    return scale * each(logits, labels)


module = nn.CrossEntropyLoss()


def by_class(logits, labels):
    return -logits.log_softmax(1)


def a_float(logits, labels):
    return mean(logits, labels).item()


def errors(logits, labels):
    return (logits.argmax(1) != labels).float()


def rounded(logits, labels):
    return each(logits.round(), labels)


def of_probabilities(logits, labels):
    return F.nll_loss(logits.log(), labels)


def lonely(logits):
    return logits.sum()


def raising(logits, labels):
    raise KeyError("oops")


_calls = itertools.count(1)


def counting(logits, labels):
    return mean(logits, labels) * next(_calls)


class Learned(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, logits, labels):
        return mean(logits / self.temperature, labels)


learned = Learned()


def unchanged(images):
    torch.rand(3)
    return images


def noisy(images, size: int = 2, limits: tuple[float, float] = (0.0, 0.2)):
    assert isinstance(limits, tuple)
    images[:, :, :size] = np.random.rand()
    return images + random.uniform(*limits) * torch.rand_like(images)


def spy(images):
    seen.append((images.clone(), torch.rand(()).item(), np.random.rand(), random.random()))
    return torch.zeros_like(images)


def cropped(images):
    return images[:, :, 1:]


def as_bytes(images):
    return (255 * images).byte()


def as_array(images):
    return images.numpy()


def unseeded(images):
    return images * np.random.default_rng().random()


def brighter(images):
    return images + 1
