"""Muon (Jordan et al. 2024), with each update scaled to AdamW's size (Liu et al. 2025).

torch's own takes no convolution's filters, and computes in bfloat16, which is slow on most CPUs.
"""

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ADAM_RMS = 0.2  # of a usual AdamW update, in units of the learning rate
_QUINTIC = (3.4445, -4.775, 2.0315)
_ROUNDS = 5


def muon(weights: Tensor, gradient: Tensor, momentum: Tensor, lr: Tensor, decay: float) -> None:
    """One step, in place. A filter is a row of the matrix."""
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    update = orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1))
    update *= lr * (_ADAM_RMS * max(update.shape) ** 0.5)
    weights.mul_(1 - lr * decay).sub_(update.reshape_as(weights))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz rounds, which keep the singular vectors and bring their values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        powers = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, powers, matrix, beta=linear)
    return matrix
