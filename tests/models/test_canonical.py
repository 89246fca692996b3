"""Undoing an image's shift and turn before it is encoded."""

import pytest
import torch
from sklearn.datasets import load_digits
from torch.nn import functional as F

from capsweep.models import build
from capsweep.models.unsupervised.canonical import centre_of_mass, motions, resampled
from capsweep.models.unsupervised.equivariance import equivariance


@pytest.fixture
def images():
    torch.manual_seed(0)
    digits = torch.tensor(load_digits().images[:24]).float()[:, None] / 16
    return F.pad(F.interpolate(digits, 16, mode="bilinear"), (4, 4, 4, 4))


def model(name, **settings):
    return build(name, channels=1, size=24, classes=10, **settings).model.eval()


def test_resampling_equals_torchs_affine_grid(images):
    matrices = motions(0.2 * torch.randn(24, 2), torch.randn(24))
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    expected = F.grid_sample(images, grid, align_corners=False)
    torch.testing.assert_close(resampled(images, matrices), expected, atol=1e-5, rtol=0)


def test_the_centre_of_mass_of_two_dots_and_of_nothing():
    dots = torch.zeros(2, 1, 8, 8)
    dots[0, 0, 1, [3, 7]] = 1
    centres, spreads = centre_of_mass(dots)
    torch.testing.assert_close(centres, torch.tensor([[0.375, -0.625], [0, 0]]))
    torch.testing.assert_close(spreads, torch.tensor([0.5, 0]))


def test_standardising_an_image_hardly_moves_its_centre_of_mass(images):
    moved = images.roll((3, -2), (2, 3))
    deviations, means = torch.std_mean(moved, (1, 2, 3), keepdim=True)
    found, expected = centre_of_mass((moved - means) / deviations), centre_of_mass(moved)
    torch.testing.assert_close(found, expected, atol=0.04, rtol=0)


@pytest.mark.parametrize("quarters", [1, 2, 3])
@torch.no_grad()
def test_canonical_latents_ignore_a_turn_and_a_shift(images, quarters):
    moved = images.rot90(quarters, (2, 3)).roll((1, -2), (2, 3))
    same = {}
    for canonicalise in (True, False):
        net = model("generative", canonicalise=canonicalise)
        same[canonicalise] = torch.allclose(
            net.latents(images)["all"], net.latents(moved)["all"], atol=1e-3
        )
    assert same == {True: True, False: False}


def test_canonical_parts_follow_a_quarter_turn(images):
    followed = [
        equivariance(model("generative", canonicalise=asked), images)["turn90_pose_followed"]
        for asked in (True, False)
    ]
    assert followed[0] > 0.99 and followed[1] < 0.5


@torch.no_grad()
def test_a_centred_vae_ignores_a_shift_and_draws_where_the_digit_is(images):
    net, moved = model("vae", centre=True), images.roll((3, -2), (2, 3))
    codes = net.latents(images)["all"]
    torch.testing.assert_close(net.latents(moved)["all"], codes, atol=1e-4, rtol=0)
    here, there = (net._drawn_over(one, codes) for one in (images, moved))
    inner = ..., slice(4, -4), slice(4, -4)
    torch.testing.assert_close(here.roll((3, -2), (2, 3))[inner], there[inner], atol=1e-4, rtol=0)
