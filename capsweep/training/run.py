"""Training one config with one seed."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsweep.data.folds import fold
from capsweep.data.generated_sets import rotated
from capsweep.data.loader import Loader
from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.sizes import as_size
from capsweep.data.splits import Splits
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import probing
from capsweep.evaluation.reloading import check_saved_copy
from capsweep.evaluation.scoring import Scorer, test_scores
from capsweep.heartbeat import Pace
from capsweep.metrics import MAIN
from capsweep.models.optional_methods import check_methods, find_method
from capsweep.models.pretrained import without_pretrained_weights
from capsweep.models.unsupervised.probed import Probed
from capsweep.planning.runs import best_line
from capsweep.records.checkpoint import BEST, MATCHED, Checkpoint, Snapshots
from capsweep.records.record import TestResults
from capsweep.study.configs import build_net, files_read_by_the_model, own_code_digest
from capsweep.study.own_functions import own_functions
from capsweep.study.resources import Resources
from capsweep.study.schema import Config
from capsweep.study.search_settings import FIRST_SEARCH_SEED
from capsweep.training import schedules
from capsweep.training.cuda_graph import graph_for
from capsweep.training.decoys import with_decoys
from capsweep.training.loss import bound, class_weights
from capsweep.training.own_augmentation import OwnAugmentation
from capsweep.training.own_loss import OwnLoss
from capsweep.training.seeding import seeded
from capsweep.training.shared_norm import share_batch_statistics
from capsweep.training.step import Learner
from capsweep.training.warm_start import starting_weights

CALIBRATION_IMAGES = 512  # before a validation
FINAL_CALIBRATION_IMAGES = 4096  # before the last epoch's, whose model is kept
_OF_THE_MODEL = ("epoch", "elbo", "kl")


class DivergedError(ArithmeticError):
    """A loss is not finite."""


def train(config: Config, seed: int, data: Splits, device: str = "cpu") -> "Run":
    """Train to the end. On a CPU, the same arguments and thread count give the same numbers."""
    run = Run(config, seed, data, WorkerGroup(torch.device(device)))
    while not run.finished:
        run.train_epoch()
    return run


def count_params(config: Config, channels: int, classes: int) -> int:
    with torch.random.fork_rng([]):
        return sum(weights.numel() for weights in build_net(config, channels, classes).parameters())


def _one_fold(data: Splits, config: Config, number: int) -> Splits:
    kept, held = fold(data.train, data.unrotated_val or data.val, config.data, number)
    return replace(data, train=kept, val=rotated(held, config.data.rotation), unrotated_val=held)


def _carried_over(validation: dict[str, float]) -> dict[str, float]:
    """`match_error` is not measured again once the target is matched, so its last value stays."""
    if "match_error" in validation:
        return {"match_error": validation["match_error"]}
    return {}


class Run:
    """A run that advances an epoch at a time, so that it can be pruned, saved and resumed.

    Only a `final` run is refitted, and only the others take a fold.
    `resources` may turn on a GPU's fast paths. `retries` counts its earlier deaths in this epoch.
    """

    def __init__(
        self,
        config: Config,
        seed: int,
        data: Splits,
        group: WorkerGroup,
        final: bool = True,
        resources: Resources | None = None,
        retries: int = 0,
    ) -> None:
        if config.data.folds and not final:
            data = _one_fold(data, config, (seed - FIRST_SEARCH_SEED) % config.data.folds)
        self.config = config
        self.seed = seed
        self.data = data
        self.group = group
        self.resources = resources or Resources()
        self.history: list[dict[str, float]] = []
        self.snapshots = Snapshots()
        self._pace = Pace(group.device.type == "cuda", retries)
        self.validates = not (final and config.data.refit)
        images = data.training(config.data, seed, final)
        preprocessing = Preprocessing.of(config.data, data.channels)
        pairs = Pairs(images, config.data.pairs, seed=0) if config.data.paired else None
        augment = OwnAugmentation.of(config, preprocessing)
        self.training = Loader(
            pairs or images, preprocessing, group, True, config.train.mixup, augment
        )
        self.batch_size = min(config.train.batch_size, len(images))
        self.steps_per_epoch = len(images) // self.batch_size  # the rest differ by epoch
        with self._seeded(epoch=0):
            self.net = build_net(config, data.channels, len(data.classes)).to(group.device)
        check_methods(self.net)
        if self.resources.triton and group.device.type == "cuda" and hasattr(self.net, "use_form"):
            self.net.use_form("triton")  # type: ignore[operator]
        if group.size > 1:
            share_batch_statistics(self.net)
        classes = len(data.classes)
        weights = None
        if config.train.class_weights:
            weights = class_weights(config.train.class_weights, images.labels, classes)
        own_loss = OwnLoss.of(config, group, self.batch_size)
        self.learner = Learner(
            self.net,
            preprocessing,
            classes,
            self.batch_size,
            group,
            config.train,
            weights,
            own_loss,
        )

    @property
    def finished(self) -> bool:
        settings = self.config.train
        epoch = len(self.history)
        if not epoch:
            return False
        if settings.patience and epoch - best_line(self.history)["epoch"] >= settings.patience:
            return True
        return self._stops_at(self.history[-1]) or epoch >= settings.epochs

    @property
    def params(self) -> int:
        return sum(parameter.numel() for parameter in self.net.parameters())

    def train_epoch(self) -> None:
        """Train, validate and add a line to `history`. Raises `DivergedError`.

        The epoch ends early if a check finds that `train.target_error` is reached on validation.
        """
        started = time.perf_counter()
        settings = self.config.train
        epoch = len(self.history) + 1
        earlier_steps = (epoch - 1) * self.steps_per_epoch
        rows = self.schedule(epoch)
        validation = self.history[-1] if self.history else {}
        totals = torch.zeros((), dtype=torch.float64)
        taken = 0
        training_seconds = 0.0
        with self._seeded(epoch) as data_seed:
            batches = self.training.shuffled(self.batch_size, data_seed, epoch - 1)
            inputs = ([*batch, row] for batch, row in zip(batches, rows, strict=True))
            while taken < self.steps_per_epoch and not self._stops_at(validation):
                resumed = time.perf_counter()
                gap = self._steps_to_next_check(earlier_steps + taken, validation)
                steps = int(min(gap, self.steps_per_epoch - taken))
                totals = totals + self.take_steps(itertools.islice(inputs, steps))
                taken += steps
                training_seconds += time.perf_counter() - resumed
                is_last = epoch == settings.epochs and taken == self.steps_per_epoch
                validation = _carried_over(validation) | self._validate(is_last)

        mean_losses = self.group.sum(totals.to(self.group.device)) / taken
        loss, *terms = mean_losses.tolist()
        last = schedules.Schedule(*rows[taken - 1].cpu())
        line = {"epoch": epoch, "loss": loss, "lr": float(last.lr), "beta": float(last.beta)}
        line |= bound(self.net, terms, len(self.training))
        line |= validation
        for name, value in line.items():
            if not math.isfinite(value):
                raise DivergedError(f"diverged in epoch {epoch}: {name} is {value}; lower train.lr")
        line["steps"] = earlier_steps + taken
        line["train_seconds"] = training_seconds
        line["seconds"] = time.perf_counter() - started
        self.history.append(line)
        if settings.keep == "best":
            self._keep_the_best()

    def schedule(self, epoch: int) -> Tensor:
        """A row for each of the epoch's steps, with the fields of a `Schedule`."""
        settings = self.config.train
        total = settings.epochs * self.steps_per_epoch
        per_image = 1 / len(self.training)
        rows = []
        for step in range((epoch - 1) * self.steps_per_epoch, epoch * self.steps_per_epoch):
            lr = schedules.learning_rate(settings, step, total)
            beta = schedules.beta(settings, step, total)
            rows.append([lr, beta, step / total, per_image])
        return torch.tensor(rows, dtype=torch.float32, device=self.group.device)

    def take_steps(self, inputs: Iterator[list[Tensor]]) -> Tensor:
        """Take a step for each input, wait for the device, and return the sums of the losses."""
        first = next(inputs)
        self.net.train()
        totals: Tensor | int = 0
        with self._pace.training():
            with self._stepper(first) as step:
                for one in itertools.chain([first], inputs):
                    totals = totals + step(*one).to(torch.float64, copy=True)
                    self._pace.note_step()
            return torch.as_tensor(totals).cpu()

    def test(self, names: Sequence[str] | None = None) -> TestResults:
        """Score on these test sets, or on all that this run was given."""
        with self._seeded(epoch=0):
            return test_scores(
                self.net, self.snapshots, self.config, self.data, self.group, self.seed, names
            )

    def pictures(self) -> dict[str, bytes]:
        """An unsupervised model's PNG files by name: after epochs 1, 2, 4, ..., and the last."""
        epoch = len(self.history)
        is_due = epoch.bit_count() <= 1 or self.finished
        if not isinstance(self.net, Probed) or not is_due:
            return {}
        with self._seeded(epoch=0):
            drawn = probing.pictures(
                self.net, Loader(self.data.val, self.learner.preprocessing, self.group)
            )
            return {f"{name}-epoch{epoch:04}.png": content for name, content in drawn}

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.config,
            list(self.data.classes),
            self.data.channels,
            self.history,
            self.net.state_dict(),
            {} if self.finished else self.learner.optimiser.state,
            as_size(self.training.images.batch(np.zeros(1, np.int64))[0].shape[2:]),
            own_code_digest(self.config),
            dict(self.data.decoding),
            self.snapshots.tensors,
            self._known_answer(),
            read=files_read_by_the_model(self.config),
        )

    def _known_answer(self) -> list[float] | None:
        """The logits of a fixed pattern, for a finished model of the user's own.

        Raises `InputError` if a saved copy would give other logits.
        """
        if not self.finished or own_code_digest(self.config) is None:
            return None
        channels = self.data.channels
        with self._seeded(epoch=1), without_pretrained_weights():
            copy = build_net(self.config, channels, len(self.data.classes)).to(self.group.device)
            return check_saved_copy(self.net, copy, channels, self.config.data.size)

    def start_from(self, content: bytes) -> None:
        """Take the weights of `train.init_from`'s checkpoint. The optimiser starts afresh."""
        weights = starting_weights(content, self.config, self.data.channels, [*self.data.classes])
        self.net.load_state_dict(weights, strict=False)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.net.load_state_dict(checkpoint.weights)
        self.learner.optimiser.load(checkpoint.optimiser)
        self.history = list(checkpoint.history)
        self.snapshots = Snapshots(checkpoint.snapshots)

    @property
    def _is_matching(self) -> bool:
        return self.data.matching is not None and MATCHED not in self.snapshots

    def _steps_to_next_check(self, step: int, validation: dict[str, float]) -> float:
        """The steps until `train.target_error` is next checked; infinite if it is not sought."""
        if self.config.data.match_on_test and not self._is_matching:
            return math.inf
        error = validation.get("match_error", validation.get(MAIN, 100))
        return schedules.steps_to_next_check(self.config.train, step, error)

    def _stops_at(self, line: dict[str, float]) -> bool:
        """A run that is matched on test images goes on, so that its end can be reported too."""
        return bool(line.get("reached_target")) and not self.config.data.match_on_test

    def _keep_the_best(self) -> None:
        """The last line keeps its own metrics, and gains the kept model's as `kept_val_error`."""
        best = best_line(self.history)
        if best is self.history[-1]:
            self.snapshots.take(BEST, self.net)
        if self.finished:
            self.snapshots.restore(BEST, self.net)
            names = [name for name in best if name.startswith("val_") or name in _OF_THE_MODEL]
            for name in names:
                self.history[-1][f"kept_{name}"] = best[name]

    def _stepper(self, example: list[Tensor]) -> AbstractContextManager[Callable[..., Tensor]]:
        if not self.resources.cuda_graph:
            return nullcontext(self.learner.step)
        code = [own.files_read() for own in own_functions(self.config).values()]
        shape = repr((self.config.step_shape(), code, self.learner.classes, self.resources))
        return graph_for(shape, self.learner, example).standing_in_for(self.learner)

    def _calibration_batches(self, wanted: int) -> Iterator[Sequence[Any]]:
        """Each starts with its images."""
        whole = min(math.ceil(wanted / self.batch_size), self.steps_per_epoch) * self.batch_size
        if self.config.calibrates_on_augmented_images:
            return probing.augmented_batches(self.training, self.batch_size, whole)
        return self.training.in_order(self.batch_size, whole, self.config.data.rotation)

    def _validate(self, last: bool) -> dict[str, float]:
        recalibrate = find_method(self.net, "recalibrate")
        if recalibrate is not None:
            wanted = FINAL_CALIBRATION_IMAGES if last else CALIBRATION_IMAGES
            batches = self._calibration_batches(wanted)
            with self._seeded(epoch=0):  # so that a check draws nothing from the training's stream
                recalibrate(with_decoys(batch, self.config.train.decoys) for batch, *_ in batches)
        if isinstance(self.net, Probed):
            most = probing.FINAL_PROBE_IMAGES if last else probing.PROBE_IMAGES
            probing.fit_probes(self.net, self.training, self.batch_size, most)
        scorer = Scorer(self.net, self.config, self.data, self.group)
        metrics = scorer.validation() if self.validates else {}
        target = self.config.train.target_error
        if target is not None and self._is_matching:
            metrics["match_error"] = scorer.match_error()
            if metrics["match_error"] <= target:
                self.snapshots.take(MATCHED, self.net)
        if self.data.matching is not None:
            metrics["reached_target"] = float(MATCHED in self.snapshots)
        elif target is not None and not self.config.data.match_on_test:
            metrics["reached_target"] = float(metrics[MAIN] <= target)
        return metrics

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[int]:
        """Seed alike on every worker, so that they share each sample of z.

        Yields a second seed for the data, and leaves the caller's random state as it was.
        """
        model_seed, data_seed = np.random.SeedSequence([self.seed, epoch]).generate_state(2)
        with seeded(int(model_seed), self.group.device):
            yield int(data_seed)
