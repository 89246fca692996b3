from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Dirichlet, kl_divergence

from capsweep.models.dirichlet import DirichletConnections
from capsweep.models.geometry import Window

SHAPES = {"kernel": st.integers(1, 4), "stride": st.integers(1, 4), "margin": st.integers(0, 5)}


def posterior(size, window, prior=1.0):
    torch.manual_seed(0)
    connections = DirichletConnections(size, window, 2, 3, prior, 1.0).double()
    connections.log_concentration.data.normal_()
    return connections


def by_part(values, size, window):
    """Each voting part's connections, found by walking the windows."""
    side, found = window.positions(size), defaultdict(list)
    for position in range(side**2):
        for offset in range(window.kernel**2):
            y = position // side * window.stride + offset // window.kernel
            x = position % side * window.stride + offset % window.kernel
            for part in range(values.shape[2]):
                found[y, x, part].append(values[position, offset, part])
    return {part: torch.cat(rows) for part, rows in found.items()}


@given(**SHAPES, training=st.booleans())
def test_each_parts_connections_sum_to_one(kernel, stride, margin, training):
    size, window = kernel + margin, Window(kernel, stride)
    z = posterior(size, window).train(training)()
    for connections in by_part(z, size, window).values():
        assert connections.sum().item() == pytest.approx(1, abs=1e-12)


@given(**SHAPES, prior=st.sampled_from([0.1, 1.0, 30.0]))
def test_kl_equals_torchs(kernel, stride, margin, prior):
    size, window = kernel + margin, Window(kernel, stride)
    connections = posterior(size, window, prior)
    alphas = by_part(connections.log_concentration.exp(), size, window).values()
    expected = sum(
        kl_divergence(Dirichlet(a), Dirichlet(torch.full_like(a, prior))) for a in alphas
    )
    ours, parameter = connections.kl(), connections.log_concentration
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(kl, parameter) for kl in (ours, expected)))


def test_edges_have_fewer_parents_and_some_parts_none():
    window = Window(3, 2)
    parents = {part: len(z) for part, z in by_part(posterior(6, window)(), 6, window).items()}
    assert (parents[0, 0, 0], parents[0, 2, 0], parents[2, 2, 0]) == (3, 6, 12)
    assert (5, 5, 0) not in parents


def test_samples_have_the_dirichlets_moments_and_gradient():
    torch.manual_seed(0)
    alpha = torch.tensor([0.3, 1.0, 4.0], dtype=torch.float64, requires_grad=True)
    connections = DirichletConnections(1, Window(1, 1), 100_000, 3, 1.0, 1.0).double()
    connections.log_concentration.data[:] = alpha.detach().log()
    z, exact = connections()[0, 0], Dirichlet(alpha)
    torch.testing.assert_close(z.mean(0), exact.mean, rtol=0.02, atol=0)
    torch.testing.assert_close(z.var(0), exact.variance, rtol=0.03, atol=0)
    torch.testing.assert_close(connections.eval()()[0, 0, 0], exact.mean)

    z[:, 0].square().mean().backward()
    (exact.variance + exact.mean**2)[0].backward()
    pathwise = connections.log_concentration.grad.sum((0, 1, 2))
    torch.testing.assert_close(pathwise, alpha.grad * alpha.detach(), rtol=0.05, atol=0)


@pytest.mark.parametrize("concentration", [1e-6, 1e-3, 1e8])
def test_extreme_concentrations_stay_finite_in_float32(concentration):
    torch.manual_seed(0)
    connections = DirichletConnections(5, Window(3, 1), 4, 3, concentration, concentration)
    z = connections()
    (z.square().sum() + connections.kl()).backward()
    assert z.sum().item() == pytest.approx(5 * 5 * 4, rel=1e-4)
    assert connections.log_concentration.grad.isfinite().all()
