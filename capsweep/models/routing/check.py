"""Checking a routing method on every fast path of this machine, against its literal form."""

import copy
import importlib.util
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from capsweep.errors import InputError
from capsweep.models import catalog
from capsweep.models.capsnet import CapsNet
from capsweep.models.settings import CapsuleSettings
from capsweep.models.user_models import routing_model
from capsweep.models.votes import Form
from capsweep.models.votes.kernel import kernel_for

_WIDTHS = [6, 3, 4, 3]
_BATCH = 19  # a whole block of the kernel's, and part of another
_TOLERANCE = 1e-6  # in float64


def check_routing(method: type | str, **settings: Any) -> dict[str, float]:
    """The relative error of a small model's logits and gradients on each path, by its name.

    `method` is a class or a `model.name`. Raises `AssertionError` if a path differs from the
    literal form, a gradient is not finite, a weight is negative, or images affect each other.
    """
    model = routing_model(method) if isinstance(method, type) else catalog.find(method)
    if not issubclass(model.settings, CapsuleSettings):
        raise InputError(f"{method} is not a routing method")
    settings = {"widths": _WIDTHS} | settings
    given: Any = model.check(2, 2**16, 3, settings)[1]
    size = max(given.smallest_input() + 4, 12)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net: Any = model.build(*model.check(2, size, 3, settings)).double()
        for parameter in net.parameters():  # those that start at zero should count too
            parameter.data += 0.02 * torch.randn_like(parameter)
        images = torch.rand(_BATCH, 2, size, size, dtype=torch.float64)
        _check_rules(net, images)
        errors = {}
        for name, device, form in _paths(net):
            expected = _results(net, images, device, "literal")
            found = _results(net, images, device, form)
            errors[name] = max(map(_error, found, expected))
            if not errors[name] <= _TOLERANCE:
                raise AssertionError(f"{name} differs from the literal form by {errors[name]:.1e}")
    return errors


def _paths(net: CapsNet) -> Iterator[tuple[str, str, Form]]:
    pose = net.settings.pose_size
    if kernel_for(torch.ones(1, 1, 1, pose, pose, 1, dtype=torch.float64)) is not None:
        yield "C kernel", "cpu", "auto"
    yield "torch", "cpu", "factored"
    if torch.cuda.is_available():
        yield "torch on the GPU", "cuda", "factored"
        if importlib.util.find_spec("triton") is not None:
            yield "Triton", "cuda", "triton"


def _results(net: CapsNet, images: Tensor, device: str, form: Form) -> tuple[Tensor, Tensor]:
    net = copy.deepcopy(net).to(device)
    for layer in net.layers:
        layer.form = form  # type: ignore[assignment]
    torch.manual_seed(1)
    logits = net(images.to(device))
    loss = logits.sin().sum() + net.penalty()
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
    return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def _check_rules(net: CapsNet, images: Tensor) -> None:
    """Look for the faults that a comparison with the literal form cannot show."""
    logits, gradients = _results(net, images, "cpu", "literal")
    if not (logits.isfinite().all() and gradients.isfinite().all()):
        raise AssertionError("the method gives logits or gradients that are not finite")
    net = copy.deepcopy(net).eval().requires_grad_(False)
    for weights in net.routing_weights(images):
        if weights is not None and (weights < 0).any():
            raise AssertionError("the method has negative routing weights, which sums cannot take")
    if not _error(net(images[:2]), net(images)[:2]) <= _TOLERANCE:
        raise AssertionError(
            "in evaluation, an image's logits depend on the rest of its batch, or on chance"
        )


def _error(found: Tensor, expected: Tensor) -> float:
    error = (found - expected).norm() / expected.norm().clamp_min(1e-12)
    return float(error.nan_to_num(float("inf")))
