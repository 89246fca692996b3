import math
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Beta, Dirichlet, Normal, kl_divergence

from capsweep.models import build
from capsweep.models.geometry import LayerShape, Window
from capsweep.models.priors import PRIORS
from capsweep.models.priors.gaussian import WeightNoise

SHAPES = {
    "kernel": st.integers(1, 4),
    "stride": st.integers(1, 4),
    "margin": st.integers(0, 5),
    "padding": st.integers(0, 2),
    "over": st.sampled_from(["objects", "parts"]),
}


def layer_of(kernel, stride, margin, padding):
    grid = (kernel + margin, kernel + margin + 2)
    return LayerShape(grid, Window(kernel, stride), 2, 3, min(padding, kernel - 1))


def posterior(layer, kind="dirichlet", over="objects", prior=1.0):
    torch.manual_seed(0)
    connections = PRIORS[kind](layer, over, prior, 1.0).double()
    for parameter in connections.parameters():
        parameter.data.normal_(0, 0.5)
    return connections


def links(layer):
    """Each window entry that holds a part: its position, offset, and the part's row and column."""
    window = layer.window
    (height, width), columns = layer.grid, layer.parent_grid[1]
    for position in range(layer.positions):
        for offset in range(window.area):
            y = position // columns * window.stride + offset // window.sides[1] - layer.padding
            x = position % columns * window.stride + offset % window.sides[1] - layer.padding
            if 0 <= y < height and 0 <= x < width:
                yield position, offset, y, x


def grouped(values_EIJ, layer, over):
    """The connections of each part or of each parent, found by walking the windows."""
    found = defaultdict(list)
    for values, (position, _, y, x) in zip(values_EIJ, links(layer), strict=True):
        for index, row in enumerate(values if over == "objects" else values.T):
            found[(y, x, index) if over == "objects" else (position, index)].append(row)
    return {key: torch.cat(rows) for key, rows in found.items()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dirichlet", "logistic_normal", "uniform"])
@given(**SHAPES, training=st.booleans())
def test_each_group_sums_to_one_and_padding_has_nothing(
    kind, kernel, stride, margin, padding, over, training
):
    layer = layer_of(kernel, stride, margin, padding)
    connections = posterior(layer, kind, over).train(training)
    z = connections()
    groups = grouped([z[position, offset] for position, offset, *_ in links(layer)], layer, over)
    assert [group.sum().item() for group in groups.values()] == pytest.approx(
        [1] * len(groups), 1e-6
    )
    assert z.sum().item() == pytest.approx(len(groups), 1e-6)
    assert z.sum((1, 2)).mean().item() == pytest.approx(connections.expected_support, 1e-6)


@pytest.mark.slow
@given(**SHAPES, prior=st.sampled_from([0.1, 1.0, 30.0]))
def test_the_dirichlets_kl_and_its_gradient_equal_torchs(
    kernel, stride, margin, padding, over, prior
):
    layer = layer_of(kernel, stride, margin, padding)
    connections = posterior(layer, over=over, prior=prior)
    ours, parameter = connections.kl(), connections.log_concentration
    alphas = grouped(parameter.view(connections.shape).exp(), layer, over).values()
    expected = sum(
        kl_divergence(Dirichlet(a), Dirichlet(torch.full_like(a, prior))) for a in alphas
    )
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(kl, parameter) for kl in (ours, expected)))


def assert_near(kl, log_ratios):
    error = log_ratios.std() / math.sqrt(len(log_ratios))
    assert error < 0.03 * kl and abs(kl - log_ratios.mean()) < 4 * error


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dirichlet objects", "dirichlet parts", "beta objects"])
def test_a_kl_matches_a_monte_carlo_estimate_from_the_layers_own_draws(case):
    (kind, over), layer = case.split(), LayerShape((3, 3), Window(2, 1), 1, 2)
    q = posterior(layer, kind, over, prior=3.0)
    draws = torch.stack([q.draw() for _ in range(2000)], dim=-1).detach()
    if kind == "beta":
        own = Beta(q.log_on.exp().view(-1, 1), q.log_off.exp().view(-1, 1))
        z = draws.flatten(0, 2)
        log_ratios = (own.log_prob(z) - Beta(3.0, 3.0).log_prob(z)).sum(0)
    else:
        alphas = grouped(q.log_concentration.view(q.shape).exp(), layer, over).values()
        places = grouped(torch.arange(draws[..., 0].numel()).view(q.shape), layer, over).values()
        log_ratios = 0
        for a, at in zip(alphas, places, strict=True):
            z = draws.flatten(0, 2)[at].T
            log_ratios = log_ratios + Dirichlet(a).log_prob(z) - Dirichlet(0 * a + 3).log_prob(z)
    assert_near(q.kl(), log_ratios)


