"""Training one config with one seed."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsweep.data.splits import Splits
from capsweep.models import build
from capsweep.study.schema import Config, TrainSettings
from capsweep.training.checkpoint import Checkpoint
from capsweep.training.evaluation import evaluate
from capsweep.training.feed import Feed
from capsweep.training.team import Team

_CALIBRATION_IMAGES = 512  # before an epoch's validation
_FINAL_CALIBRATION_IMAGES = 4096  # before the last, whose model is kept


class DivergedError(ArithmeticError):
    """A loss is not finite."""


def train(config: Config, seed: int, data: Splits, device: str = "cpu") -> "Run":
    """Train to the end. On a CPU, the same arguments and thread count give the same numbers."""
    run = Run(config, seed, data, Team(torch.device(device)))
    while not run.finished:
        run.train_epoch()
    return run


def learning_rate(settings: TrainSettings, step: int, steps: int) -> float:
    """Linear warm-up, over at most a fifth of the run, times the schedule."""
    warmup = min(1, (step + 1) / max(1, min(settings.warmup_steps, steps // 5)))
    decay = (1 + math.cos(math.pi * step / steps)) / 2 if settings.schedule == "cosine" else 1
    return settings.lr * warmup * decay


def calibration_images(config: Config, last_epoch: bool) -> int:
    """How many training images, in whole batches, the batch statistics are recomputed from."""
    wanted = _FINAL_CALIBRATION_IMAGES if last_epoch else _CALIBRATION_IMAGES
    return min(math.ceil(wanted / config.batch_size), config.steps_per_epoch) * config.batch_size


def build_net(config: Config, channels: int, classes: int) -> nn.Module:
    shape = {"channels": channels, "size": config.data.size, "classes": classes}
    return build(config.model["name"], **shape, **config.model_settings)


class Run:
    """A run that advances an epoch at a time, so that it can be pruned, saved and resumed."""

    def __init__(self, config: Config, seed: int, data: Splits, team: Team) -> None:
        self.config, self.seed, self.data, self.team = config, seed, data, team
        self.history: list[dict[str, float]] = []
        self.training = Feed(data.train[: config.data.images], config.data.size, team)
        self.validation = Feed(data.val, config.data.size, team)
        source = config.data.source
        with self._seeded(epoch=0):
            self.net = build_net(config, source.channels, len(source.classes)).to(team.device)
        team.share_batch_statistics(self.net)
        self.optimiser = torch.optim.Adam(self.net.parameters(), fused=True)

    @property
    def finished(self) -> bool:
        return len(self.history) >= self.config.train.epochs

    @property
    def params(self) -> int:
        return sum(parameter.numel() for parameter in self.net.parameters())

    def train_epoch(self) -> None:
        """Train, validate and add a line to `history`. Raises `DivergedError`."""
        started, config = time.perf_counter(), self.config
        epoch, steps = len(self.history) + 1, config.steps_per_epoch
        totals = torch.zeros(2, dtype=torch.float64, device=self.team.device)
        self.net.train()
        with self._seeded(epoch) as data_seed:
            batches = self.training.augmented(config.batch_size, config.data.shift, data_seed)
            for step, (images, labels) in enumerate(batches, (epoch - 1) * steps):
                lr = learning_rate(config.train, step, config.train.epochs * steps)
                totals += self.step(images, labels, lr)
            loss, cross_entropy = (self.team.sum(totals) / steps).tolist()
            trained = time.perf_counter()
            line = {"epoch": epoch, "loss": loss, "cross_entropy": cross_entropy, "lr": lr}
            line |= self._kls() | self._validate(last=epoch == config.train.epochs)
        for name, value in line.items():
            if not math.isfinite(value):
                raise DivergedError(f"diverged in epoch {epoch}: {name} is {value}; lower train.lr")
        line |= {"train_seconds": trained - started, "seconds": time.perf_counter() - started}
        self.history.append(line)

    def step(self, images: Tensor, labels: Tensor, lr: float) -> Tensor:
        """One update from this worker's share of a batch. Returns its share of the two losses.

        The loss is Equation 7 of De Sousa Ribeiro et al. 2020, negated, per training image.
        """
        logits = self.net(images)
        wanted = (len(labels), len(self.config.data.source.classes))
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            got = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"the model should return {list(wanted)} logits, not {got}")
        cross_entropy = F.cross_entropy(logits, labels, reduction="sum") / self.config.batch_size
        loss = cross_entropy
        if callable(kl := getattr(self.net, "kl", None)):
            loss = loss + kl() * (self.config.train.beta / len(self.training) / self.team.size)
        self.optimiser.zero_grad()
        loss.backward()
        self.team.sum_gradients(self.net)
        self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.step()
        return torch.stack([loss, cross_entropy]).detach()

    def test(self) -> dict[str, float]:
        """Score on the test set, if this run was given one."""
        if self.data.test is None:
            return {}
        feed = Feed(self.data.test, self.config.data.size, self.team)
        with self._seeded(epoch=0):
            error, loss = evaluate(self.net, feed, self.config.batch_size)
        return {"test_error": error, "test_loss": loss}

    def checkpoint(self) -> Checkpoint:
        state = {} if self.finished else self.optimiser.state_dict()["state"]
        return Checkpoint(
            self.config,
            list(self.config.data.source.classes),
            self.config.data.source.channels,
            self.history,
            self.net.state_dict(),
            {f"{index}/{name}": value for index in state for name, value in state[index].items()},
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in checkpoint.optimiser.items():
            index, name = key.split("/")
            state.setdefault(int(index), {})[name] = value
        self.net.load_state_dict(checkpoint.weights)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        self.history = list(checkpoint.history)

    def _validate(self, last: bool) -> dict[str, float]:
        batch_size = self.config.batch_size
        if callable(recalibrate := getattr(self.net, "recalibrate", None)):
            batches = self.training.in_order(batch_size, calibration_images(self.config, last))
            recalibrate(images for images, _ in batches)
        error, loss = evaluate(self.net, self.validation, batch_size)
        return {"val_error": error, "val_loss": loss}

    @torch.no_grad()
    def _kls(self) -> dict[str, float]:
        if callable(layer_kls := getattr(self.net, "layer_kls", None)):
            kls = layer_kls().tolist()
            return {"kl": sum(kls)} | {f"kl_layer{n}": kl for n, kl in enumerate(kls, 1)}
        return {"kl": float(kl())} if callable(kl := getattr(self.net, "kl", None)) else {}

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[int]:
        """Seed torch alike on every worker, so that they share each sample of z.

        Yields a second seed for the data, and leaves the caller's random state as it was.
        """
        model_seed, data_seed = np.random.SeedSequence([self.seed, epoch]).generate_state(2)
        on_gpu = self.team.device.type == "cuda"
        with torch.random.fork_rng([self.team.device] if on_gpu else []):
            torch.default_generator.manual_seed(int(model_seed))
            if on_gpu:
                with torch.cuda.device(self.team.device):
                    torch.cuda.manual_seed(int(model_seed))
            yield int(data_seed)
