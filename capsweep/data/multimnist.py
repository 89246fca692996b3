"""Overlapping pairs of digits, made on the fly: Sabour et al. 2017, section 6.1."""

import numpy as np

from capsweep.data.images import Images, Pixels, Rows
from capsweep.data.sampling import uniform

SHIFT = 4


class Pairs:
    """Pair n has digit n mod N, and a partner of another class from the same split.

    Each is moved by up to four pixels on a larger canvas. Only the digits are held in memory.
    """

    framed = False

    def __init__(self, digits: Images, per_digit: int, seed: int) -> None:
        self.digits = digits
        self.per_digit = per_digit
        self.seed = seed
        self._by_class = np.argsort(digits.labels, kind="stable")
        self._sizes = np.bincount(digits.labels)

    def __len__(self) -> int:
        return len(self.digits) * self.per_digit

    def batch(self, rows: Rows) -> tuple[Pixels, Rows]:
        """The labels are [batch, 2]."""
        members = self.members(rows)
        _, channels, height, width = self.digits.pixels.shape
        canvas = np.zeros((len(rows), channels, height + 2 * SHIFT, width + 2 * SHIFT), np.uint16)
        corners = (uniform(rows, self.seed, 5)[1:] * (2 * SHIFT + 1)).astype(int).reshape(2, 2, -1)
        for chosen, (tops, lefts) in zip(members.T, corners, strict=True):
            digits = np.asarray(self.digits.pixels[chosen])
            for image, digit, top, left in zip(canvas, digits, tops, lefts, strict=True):
                image[:, top : top + height, left : left + width] += digit
        return canvas.clip(max=255).astype(np.uint8), self.digits.labels[members]

    def members(self, rows: Rows) -> Rows:
        """[batch, 2]: the digits of each pair."""
        first = rows % len(self.digits)
        own = self.digits.labels[first]
        # Draw a place among the digits sorted by class, and skip the first digit's own class.
        size = self._sizes[own]
        start = np.cumsum(self._sizes)[own] - size
        place = (uniform(rows, self.seed, 1)[0] * (len(self.digits) - size)).astype(np.int64)
        place = np.where(place >= start, place + size, place)
        return np.stack([first, self._by_class[place]], axis=1)
