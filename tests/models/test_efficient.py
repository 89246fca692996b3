"""Efficient-CapsNet against its paper's equations and its released networks' sizes."""

import numpy as np
import pytest
import scipy.special
import torch

from capsweep.errors import InputError
from capsweep.models import build


def squash(s):
    length = np.linalg.norm(s, axis=-1, keepdims=True)
    return (1 - np.exp(-length)) * s / length


def route(parts, matrices, log_priors):
    """One image's [part, 8] poses, with [part, class, 8, 16] matrices, to [class, 16] poses."""
    votes = np.einsum("id,ijde->jie", parts, matrices)
    attention = votes @ votes.transpose(0, 2, 1) / np.sqrt(16)  # [class, part, part]
    coupling = scipy.special.softmax(attention.sum(2), axis=0)
    return squash(np.einsum("ji,jie->je", coupling + log_priors.T, votes))


@pytest.mark.parametrize("form", ["auto", "literal"])
def test_the_class_capsules_follow_the_equations(form):
    torch.manual_seed(0)
    net = build("efficient_capsnet", channels=1, size=(14, 17), classes=3, widths=[32, 4])
    net = net.double().eval().requires_grad_(False).use_form(form)
    (layer,) = net.layers
    layer.weights.normal_(0, 0.5)
    layer.log_priors.normal_(0, 0.5)  # so that some of a part's weights are negative
    images = 5 * torch.randn(4, 1, 14, 17, dtype=torch.float64)
    features = net.primary.to_poses(net.primary.stem(images)).view(4, 4, 8).numpy()
    weights = layer.weights[0].numpy(), layer.log_priors.numpy()
    expected = np.stack([route(squash(one), *weights) for one in features])

    logits, poses = net.logits_and_poses(images)
    by_column = poses.unflatten(2, (4, 4)).mT.flatten(2)
    np.testing.assert_allclose(by_column, expected, atol=1e-8)
    np.testing.assert_allclose(logits.exp(), np.linalg.norm(expected, axis=-1), atol=1e-8)


@pytest.mark.parametrize(
    ("channels", "size", "classes", "count"), [(1, 28, 10, 161_824), (2, 48, 5, 151_664)]
)
def test_it_has_the_parameters_of_the_released_networks(channels, size, classes, count):
    net = build("efficient_capsnet", channels=channels, size=size, classes=classes)
    assert sum(parameter.numel() for parameter in net.parameters()) == count


@pytest.mark.parametrize("size", [13, 47, (48, 70)])
def test_any_size_gives_sixteen_primary_capsules(size):
    net = build("efficient_capsnet", channels=3, size=size, classes=2)
    primary, classes = net.capsules(torch.rand(2, *net.image_shape))
    assert primary.poses.shape == (2, 1, 16, 8) and classes.poses.shape == (2, 1, 2, 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 12}, "at least 13 pixels"),
        ({"size": 22, "network": "smallnorb"}, "at least 23 pixels"),
        ({"size": 64, "depth": 1}, "leave one position"),
    ],
)
def test_what_cannot_fit_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        build("efficient_capsnet", channels=1, classes=2, **settings)
