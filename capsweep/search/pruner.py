"""Asynchronous successive halving."""

import math

import optuna

_FIRST_RUNG = 0.25  # of the epochs; the next rungs lie at twice the one before


class Pruner:
    """At each rung a trial goes on only if it is in the better half of those that got there.

    It has an Optuna study of its own, because one with several objectives cannot prune.
    """

    def __init__(self, fewest_epochs: int) -> None:
        halving = optuna.pruners.SuccessiveHalvingPruner(
            min_resource=math.ceil(_FIRST_RUNG * fewest_epochs), reduction_factor=2
        )
        self.study = optuna.create_study(pruner=halving, sampler=optuna.samplers.RandomSampler(0))
        self.trials: dict[int, optuna.Trial] = {}
        self.epochs: dict[int, int] = {}  # the last that was judged, by trial
        self.verdicts: dict[tuple[int, int], bool] = {}

    def is_hopeless(self, number: int, epoch: int, value: float) -> bool:
        """Judge a trial's mean over seeds. An epoch that is replayed keeps its verdict."""
        if epoch > self.epochs.get(number, 0):
            if number not in self.trials:
                self.trials[number] = self.study.ask()
            self.epochs[number] = epoch
            self.trials[number].report(value, epoch)
            self.verdicts[number, epoch] = self.trials[number].should_prune()
        return self.verdicts.get((number, epoch), False)
