"""A user's own metrics, and models that are awkward to measure."""

import numpy as np
from torch import nn


def top2(probabilities, labels):
    return (np.argsort(-probabilities, 1)[:, :2] == labels[:, None]).any(1).mean()


def top1_accuracy(probabilities, labels):
    return (probabilities.argmax(1) == labels).mean()


def brier_loss(probabilities, labels):
    probabilities[np.arange(len(labels)), labels] -= 1
    return np.square(probabilities).sum(1).mean()


def per_class(probabilities, labels):
    return probabilities.mean(0)


def broken(probabilities, labels):
    return probabilities[:, 99]


def forgetful(probabilities, labels):
    probabilities.mean()


def f1(probabilities, labels):
    return 0


class Thresholded(nn.Linear):
    def __init__(self, channels, size, classes, rounds=True):
        super().__init__(channels * size * size, classes)
        self.rounds = rounds

    def forward(self, images):
        return super().forward((images.round() if self.rounds else images.detach()).flatten(1))


class Squeezing(nn.Linear):
    def __init__(self, channels, size, classes):
        super().__init__(channels * size * size, classes)

    def forward(self, images):
        return super().forward(images.squeeze().flatten(1))
