"""White-box attacks on the stored pixels, within ε of each (the L∞ norm) and within 0 to 1."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsweep import heartbeat
from capsweep.data.loader import Loader
from capsweep.data.settings import TestSet
from capsweep.evaluation.inference import differentiable
from capsweep.models.geometry import Size, as_sides
from capsweep.models.losses import negative_log_likelihood

_REACH = 2.5  # the steps of PGD add up to this many ε, so that it can cross the whole ball


def attack(
    model: Callable[[Tensor], Tensor], pixels: Tensor, labels: Tensor, wanted: TestSet
) -> Tensor:
    """Steps along the sign of the cross-entropy's gradient, from the image itself.

    FGSM (Goodfellow et al. 2015) takes one of size ε. PGD (Madry et al. 2018) takes several.
    """
    epsilon = wanted.epsilon or 0.0
    size = epsilon if wanted.attack == "fgsm" else _REACH * epsilon / wanted.attack_steps
    lowest = (pixels - epsilon).clamp_min(0)
    highest = (pixels + epsilon).clamp_max(1)
    for _ in range(wanted.attack_steps):
        heartbeat.beat()
        pixels = (pixels + size * _gradient(model, pixels, labels).sign()).clamp(lowest, highest)
    return pixels


@torch.enable_grad()
def _gradient(model: Callable[[Tensor], Tensor], pixels: Tensor, labels: Tensor) -> Tensor:
    """Zero where the model has none. In float32 a sure model's loss would round to zero."""
    pixels = pixels.detach().requires_grad_()
    loss = negative_log_likelihood(model(pixels).double(), labels).sum()
    if not loss.requires_grad:
        return torch.zeros_like(pixels)
    return torch.autograd.grad(loss, pixels, materialize_grads=True)[0].nan_to_num()


class AttackedLoader(Loader):
    """Attacks each batch before it is prepared, so ε does not depend on `data.standardise`."""

    def __init__(self, clean: Loader, net: nn.Module, samples: int, wanted: TestSet) -> None:
        super().__init__(clean.images, clean.preprocessing, clean.group)
        self._predict = differentiable(net, samples)
        self._wanted = wanted

    def _fetch(self, rows: Tensor) -> list[Tensor]:
        def model(pixels: Tensor) -> Tensor:
            return self._predict(self.preprocessing.plain(pixels, self.images.framed))

        pixels, labels = super()._fetch(rows)
        return [attack(model, pixels * (1 / 255), labels, self._wanted), labels]


def has_gradient(net: nn.Module, channels: int, size: Size) -> bool:
    """Whether the logits have a gradient with respect to the image.

    It adds noise to the weights, since a layer that starts at zero would hide the gradient.
    """
    with torch.no_grad():
        for weights in net.parameters():
            weights.add_(0.01 * torch.randn_like(weights))
    images = torch.rand(4, channels, *as_sides(size))
    labels = torch.zeros(4, dtype=torch.long)
    try:
        return bool(_gradient(differentiable(net, 0), images, labels).any())
    except RuntimeError:  # as from `.numpy()`, or from an operation with no derivative
        with torch.no_grad():
            net(images)  # any other fault shows itself here
        return False
