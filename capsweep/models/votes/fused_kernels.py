"""The Triton kernels of `fused.py`, which keep each vote in registers.

Sizes are arguments, not constants, so one compilation serves every width. Shapes are those of
`base.py`; a tile is [Q or C, R, images], with the pose padded to a power of two. With PER_IMAGE,
z has a batch axis. With RAW, every part is fully active and sums are not divided by the support.
`width` is that of the parts' grid, and `rows` and `columns` are the parents'.
"""

import triton
import triton.language as tl

IMAGES = 32  # in a tile
SIZES = [
    "width", "kernel_height", "kernel_width", "stride", "rows", "columns",
    "parts", "parents", "batch",
]  # fmt: skip


@triton.jit
def _votes(  # type: ignore[no-untyped-def]
    poses, weights, part, link, images, batch, POSE: tl.constexpr, WIDE: tl.constexpr
):
    axis = tl.arange(0, WIDE)
    seen = (axis < POSE)[:, None] & (images < batch)[None, :]
    votes = tl.zeros((WIDE, WIDE, images.shape[0]), poses.dtype.element_ty)
    for c in tl.static_range(POSE):
        rows = (part * POSE + c) * POSE + axis
        column = tl.load(poses + rows[:, None] * batch + images[None, :], seen, 0.0)
        row = tl.load(weights + (link * POSE + c) * POSE + axis, axis < POSE, 0.0)
        votes += row[:, None, None] * column[None, :, :]
    return votes


@triton.jit
def _tile(images, batch, POSE: tl.constexpr, WIDE: tl.constexpr):  # type: ignore[no-untyped-def]
    """Where a pose's entries lie, from its start, and which of them exist."""
    column, row = tl.arange(0, WIDE)[:, None, None], tl.arange(0, WIDE)[None, :, None]
    places = (column * POSE + row) * batch + images[None, None, :]
    return places, (column < POSE) & (row < POSE) & (images < batch)[None, None, :]


@triton.jit
def _activations(active, part, images, batch, RAW: tl.constexpr):  # type: ignore[no-untyped-def]
    if RAW:
        found = (images < batch).to(active.dtype.element_ty)
    else:
        found = tl.load(active + part * batch + images, images < batch, 0.0)
    return found


@triton.jit
def _connection(z, entry, images, batch, PER_IMAGE: tl.constexpr):  # type: ignore[no-untyped-def]
    if PER_IMAGE:
        found = tl.load(z + entry * batch + images, images < batch, 0.0)
    else:
        found = tl.load(z + entry)
    return found


@triton.jit(do_not_specialize=SIZES)
def sum_votes(  # type: ignore[no-untyped-def]
    active, poses, z, weights, support, mean, variance, log_variance,
    width, kernel_height, kernel_width, stride, rows, columns, parts, parents, batch,
    POSE: tl.constexpr, WIDE: tl.constexpr, IMAGES: tl.constexpr,
    SUPPORT_FLOOR: tl.constexpr, VARIANCE_FLOOR: tl.constexpr,
    PER_IMAGE: tl.constexpr, RAW: tl.constexpr,
):  # fmt: skip
    """One program for each parent and tile of images."""
    parent = tl.program_id(0).to(tl.int64)
    position, images = parent // parents, tl.program_id(1) * IMAGES + tl.arange(0, IMAGES)
    total = tl.zeros((IMAGES,), poses.dtype.element_ty)
    first = tl.zeros((WIDE, WIDE, IMAGES), poses.dtype.element_ty)
    second = tl.zeros((WIDE, WIDE, IMAGES), poses.dtype.element_ty)
    for k in range(kernel_height * kernel_width):
        y = position // columns * stride + k // kernel_width
        x = position % columns * stride + k % kernel_width
        for i in range(parts):
            part, link = (y * width + x) * parts + i, (k * parts + i) * parents + parent % parents
            entry = position * kernel_height * kernel_width * parts * parents + link
            share = _activations(active, part, images, batch, RAW)
            share *= _connection(z, entry, images, batch, PER_IMAGE)
            votes = _votes(poses, weights, part, link, images, batch, POSE, WIDE)
            total += share
            first += share[None, None, :] * votes
            second += share[None, None, :] * votes * votes
    places, exists = _tile(images, batch, POSE, WIDE)
    if not RAW:
        scale = (1 / tl.maximum(total, SUPPORT_FLOOR))[None, None, :]
        first *= scale
        second = second * scale - first * first
        second = tl.where(second < 0, 0, second) + VARIANCE_FLOOR
        logs = tl.sum(tl.sum(tl.where(exists, tl.log(second), 0), 0), 0) / (POSE * POSE)
        tl.store(log_variance + parent * batch + images, logs, images < batch)
    tl.store(support + parent * batch + images, total, images < batch)
    tl.store(mean + parent * POSE * POSE * batch + places, first, exists)
    tl.store(variance + parent * POSE * POSE * batch + places, second, exists)


