"""Each routing method against its paper's algorithm, read loop by loop for one image."""

import math
from collections import defaultdict

import pytest
import torch
from torch.distributions import Normal

from capsweep.models import build
from capsweep.models.losses import margin_loss, spread_loss
from capsweep.models.votes.base import VARIANCE_FLOOR

SIDE, PARTS, PARENTS, D = 6, 2, 3, 16


class Case:
    """A 3×3 layer of stride 2 on 6×6 parts. Links are (part, parent), each (row, column, type)."""

    def __init__(self, name, **settings):
        torch.manual_seed(0)
        widths = [4, PARTS, PARENTS]
        net = build(name, channels=1, size=15, classes=2, widths=widths, depth=1, **settings)
        self.layer = net.layers[0].double().eval()
        for key, parameter in self.layer.named_parameters():
            parameter.data += (0.02 if key == "weights" else 0.3) * torch.randn_like(parameter)
        self.active = torch.rand(SIDE, SIDE, PARTS, 1, dtype=torch.float64)
        self.poses = torch.randn(SIDE, SIDE, PARTS, 4, 4, 1, dtype=torch.float64)
        self.offsets = {
            ((2 * y + offset // 3, 2 * x + offset % 3, i), (y, x, j)): offset
            for y in range(2)
            for x in range(2)
            for j in range(PARENTS)
            for offset in range(9)
            for i in range(PARTS)
        }
        self.parents, self.children = defaultdict(list), defaultdict(list)
        for part, parent in self.offsets:
            self.parents[part].append(parent)
            self.children[parent].append(part)
        self.mean_data = len(self.parents) / len(self.children)

    def a(self, part):
        return self.active[part][0]

    def pose(self, part):
        return self.poses[part][..., 0].T

    def votes(self, prepare=lambda pose: pose):
        weights = self.layer._matrices()
        return {
            (i, j): (prepare(self.pose(i)) @ weights[offset, i[2], j[2]]).flatten()
            for (i, j), offset in self.offsets.items()
        }

    def softmax(self, logits):
        """Over all of each part's parents."""
        totals = {i: sum(logits[i, j].exp() for j in js) for i, js in self.parents.items()}
        return {(i, j): logit.exp() / totals[i] for (i, j), logit in logits.items()}

    def uniform(self):
        return {(i, j): 1 / len(self.parents[i]) for i, j in self.offsets}

    def fit(self, j, weights, votes):
        data = sum(weights[i, j] * self.a(i) for i in self.children[j])
        mean = sum(weights[i, j] * self.a(i) * votes[i, j] for i in self.children[j]) / data
        squares = (weights[i, j] * self.a(i) * (votes[i, j] - mean) ** 2 for i in self.children[j])
        return data, mean, sum(squares) / data + VARIANCE_FLOOR

    def check(self, activations, poses, active=None):
        logits, ours = self.layer(self.active if active is None else active, self.poses)
        for j in self.children:
            torch.testing.assert_close(ours[j][..., 0].T.flatten(), poses[j], rtol=1e-5, atol=1e-7)
            if activations:
                torch.testing.assert_close(
                    logits[j][0].sigmoid(), activations[j], rtol=1e-5, atol=1e-7
                )


def squash(s):
    return s.square().sum() / (1 + s.square().sum()) * s / s.norm()


@pytest.mark.parametrize("activation", ["entropy", "norm"])
def test_uncertain(activation):
    case = Case("uncertain", activation=activation)
    z_PKIJ, votes, a, mu = case.layer.connections(), case.votes(), {}, {}
    z = {(i, j): z_PKIJ[2 * j[0] + j[1], k, i[2], j[2]] for (i, j), k in case.offsets.items()}
    for j in case.children:
        data, mu[j], variance = case.fit(j, z, votes)
        entropy = Normal(mu[j], variance.sqrt()).entropy().mean()
        by_entropy = (-data / case.mean_data * entropy - 1).sigmoid()
        a[j] = by_entropy if activation == "entropy" else squash(mu[j]).norm()
    assert case.mean_data == (5 * 5 * PARTS) / (2 * 2 * PARENTS)  # the last row does not vote
    case.check(a, mu)


@pytest.mark.slow
@pytest.mark.parametrize("extra", [0, 0.5])
def test_em(extra):
    case = Case("em", extra_variance=extra)
    layer, votes, r, a, mu, sigma = case.layer, case.votes(), case.uniform(), {}, {}, {}
    for iteration in (1, 2, 3):
        for j in case.children:
            data, mu[j], variance = case.fit(j, r, votes)
            sigma[j] = (variance + extra).sqrt()
            cost = (layer.beta_u[j[2], 0] + sigma[j].log()) * data / case.mean_data
            a[j] = (0.1 * iteration / 3 * (layer.beta_a[j[2], 0] - cost.sum())).sigmoid()
        p = {(i, j): Normal(mu[j], sigma[j]).log_prob(v).sum() for (i, j), v in votes.items()}
        r = case.softmax({(i, j): a[j].log() + p[i, j] for i, j in votes})
    case.check(a, mu)


def test_em_survives_a_parent_with_one_child():
    net = build("em", channels=1, size=5, classes=2, widths=[2, 1], depth=0, extra_variance=0)
    net(torch.rand(4, 1, 5, 5)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


def test_vb():
    case = Case("vb")
    layer, votes, gamma = case.layer, case.votes(), case.uniform()
    for _ in range(3):
        n, m, psi, nu, kappa, log_det = {}, {}, {}, {}, {}, {}
        for j in case.children:
            n[j], mean, variance = case.fit(j, gamma, votes)
            kappa[j], nu[j] = 1 + n[j], D + 1 + n[j]
            m[j] = n[j] * mean / kappa[j]
            psi[j] = 1 / (1 + n[j] * variance + n[j] / kappa[j] * mean**2)
            digammas = sum(((nu[j] - d) / 2).digamma() for d in range(D))
            log_det[j] = digammas + D * math.log(2) + psi[j].log().sum()
        totals = {j: sum(1 + n[(*j[:2], t)] for t in range(PARENTS)) for j in n}
        log_pi = {j: (1 + n[j]).digamma() - totals[j].digamma() for j in n}
        far = {
            (i, j): D / kappa[j] + nu[j] * (psi[j] * (v - m[j]) ** 2).sum()
            for (i, j), v in votes.items()
        }
        gamma = case.softmax({(i, j): log_pi[j] + (log_det[j] - far[i, j]) / 2 for i, j in votes})
    a = {}
    for j in n:
        entropy = D / 2 * math.log(2 * math.pi * math.e) - log_det[j] / 2
        cost = (layer.beta_u[j[2], 0] + log_pi[j].exp() * entropy) * n[j]
        a[j] = (layer.beta_a[j[2], 0] - cost).sigmoid()
    case.check(a, m)


def test_dynamic():
    case = Case("dynamic")
    votes = case.votes(squash)
    b = {link: torch.zeros((), dtype=torch.float64) for link in votes}
    for _ in range(3):
        c = case.softmax(b)
        s = {j: sum(c[i, j] * votes[i, j] for i in parts) for j, parts in case.children.items()}
        b = {(i, j): b[i, j] + votes[i, j] @ squash(s[j]) for i, j in votes}
    case.check({j: squash(s[j]).norm() for j in s}, s, torch.ones_like(case.active))


def test_self_routing():
    case = Case("self_routing")
    layer, votes, c = case.layer, case.votes(), {}
    for (i, j), k in case.offsets.items():
        scores = layer.router[k, i[2]] @ case.pose(i).T.flatten() + layer.bias[k, i[2], :, 0]
        c[i, j] = scores.softmax(0)[j[2]]
    a, u = {}, {}
    for j, parts in case.children.items():
        data, u[j], _ = case.fit(j, c, votes)
        a[j] = data / sum(case.a(i) for i in parts)
    case.check(a, u)


def test_inverted_attention():
    case = Case("inverted_attention", iterations=3)

    def normalised(norm, pose):
        scale, shift = (part[..., 0].T.flatten() for part in (norm.weight, norm.bias))
        return torch.nn.functional.layer_norm(pose.flatten(), [D], scale, shift)

    votes = case.votes(lambda pose: normalised(case.layer.primary_norm, pose).view(4, 4))
    p = dict.fromkeys(case.children, torch.zeros(D, dtype=torch.float64))
    for _ in range(3):
        r = case.softmax({(i, j): p[j] @ v / math.sqrt(D) for (i, j), v in votes.items()})
        totals = {
            j: sum(r[i, j] * votes[i, j] for i in parts) for j, parts in case.children.items()
        }
        p = {j: normalised(case.layer.norm, total) for j, total in totals.items()}
    case.check(None, p, torch.ones_like(case.active))


def test_the_spread_and_margin_losses():
    activations, present = torch.tensor([[0.7, 0.6, 0.05]]), torch.tensor([[1.0, 0, 0]])
    assert spread_loss(activations, present, 0.0).item() == pytest.approx(0.1**2)
    assert spread_loss(activations, present, 1.0).item() == pytest.approx(0.8**2 + 0.25**2)
    assert margin_loss(activations, present).item() == pytest.approx(0.2**2 + 0.5 * 0.5**2)
