"""Simulated test results of two rows, whose true metrics are known.

An image is right if its margin is above 0. The margin is the row's skill, plus its seed's luck,
plus a standard normal difficulty, of which rows and seeds share most. A third of the objects are
positive, and a model's score is the margin towards that class.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from capsweep.tables.resampling import Tested

COMMON, OF_THE_ROW, OF_THE_SEED = 0.7, 0.15, 0.15  # shares of the difficulty's variance
RIVAL = 1.25  # the second row's error, as a multiple of the first's


@dataclass(frozen=True)
class Design:
    objects: int
    images: tuple[int, int] = (1, 1)  # the fewest and the most of an object
    alike: float = (
        0  # the share of the difficulty's variance that an object's images have in common
    )
    seeds: int = 3
    luck: float = 0.05  # the deviation of a seed's skill
    folds: int = 1


def skill_for(error: float, design: Design) -> float:
    return -ndtri(error / 100) * np.hypot(1, design.luck)


def truth(kind: str, error: float, design: Design) -> float:
    """In percent, over all objects and seeds."""
    if kind == "auc":
        return 100 * ndtr(2 * skill_for(error, design) / np.sqrt(2 + 4 * design.luck**2))
    return error if kind == "error" else 100 - error


def two_rows(error: float, design: Design, rng: np.random.Generator) -> list[list[list[Tested]]]:
    """By row, seed and fold, on one new test set."""
    sizes = rng.integers(*design.images, design.objects, endpoint=True)
    objects = np.repeat(np.arange(design.objects), sizes)
    labels = (objects < design.objects / 3).astype(int)

    def difficulty(share: float) -> np.ndarray:
        of_objects = rng.normal(0, np.sqrt(share * design.alike), design.objects)
        return of_objects[objects] + rng.normal(
            0, np.sqrt(share * (1 - design.alike)), len(objects)
        )

    common = difficulty(COMMON)
    rows = []
    for rate in (error, RIVAL * error):
        of_the_row = skill_for(rate, design) + common + difficulty(OF_THE_ROW)
        seeds = []
        for _ in range(design.seeds):
            margins = of_the_row + rng.normal(0, design.luck) + difficulty(OF_THE_SEED)
            seeds.append(_folds(labels, margins, objects, design.folds))
        rows.append(seeds)
    return rows


def _folds(
    labels: np.ndarray, margins: np.ndarray, objects: np.ndarray, folds: int
) -> list[Tested]:
    scores = ndtr(np.where(labels == 1, margins, -margins))
    probabilities = np.stack([1 - scores, scores], 1)
    said = probabilities.argmax(1)
    tested = []
    for fold in range(folds):
        own = objects % folds == fold
        tested.append(
            Tested(labels[own], said[own], said[own], probabilities[own], objects[own], 1)
        )
    return tested
