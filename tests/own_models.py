"""Users' own models for the tests: one that trains in milliseconds, and can go wrong."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

from capsweep.models import Capsules, Routing, timm_library


def is_only_a_copy():
    """Whether a model is built to be checked or loaded. Only runs are counted, and go wrong."""
    return not timm_library._downloads.get()


class Linear(nn.Module):
    def __init__(self, inputs, hidden, classes, fault, notes, pause):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Linear(inputs, hidden),
            nn.BatchNorm1d(hidden),
            nn.Linear(hidden, classes),
        )
        if is_only_a_copy():
            fault, notes, pause = "", "", 0
        self.fault, self.notes, self.pause = fault, notes, pause
        self.evaluated = False
        self.note("built")

    def note(self, event):
        if self.notes:
            with Path(self.notes).open("a") as file:
                print(event, os.getpid(), torch.initial_seed(), file=file)

    def forward(self, images):
        if not self.training:
            self.evaluated = True
            return self.layers(images)
        time.sleep(self.pause)
        if self.fault == "raise":
            raise ZeroDivisionError("a bug in the model")
        if self.fault == "memory":
            torch.empty(2**46)
        dies_once = self.fault == "die_once" and "died" not in Path(self.notes).read_text()
        if self.fault == "die" or (dies_once and self.evaluated and _is_last_worker()):
            self.note("died")
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layers(images) * (float("nan") if self.fault == "nan" else 1)


def _is_last_worker():
    return int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1


def linear(channels, size, classes, hidden=16, fault="", notes="", pause=0.0):
    return Linear(channels * size * size, hidden, classes, fault, notes, pause)


class Attention(Routing):
    temperature: float = 1.0
    spread: float = 0.01

    def route(self, parts, votes):
        agreement = (votes * votes.mean(2, keepdim=True)).sum(-1)
        shares = self.softmax_over_parents(agreement / self.temperature)
        weights = shares * parts.activations[..., None]
        self.add_loss(self.spread * shares.square().mean())
        poses = (weights[..., None] * votes).sum(2)
        return Capsules(poses.square().sum(-1).log1p().sigmoid(), poses)


class Misshapen(Routing):
    def route(self, parts, votes):
        return parts


class Unbounded(Routing):
    def route(self, parts, votes):
        return Capsules(2 + votes.mean((2, 4)).abs(), votes.mean(2))


def pictures(train):
    """A torch data set of bright and dark squares."""
    generator = torch.Generator().manual_seed(int(train))
    labels = torch.arange(40 if train else 10) % 2
    noise = torch.rand(len(labels), 3, 9, 9, generator=generator)
    return torch.utils.data.TensorDataset((noise + labels.view(-1, 1, 1, 1)) / 2, labels)


class Plain(nn.Sequential):
    def __init__(self, channels, size, classes):
        super().__init__(nn.Flatten(), nn.Linear(channels * size * size, classes))


class Flat(Plain):
    """Gives every image the same logits."""

    def forward(self, images):
        return super().forward(0 * images)


class StaticLoss(Plain):
    @staticmethod
    def loss(logits, present, progress):
        return 0 * logits.sum(1) + 7

    def penalti(self):
        return 1


class WrongLoss(Plain):
    @staticmethod
    def loss(logits, labels):
        return logits.sum(1)


def wrong_loss(channels, size, classes):
    return WrongLoss(channels, size, classes)
