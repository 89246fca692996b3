"""Which images are copies of one picture: identical, or resized or compressed again.

Copies lie close together, and far from every other image. A limit on the distance alone would
join all the images of a uniform set, or all the views of a turning object.

SciPy is imported where it is used, as it would add 0.2 s to the start of every worker.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import LazyPixels, Pixels, Rows
from capsweep.data.sizes import centred

Floats = NDArray[np.float32]

_SIDE = 12  # of a thumbnail's grey part
_COLOUR_SIDE = 3
_GREY = _SIDE**2
_SEARCH_DIMENSIONS = 12
_NEIGHBOURS = 24  # an image's copies are found if it has fewer, identical ones aside
_CLOSE = 0.25  # the most that a copy differs, as a share of the image's own deviation
# The next image is at least this many times as far: for a likely copy, and for a sure one.
_LIKELY_GAP = 2.25
_SURE_GAP = 4
_BLOCK_VALUES = 2**18  # so that a block stays in the processor's cache


def find_copies(
    pixels: Pixels | LazyPixels, hashes: NDArray[np.uint64], labels: Rows, filled: Rows
) -> dict[str, Rows]:
    """The attributes `_likely_copy` and `_copy`: numbers that are equal for copies.

    Only the `filled` height and width of each image count, since padding would make all look alike.
    """
    _, firsts, distinct_of_row = np.unique(hashes, return_index=True, return_inverse=True)
    class_sizes = np.bincount(labels[firsts])[labels[firsts]]
    most_copies = np.maximum(class_sizes // 3 - 1, 1)  # more is a class of images that look alike
    pairs, gaps = _close_pairs(_thumbnails(pixels[firsts], filled[firsts]), most_copies)
    return {
        "_likely_copy": connected(len(firsts), pairs)[distinct_of_row],
        "_copy": connected(len(firsts), pairs[gaps > _SURE_GAP])[distinct_of_row],
    }


def connected(count: int, pairs: Rows) -> Rows:
    """A number for each of `count` things, equal for those that the [N, 2] pairs join."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _thumbnails(pixels: Pixels | LazyPixels, filled: Rows) -> Floats:
    """A row for each image: its grey values, then how each channel differs from grey."""
    _, channels, *shape = pixels.shape
    thumbnails = np.empty((len(filled), _GREY + channels * _COLOUR_SIDE**2), np.float32)
    step = max(1, _BLOCK_VALUES // math.prod(pixels.shape[1:]))
    for inner in np.unique(filled, axis=0):
        alike = np.flatnonzero((filled == inner).all(1))
        for start in range(0, len(alike), step):
            rows = alike[start : start + step]
            images = np.asarray(pixels[rows])[:, :, *centred(inner, shape)].astype(np.float32)
            grey = _shrunk(images, _SIDE).mean(1)
            colour = _shrunk(images, _COLOUR_SIDE)
            colour -= colour.mean(1, keepdims=True)
            thumbnails[rows, :_GREY] = grey.reshape(len(rows), -1)
            thumbnails[rows, _GREY:] = colour.reshape(len(rows), -1)
    return thumbnails


def _shrunk(images: Floats, side: int) -> Floats:
    height, width = images.shape[2:]
    return _filter(height, side) @ images @ _filter(width, side).T


@lru_cache(maxsize=8)
def _filter(before: int, after: int) -> Floats:
    """[after, before]: a triangle filter that resizes one axis."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    distances = np.abs(np.arange(before) - centres[:, None]) / max(before / after, 1)
    weights = (1 - distances).clip(0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _close_pairs(thumbnails: Floats, most_copies: Rows) -> tuple[Rows, Floats]:
    """[N, 2] pairs of an image and a likely copy, and for each the gap to farther images.

    A gap is the ratio of one neighbour's distance to that of the neighbour before it.
    """
    pairs = [np.zeros((0, 2), np.int64)]
    widths = [np.zeros(0, np.float32)]
    if len(thumbnails) < 3:
        return pairs[0], widths[0]
    limits = _CLOSE * thumbnails[:, :_GREY].std(1)
    neighbours = _neighbours(thumbnails)
    blurs = thumbnails[:, :_GREY] @ _half_laplacian()
    step = max(1, _BLOCK_VALUES // (_NEIGHBOURS * thumbnails.shape[1]))
    for start in range(0, len(thumbnails), step):
        near = neighbours[start : start + step]
        rows = np.arange(start, start + len(near))
        difference = thumbnails[near] - thumbnails[rows, None]
        distances = _distances(difference, blurs[near] + blurs[rows, None])
        near = np.take_along_axis(near, distances.argsort(1), 1)
        distances.sort(1)
        inner, outer = distances[:, :-1], distances[:, 1:]
        is_close = inner <= limits[rows, None]
        is_among_few = np.arange(inner.shape[1]) < most_copies[rows, None]
        gaps = np.where(is_close & is_among_few, outer / inner.clip(1e-6), 0)
        widest_beyond = np.maximum.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]
        row, place = np.nonzero(widest_beyond > _LIKELY_GAP)
        pairs.append(np.stack([rows[row], near[row, place]], axis=1))
        widths.append(widest_beyond[row, place])
    return np.concatenate(pairs), np.concatenate(widths)


def _neighbours(thumbnails: Floats) -> Rows:
    """Each row's nearest rows, by the first principal components alone."""
    from scipy.spatial import KDTree

    sample = thumbnails[:: max(1, len(thumbnails) // 5000)]
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_SEARCH_DIMENSIONS:]
    points = thumbnails @ axes.astype(np.float32)
    count = min(_NEIGHBOURS + 1, len(points))
    nearest = KDTree(points).query(points, count, eps=1, workers=-1)[1]
    # An image is its own nearest, unless another one ties with it.
    is_itself = nearest[:, 1:] == np.arange(len(points))[:, None]
    return np.where(is_itself, nearest[:, :1], nearest[:, 1:])


def _half_laplacian() -> Floats:
    """[grey values, grey values]: its products with two thumbnails add up to their mean's blur."""
    steps = np.diff(np.eye(_SIDE, dtype=np.float32), axis=0)
    along_one_axis = -steps.T @ steps
    unchanged = np.eye(_SIDE, dtype=np.float32)
    return (np.kron(along_one_axis, unchanged) + np.kron(unchanged, along_one_axis)) / 2


def _distances(difference: Floats, blur: Floats) -> Floats:
    """The root mean square difference, less what a change of sharpness explains."""
    explained = _dot(difference[..., :_GREY], blur) ** 2 / _dot(blur, blur).clip(1e-6)
    return np.sqrt((_dot(difference, difference) - explained).clip(0) / _GREY)


def _dot(one: Floats, other: Floats) -> Floats:
    return np.einsum("...i,...i->...", one, other)
