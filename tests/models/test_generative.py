"""The generative model against literal forms of its equations."""

import itertools
import math

import pytest
import torch
from torch.distributions import Bernoulli, MultivariateNormal, Normal

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.generative import GenerativeCapsules
from capsweep.models.unsupervised.hierarchy import SPARE, Belief, Level, Voting
from capsweep.models.unsupervised.settings import GenerativeSettings

IDENTITY = torch.eye(2, 3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tiny(size=8, **changes):
    settings = {"parts": 2, "objects": 2, "template": 4, "widths": [8, 8], "hidden": 0} | changes
    return GenerativeCapsules(
        ImageShape(channels=1, size=size, classes=10), GenerativeSettings(**settings)
    )


def shake(module):
    for parameter in module.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return module


def assign(accelerated, value):
    accelerated.scaled.data[:] = torch.as_tensor(value) / accelerated.lr_factor


def switches(count):
    return [torch.tensor(bits) for bits in itertools.product([0.0, 1.0], repeat=count)]


def log_q(belief, presences):
    return Bernoulli(logits=belief.logits_BM).log_prob(presences).sum(1)


def entropy(belief, presences):
    entropies = Normal(belief.means_BM23, belief.log_spreads_BM23.exp()).entropy()
    return entropies.sum((2, 3)) @ presences


def log_prior(level, presences, poses, parents_there, parents):
    """log p(children | parents), by listing every joint choice of parents."""
    rho = level.affinity().sigmoid()
    weights = torch.cat([parents_there, torch.tensor([SPARE])])[:, None] * rho
    parents = [*parents.unbind(1), IDENTITY]
    options = []
    for choice in itertools.product(range(len(rho)), repeat=len(presences)):
        total = torch.zeros(len(poses))
        for j, i in enumerate(choice):
            total = total + (weights[i, j] / weights[:, j].sum()).log()
            total = total + Bernoulli(rho[i, j]).log_prob(presences[j])
            if presences[j]:
                linear, shift = parents[i][..., :2], parents[i][..., 2:]
                vote = linear @ level.relative()[i, j] + shift * torch.tensor([0, 0, 1])
                normal = Normal(vote, level.log_spread()[i, j].exp())
                total = total + normal.log_prob(poses[:, j]).sum((1, 2))
        options.append(total)
    return torch.stack(options).logsumexp(0)


def listed_kl(level, children, poses, parents_there, parents):
    return sum(
        log_q(children, t).exp()
        * (
            log_q(children, t)
            - entropy(children, t)
            - log_prior(level, t, poses, parents_there, parents)
        )
        for t in switches(poses.shape[1])
    )


def random_belief(images, count):
    means = IDENTITY + 0.3 * torch.randn(images, count, 2, 3)
    return Belief(torch.randn(images, count), means, torch.rand_like(means) - 2)


@pytest.mark.slow
@torch.no_grad()
def test_a_levels_kl_and_each_parents_effect_match_enumeration():
    level, children = shake(Level(2, 3)), random_belief(4, 3)
    poses, parents = children.draw_poses(), random_belief(4, 2).means_BM23
    listed = {tuple(t.tolist()): listed_kl(level, children, poses, t, parents) for t in switches(2)}
    for (a, b), expected in listed.items():
        kl, effects = level.kl(children, poses, torch.tensor([[a, b]] * 4), parents)
        torch.testing.assert_close(kl, expected, atol=1e-4, rtol=1e-5)
        flips = torch.stack([listed[1, b] - listed[0, b], listed[a, 1] - listed[a, 0]], 1)
        torch.testing.assert_close(effects, flips, atol=1e-4, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("middle", [[], [2]])
@torch.no_grad()
def test_the_elbos_terms_match_enumeration_of_every_discrete_variable(middle):
    net = shake(tiny(objects=3, middle=middle)).eval()
    images = torch.rand(1, 1, 8, 8).expand(2500, -1, -1, -1)
    beliefs = net.infer(images)
    poses, top = [belief.draw_poses() for belief in beliefs], beliefs[-1]
    likelihood = sum(
        log_q(beliefs[0], t).exp()
        * Normal(net.draw(t.expand(len(images), -1), poses[0]), net.settings.noise)
        .log_prob(images)
        .sum((1, 2, 3))
        for t in switches(2)
    )
    placed = Normal(IDENTITY, net.objects.log_spread().exp()).log_prob(poses[-1]).sum((2, 3))
    kl = sum(
        log_q(top, t).exp()
        * (log_q(top, t) - entropy(top, t) - Bernoulli(1 / 3).log_prob(t).sum() - placed @ t)
        for t in switches(3)
    )
    for depth, level in enumerate(net.levels):
        children, parents = beliefs[depth : depth + 2]
        for t in switches(parents.logits_BM.shape[1]):
            given = listed_kl(level, children, poses[depth], t, poses[depth + 1])
            kl = kl + log_q(parents, t).exp() * given
    for estimate, listed in zip(net.terms(images), (likelihood, kl), strict=False):
        error = (estimate - listed).std() / math.sqrt(len(images))
        assert abs((estimate - listed).mean()) < 4 * error < 0.05 * abs(listed.mean())


@torch.no_grad()
def test_sampled_children_follow_the_prior():
    level, there = shake(Level(2, 2)), torch.tensor([1.0, 0.0])
    parents = random_belief(1, 2).means_BM23
    presences, poses = level.sample(there.expand(20000, -1), parents.expand(20000, -1, -1, -1))
    rho = level.affinity().sigmoid()
    weights = torch.tensor([1, 0, SPARE])[:, None] * rho
    weights /= weights.sum(0)
    votes = torch.cat([parents[0], IDENTITY[None]])[:, None] @ level.relative_poses()
    torch.testing.assert_close(presences.mean(0), (weights * rho).sum(0), atol=0.02, rtol=0)
    expected = (weights[..., None, None] * votes).sum(0)
    torch.testing.assert_close(poses.mean(0), expected, atol=0.04, rtol=0)


@torch.no_grad()
def test_voting_is_bayesian_regression():
    level, voting, log_spread = shake(Level(3, 2)), Voting(), torch.tensor([-1.0, -1.0, 0.0])
    children = random_belief(1, 2)._replace(logits_BM=torch.full((1, 2), 30.0))
    belief = voting(level, children, log_spread)
    seen, prior = children.means_BM23[0].transpose(0, 1).flatten(1), (2 * log_spread).exp().diag()
    evidence = []
    for i in range(3):
        design = level.relative_poses()[i].transpose(0, 1).flatten(1)
        covariance = design.T @ prior @ design + (2 * level.log_spread()[i]).exp().flatten().diag()
        mean = IDENTITY + (seen - IDENTITY @ design) @ covariance.inverse() @ design.T @ prior
        torch.testing.assert_close(belief.means_BM23[0, i], mean, atol=1e-4, rtol=0)
        fit = MultivariateNormal(IDENTITY @ design, covariance).log_prob(seen).sum()
        evidence.append(fit + level.affinity()[i].sigmoid().log().sum())
    logits = (torch.stack(evidence) * voting.log_sharpness.exp()).log_softmax(0) + voting.bias()
    torch.testing.assert_close(belief.logits_BM[0], logits, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_training_recovers_the_likelihood_of_a_known_model():
    truth = tiny(size=10, noise=0.1).requires_grad_(False)
    level = truth.levels[0]
    assign(truth.objects.log_spread, [-4.0, -4.0, -2.0])
    assign(level.log_spread.common, [-4.0, -4.0, -3.0])
    assign(level.relative.own, 0.0)
    assign(level.relative.common, [[[1, 0, -1], [0, 1, 0]], [[1, 0, 1], [0, 1, 0.0]]])
    assign(level.affinity.common, 1.0)
    assign(truth.alphas, 2 * truth.alphas().logit() + 7)

    def observe(count):
        means = truth.sample(count)
        return means + 0.1 * torch.randn_like(means)

    held_out = observe(500)
    distances = torch.cdist(held_out.flatten(1), truth.sample(5000).flatten(1))
    densities = -0.5 * (distances / 0.1).square() - 100 * math.log(0.1 * math.sqrt(2 * math.pi))
    true = (densities.logsumexp(1) - math.log(5000)).mean()

    net = tiny(size=10, noise=0.1, hidden=16)

    @torch.no_grad()
    def shortfall():
        likelihood, kl, _ = net.eval().terms(held_out)
        return true - (likelihood - kl).mean()

    assert shortfall() > 100
    optimiser = torch.optim.Adam(net.train().parameters(), 0.02, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 400)
    for images in observe(400 * 32).split(32):
        likelihood, kl, _ = net.terms(images)
        optimiser.zero_grad()
        (kl - likelihood).mean().backward()
        optimiser.step()
        schedule.step()
    assert -1 < shortfall() < 7


def test_a_lone_sample_has_one_object_and_no_spread_puts_parts_at_its_votes():
    net = shake(tiny(objects=3))
    presences, poses = net.objects.sample(300, lone=True)
    assert (presences.sum(1) == 1).all() and (presences.sum(0) > 70).all()
    level = net.levels[0]
    _, parts = level.sample(presences, poses, spread=0)
    misses = (level.votes(poses).permute(0, 1, 4, 2, 3) - parts).abs().amax((3, 4))
    assert misses.amin(0).max() == 0