@pytest.mark.slow
def test_the_gaussian_kls_match_monte_carlo_estimates():
    q = posterior(LayerShape((3, 3), Window(2, 1), 1, 2), "logistic_normal", prior=4.0)
    own = Normal(q.mean.flatten(), q.log_deviation.exp().flatten())
    logits = own.sample((4000,))
    assert_near(q.kl(), (own.log_prob(logits) - Normal(0, 0.5).log_prob(logits)).sum(1))
    expected = torch.stack([q.groups.softmax(one.view(q.shape)) for one in logits[:1000]])
    drawn = torch.stack([q.draw() for _ in range(1000)])
    torch.testing.assert_close(
        torch.std_mean(drawn, 0), torch.std_mean(expected, 0), rtol=0, atol=0.05
    )

    mean = torch.randn(20)
    noise = WeightNoise(mean, spread=4.0, prior_deviation=2.0)
    weights = torch.stack([noise(mean) for _ in range(2000)])
    own = Normal(mean, noise.log_deviation.exp())
    assert_near(noise.kl(mean), (own.log_prob(weights) - Normal(0, 2).log_prob(weights)).sum(1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dirichlet", "logistic_normal", "uniform"])
@given(**SHAPES)
def test_shared_connections_sum_to_one_away_from_the_edge(
    kind, kernel, stride, margin, padding, over
):
    layer = layer_of(kernel, stride, margin + 3 * max(kernel, stride), padding)
    connections = PRIORS[kind](layer, over, 1.0, 1.0, shared=True)
    z = connections()
    assert z.shape == PRIORS[kind](layer, over, 1.0, 1.0)().shape and (z == z[0]).all()
    groups = grouped([z[position, offset] for position, offset, *_ in links(layer)], layer, over)
    inner = range(kernel - 1, (min(layer.parent_grid) - 1) * stride - layer.padding + 1)
    for key, group in groups.items():
        whole = len(group) == 2 * kernel**2 if over == "parts" else {*key[:2]} <= {*inner}
        assert group.sum() < 1 + 1e-5 and (group.sum() > 1 - 1e-5 or not whole)


@pytest.mark.slow
@pytest.mark.parametrize("kind", PRIORS)
@given(**SHAPES, is_last=st.booleans())
def test_shared_connections_expect_the_support_that_their_prior_gives(
    kind, kernel, stride, margin, padding, over, is_last
):
    layer = layer_of(kernel, stride, margin, padding)
    if is_last:
        layer = LayerShape((kernel, 2), Window.over((kernel, 2)), 2, 3, is_last=True)
    connections = PRIORS[kind](layer, over, 1.0, 1.0, shared=True).eval()
    z = connections()
    total = sum(z[position, offset].sum().item() for position, offset, *_ in links(layer))
    assert total / (3 * layer.positions) == pytest.approx(connections.expected_support, 1e-5)


@pytest.mark.slow
def test_a_model_with_shared_connections_does_not_grow_with_the_image():
    small, large = (
        build("uncertain", channels=3, size=size, classes=10, share_connections=True)
        for size in (32, 96)
    )
    large.load_state_dict(small.state_dict())
    large(torch.rand(2, 3, 96, 96)).sin().sum().backward()
    assert all(layer.connections.log_concentration.grad.any() for layer in large.layers)


def test_edges_have_fewer_parents_and_some_parts_none():
    layer = LayerShape((6, 6), Window(3, 2), 2, 3)
    groups = grouped(posterior(layer).centre(), layer, "objects")
    assert [len(groups[place]) for place in ((0, 0, 0), (0, 2, 0), (2, 2, 0))] == [3, 6, 12]
    assert (5, 5, 0) not in groups


def test_samples_have_the_dirichlets_moments_and_gradient():
    torch.manual_seed(0)
    alpha = torch.tensor([0.3, 1.0, 4.0], dtype=torch.float64, requires_grad=True)
    layer = LayerShape((1, 1), Window(1, 1), 100_000, 3)
    connections = PRIORS["dirichlet"](layer, "objects", 1.0, 1.0).double()
    connections.log_concentration.data[:] = alpha.detach().log()
    z, exact = connections()[0, 0], Dirichlet(alpha)
    torch.testing.assert_close(z.mean(0), exact.mean, rtol=0.02, atol=0)
    torch.testing.assert_close(z.var(0), exact.variance, rtol=0.03, atol=0)
    torch.testing.assert_close(connections.eval()()[0, 0, 0], exact.mean)

    z[:, 0].square().mean().backward()
    (exact.variance + exact.mean**2)[0].backward()
    pathwise = connections.log_concentration.grad.sum((0, 1, 2))
    torch.testing.assert_close(pathwise, alpha.grad * alpha.detach(), rtol=0.05, atol=0)


@pytest.mark.parametrize("kind", ["dirichlet", "logistic_normal", "beta"])
@pytest.mark.parametrize("concentration", [1e-6, 1e-3, 1e8])
def test_extreme_concentrations_stay_finite_in_float32(kind, concentration):
    torch.manual_seed(0)
    layer = LayerShape((5, 5), Window(3, 1), 4, 3)
    connections = PRIORS[kind](layer, "objects", concentration, concentration)
    z = connections()
    (z.square().sum() + connections.kl()).backward()
    assert z.sum((1, 2)).mean().item() == pytest.approx(connections.expected_support, rel=0.1)
    assert all(parameter.grad.isfinite().all() for parameter in connections.parameters())
