"""Stems as a user would write them."""

from torch import nn


def pooling(channels, filters):
    return nn.Sequential(
        nn.Conv2d(channels, filters + 1, 3), nn.BatchNorm2d(filters + 1), nn.MaxPool2d(2)
    )


def flat(channels):
    return nn.Flatten()


def for_colour():
    return nn.Conv2d(3, 4, 3)
