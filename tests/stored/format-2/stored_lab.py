"""The user's code of the stored study. Its digest is in the records, so leave it as it is."""

import numpy as np
from sklearn.datasets import load_digits
from torch import nn


def build(channels, size, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, classes))


def sureness(probabilities, labels):
    return probabilities[np.arange(len(labels)), labels].mean()


def write_images(path):
    """Four views of each of 30 patients. Ten of the images are copies."""
    digits = load_digits()
    rows = np.concatenate([np.flatnonzero(digits.target == label)[:40] for label in range(3)])
    rows[4::12] = rows[0::12]
    images = (digits.images[rows] * 15).astype(np.uint8)
    np.savez(path, x=images, y=digits.target[rows], patient=np.arange(120) // 4)
