"""The prior of one object against its exact form, which is a mixture of normals."""

import math

import pytest
import torch
from torch.distributions import MultivariateNormal, Normal

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.generative import GenerativeCapsules
from capsweep.models.unsupervised.hierarchy import Belief, Level, Objects
from capsweep.models.unsupervised.settings import GenerativeSettings
from capsweep.models.unsupervised.single_object import FACTORS, SingleObject

OBJECTS, CHILDREN = 2, 3
IDENTITY = torch.eye(2, 3)


@pytest.fixture
def prior():
    """Objects that barely move, and loadings that are orthogonal given the children's noise."""
    torch.manual_seed(0)
    single, objects = SingleObject(OBJECTS, CHILDREN), Objects(OBJECTS)
    level = Level(OBJECTS, CHILDREN)
    objects.log_spread.scaled.data.fill_(-8 / objects.log_spread.lr_factor)
    axes = torch.linalg.qr(torch.randn(OBJECTS, 6 * CHILDREN, FACTORS)).Q.mT
    loadings = axes * noise(level)[:, None] * 2 * torch.rand(OBJECTS, FACTORS, 1)
    single.loadings.scaled.data[:] = loadings.unflatten(2, (2, 3, -1)) / single.loadings.lr_factor
    return [part.requires_grad_(False) for part in (single, objects, level)]


def noise(level):
    return level.log_spread()[:-1].exp().mT[:, None].expand(-1, 2, -1, -1).flatten(1)


def components(single, level):
    loadings = single.loadings().flatten(2)
    means = level.relative()[:-1].permute(0, 2, 3, 1).flatten(1)
    return MultivariateNormal(means, loadings.mT @ loadings + noise(level).square().diag_embed())


def test_samples_have_the_mixtures_moments(prior):
    single, objects, level = prior
    presences, poses = single.sample(objects, level, 40000)
    drawn, exact = poses.permute(0, 2, 3, 1).flatten(1), components(single, level)
    covariance = exact.covariance_matrix.mean(0) + exact.mean.T.cov(correction=0)
    torch.testing.assert_close(drawn.mean(0), exact.mean.mean(0), atol=0.03, rtol=0)
    torch.testing.assert_close(drawn.T.cov(), covariance, atol=0.06, rtol=0)
    rho = level.affinity()[:-1].sigmoid()
    torch.testing.assert_close(presences.mean(0), rho.mean(0), atol=0.01, rtol=0)


def test_the_kl_is_exact_at_the_true_posterior_and_larger_elsewhere(prior):
    single, objects, level = prior
    count, exact = 20000, components(single, level)
    seen = exact.sample()[0]
    joint = exact.log_prob(seen) + level.affinity()[:-1].sigmoid().log().sum(1) - math.log(OBJECTS)
    poses = seen.view(2, 3, -1).permute(2, 0, 1).expand(count, -1, -1, -1)
    children = Belief(torch.full((count, CHILDREN), 30.0), poses, torch.full_like(poses, -2))
    expected = -joint.logsumexp(0) - 6 * CHILDREN * Normal(0, math.exp(-2)).entropy()

    def excess(logits):
        still = IDENTITY.expand(count, OBJECTS, -1, -1)
        parents = Belief(logits.expand(count, -1), still, torch.full_like(still, -8))
        return single.kl(objects, level, parents, children, poses).mean() - expected

    assert abs(excess(joint)) < 0.05
    assert excess(joint + torch.tensor([0, 8.0])) > 0.2


@pytest.mark.parametrize("middle", [[], [3]])
def test_the_model_trains_its_loadings_and_has_one_object_in_each_image(middle):
    torch.manual_seed(0)
    settings = GenerativeSettings(
        parts=2, objects=4, template=4, widths=[8, 8], middle=middle, single_object=True
    )
    net = GenerativeCapsules(ImageShape(channels=1, size=8, classes=10), settings)
    images = torch.rand(5, 1, 8, 8)
    likelihood, kl, penalty = net.terms(images)
    (kl + penalty - likelihood).mean().backward()
    assert all(weights.grad.isfinite().all() for weights in net.parameters())
    assert net.single.loadings.scaled.grad.abs().sum() > 0
    torch.testing.assert_close(net.latents(images)["presences"].sum(1), torch.ones(5))
    assert net.sample(7).shape == (7, 1, 8, 8)
