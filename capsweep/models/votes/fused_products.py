"""The backward kernels of `fused.py` under a z that the batch shares, as matrix products.

They differentiate Σ a·z·(linear·v + square·v²) over all votes v = Σ_c M[c]·W[c], with coefficients
for each parent and image. A gradient has one term for each gap between two columns c of a pose, and
a last one for the linear part. Each is a matrix product, so no thread adds up another's numbers.

Shapes are those of `base.py`, flattened to matrices: poses are [I·C, R·B] at each place, weights
[I·C, J·Q] at each offset, and coefficients [J·Q, R·B] at each position, squares before linears.
Beside its gradient, each kernel gives every entry's share of the sum, without the factor a or z.
Added up, those are that factor's gradient.
"""

import triton
import triton.language as tl

from capsweep.models.votes.fused_kernels import SIZES

# A program makes a tile of SIDE × SIDE, from slices of DEPTH. With four warps, registers spill.
OPTIONS = {"SIDE": 64, "DEPTH": 16, "num_warps": 8, "num_stages": 1}


@triton.jit
def _partners(row, gap, POSE: tl.constexpr):  # type: ignore[no-untyped-def]
    """The row of the same part whose column c is `gap` further, going round."""
    return row // POSE * POSE + (row + gap) % POSE


@triton.jit(do_not_specialize=SIZES)
def pose_gradients(  # type: ignore[no-untyped-def]
    active, poses, z, weights, coefficients, d_poses, shares,
    width, kernel_height, kernel_width, stride, rows, columns, parts, parents, batch,
    POSE: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """One program for each place and tile of its poses, which visits all of their parents."""
    place = tl.program_id(0).to(tl.int64)
    ic = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[:, None]
    rb = tl.program_id(2) * SIDE + tl.arange(0, SIDE)[None, :]
    IC = parts * POSE
    JQ = parents * POSE
    RB = POSE * batch
    area = kernel_height * kernel_width
    exists = (ic < IC) & (rb < RB)
    start = place * IC * RB
    dtype = poses.dtype.element_ty
    squares = tl.zeros((SIDE, SIDE), dtype)
    total = tl.zeros((SIDE, SIDE), dtype)
    for gap in range(POSE + 1):
        partner = _partners(ic, gap, POSE)
        total = tl.zeros((SIDE, SIDE), dtype)
        for k in range(area):
            y = tl.program_id(0) // width - k // kernel_width
            x = tl.program_id(0) % width - k % kernel_width
            inside = (y >= 0) & (x >= 0) & (y < rows * stride) & (x < columns * stride)
            if inside & (y % stride == 0) & (x % stride == 0):
                position = (y // stride * columns + x // stride).to(tl.int64)
                own_z = z + (position * area + k) * parts * parents
                own_weights = weights + k * IC * JQ
                own_coefficients = coefficients + (2 * position + gap // POSE) * JQ * RB
                for first in range(0, JQ, DEPTH):
                    jq = first + tl.arange(0, DEPTH)
                    linked = (ic < IC) & (jq[None, :] < JQ)
                    link = ic // POSE * parents + jq[None, :] // POSE
                    left = tl.load(own_z + link, linked, 0.0)
                    left *= tl.load(own_weights + (ic * JQ + jq[None, :]), linked, 0.0)
                    paired = linked & (gap < POSE)
                    left *= tl.load(own_weights + (partner * JQ + jq[None, :]), paired, 1.0)
                    given = (jq[:, None] < JQ) & (rb < RB)
                    right = tl.load(own_coefficients + (jq[:, None] * RB + rb), given, 0.0)
                    total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=dtype)
        if gap < POSE:  # the linear term stays in `total`
            squares += total * tl.load(poses + start + (partner * RB + rb), exists, 0.0)
    at = start + (ic * RB + rb)
    own_active = tl.load(active + place * parts * batch + (ic // POSE * batch + rb % batch), exists)
    tl.store(d_poses + at, own_active * (total + 2 * squares), exists)
    tl.store(shares + at, tl.load(poses + at, exists) * (total + squares), exists)


@triton.jit(do_not_specialize=SIZES)
def weight_gradients(  # type: ignore[no-untyped-def]
    active, poses, z, weights, coefficients, d_weights, shares,
    width, kernel_height, kernel_width, stride, rows, columns, parts, parents, batch,
    POSE: tl.constexpr, SIDE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """One program for each position, offset and tile of its weights, which visits all images.

    Its coefficients are transposed, and `active` is repeated to [I, R·B], so that both are read
    along their rows.
    """
    entry = tl.program_id(0).to(tl.int64)
    ic = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[:, None]
    jq = tl.program_id(2) * SIDE + tl.arange(0, SIDE)[None, :]
    IC = parts * POSE
    JQ = parents * POSE
    RB = POSE * batch
    position = entry // (kernel_height * kernel_width)
    k = entry % (kernel_height * kernel_width)
    y = position // columns * stride + k // kernel_width
    x = position % columns * stride + k % kernel_width
    own_active = active + (y * width + x) * parts * RB
    own_poses = poses + (y * width + x) * IC * RB
    own_weights = weights + k * IC * JQ
    exists = (ic < IC) & (jq < JQ)
    dtype = poses.dtype.element_ty
    squares = tl.zeros((SIDE, SIDE), dtype)
    total = tl.zeros((SIDE, SIDE), dtype)
    for gap in range(POSE + 1):
        partner = _partners(ic, gap, POSE)
        own_coefficients = coefficients + (2 * position + gap // POSE) * RB * JQ
        total = tl.zeros((SIDE, SIDE), dtype)
        for first in range(0, RB, DEPTH):
            rb = first + tl.arange(0, DEPTH)
            seen = (ic < IC) & (rb[None, :] < RB)
            left = tl.load(own_active + (ic // POSE * RB + rb[None, :]), seen, 0.0)
            left *= tl.load(own_poses + (ic * RB + rb[None, :]), seen, 0.0)
            left *= tl.load(own_poses + (partner * RB + rb[None, :]), seen & (gap < POSE), 1.0)
            given = (rb[:, None] < RB) & (jq < JQ)
            right = tl.load(own_coefficients + (rb[:, None] * JQ + jq), given, 0.0)
            total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=dtype)
        if gap < POSE:  # the linear term stays in `total`
            squares += total * tl.load(own_weights + (partner * JQ + jq), exists, 0.0)
    at = entry * IC * JQ + (ic * JQ + jq)
    own_z = tl.load(z + entry * parts * parents + (ic // POSE * parents + jq // POSE), exists)
    tl.store(d_weights + at, own_z * (total + 2 * squares), exists)
    tl.store(shares + at, tl.load(own_weights + (ic * JQ + jq), exists) * (total + squares), exists)