@triton.jit(do_not_specialize=SIZES)
def score_votes(  # type: ignore[no-untyped-def]
    active, poses, z, weights, centres, linears, quadratics, offsets,
    d_active, d_poses, d_z, d_weights,
    width, kernel_height, kernel_width, stride, rows, columns, parts, parents, batch,
    POSE: tl.constexpr, WIDE: tl.constexpr, IMAGES: tl.constexpr,
    RAW: tl.constexpr,
):  # fmt: skip
    """The backward pass where each image has its own z, which leaves no matrix product to take.

    One program for each part and tile of images, which visits all of that part's parents.
    """
    part, tile = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    images, axis = tile * IMAGES + tl.arange(0, IMAGES), tl.arange(0, WIDE)
    places, exists = _tile(images, batch, POSE, WIDE)
    own_active = _activations(active, part, images, batch, RAW)
    own_pose = tl.load(poses + part * POSE * POSE * batch + places, exists, 0.0)
    d_own_active, d_own_pose = tl.zeros_like(own_active), tl.zeros_like(own_pose)
    links = kernel_height * kernel_width * parts * parents
    for k in range(kernel_height * kernel_width):
        y, x = part // parts // width - k // kernel_width, part // parts % width - k % kernel_width
        inside = (y >= 0) & (x >= 0) & (y < rows * stride) & (x < columns * stride)
        if inside & (y % stride == 0) & (x % stride == 0):
            position = y // stride * columns + x // stride
            for j in range(parents):
                parent, link = position * parents + j, (k * parts + part % parts) * parents + j
                at = parent * POSE * POSE * batch + places
                slot = (tile * rows * columns + position) * links + link
                votes = _votes(poses, weights, part, link, images, batch, POSE, WIDE)
                votes -= tl.load(centres + at, exists, 0.0)
                bend = tl.load(quadratics + at, exists, 0.0) * votes
                slope = tl.load(linears + at, exists, 0.0) + bend
                entry = position * links + link
                connection = tl.load(z + entry * batch + images, images < batch, 0.0)
                if not RAW:
                    score = tl.load(offsets + parent * batch + images, images < batch, 0.0)
                    score += tl.sum(tl.sum(slope * votes, 0), 0)
                    d_own_active += connection * score
                    tl.store(d_z + entry * batch + images, own_active * score, images < batch)
                d_votes = (connection * own_active)[None, None, :] * (slope + bend)
                square = (axis < POSE)[:, None] & (axis < POSE)[None, :]
                entries = axis[:, None] * POSE + axis[None, :]
                matrix = tl.load(weights + link * POSE * POSE + entries, square, 0.0)
                d_own_pose += tl.sum(matrix[:, :, None, None] * d_votes[None, :, :, :], 1)
                d_matrix = tl.sum(tl.sum(own_pose[:, None, :, :] * d_votes[None, :, :, :], 2), 2)
                tl.store(d_weights + slot * POSE * POSE + entries, d_matrix, square)
    if not RAW:
        tl.store(d_active + part * batch + images, d_own_active, images < batch)
    tl.store(d_poses + part * POSE * POSE * batch + places, d_own_pose, exists)


@triton.jit(do_not_specialize=SIZES)
def rate_votes(  # type: ignore[no-untyped-def]
    poses, weights, centres, linears, quadratics, scores,
    width, kernel_height, kernel_width, stride, rows, columns, parts, parents, batch,
    POSE: tl.constexpr, WIDE: tl.constexpr, IMAGES: tl.constexpr,
):  # fmt: skip
    """Each vote's value under its parent's quadratic. One program for each parent and tile."""
    parent = tl.program_id(0).to(tl.int64)
    position, images = parent // parents, tl.program_id(1) * IMAGES + tl.arange(0, IMAGES)
    places, exists = _tile(images, batch, POSE, WIDE)
    at = parent * POSE * POSE * batch + places
    centre = tl.load(centres + at, exists, 0.0)
    linear = tl.load(linears + at, exists, 0.0)
    quadratic = tl.load(quadratics + at, exists, 0.0)
    for k in range(kernel_height * kernel_width):
        y = position // columns * stride + k // kernel_width
        x = position % columns * stride + k % kernel_width
        for i in range(parts):
            part, link = (y * width + x) * parts + i, (k * parts + i) * parents + parent % parents
            votes = _votes(poses, weights, part, link, images, batch, POSE, WIDE) - centre
            score = tl.sum(tl.sum((linear + quadratic * votes) * votes, 0), 0)
            entry = position * kernel_height * kernel_width * parts * parents + link
            tl.store(scores + entry * batch + images, score, images < batch)
