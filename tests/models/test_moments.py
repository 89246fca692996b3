import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsweep.models import build, moments, windows
from capsweep.models.geometry import Window
from capsweep.models.literal import literal_moments, use_literal_form
from capsweep.models.moments import VARIANCE_FLOOR, vote_free_moments
from capsweep.models.routing import UncertainRouting


def random_layer(size, window, parts, parents, batch, shared=False, dtype=torch.float64):
    torch.manual_seed(0)
    offsets = window.kernel**2
    return [
        tensor.to(dtype).requires_grad_()
        for tensor in (
            torch.rand(size, size, parts, batch),
            torch.randn(size, size, parts, 4, 4, batch),
            torch.rand(window.positions(size) ** 2, offsets, parts, parents),
            torch.randn(1 if shared else offsets, parts, parents, 4, 4),
        )
    ]


def outputs_and_gradients(form, inputs, window):
    outputs = form(*inputs, window)
    torch.manual_seed(1)
    loss = sum((output * torch.randn(output.shape).to(output)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, inputs)]


@pytest.mark.parametrize("product", [windows.window_product, windows.gathered_product])
@given(
    kernel=st.integers(1, 4),
    stride=st.integers(1, 3),
    margin=st.integers(0, 5),
    parts=st.integers(1, 3),
    parents=st.integers(1, 3),
    batch=st.integers(1, 5),
    shared=st.booleans(),
)
def test_outputs_and_gradients_equal_the_literal_form(
    product, kernel, stride, margin, parts, parents, batch, shared
):
    window = Window(kernel, stride)
    inputs = random_layer(kernel + margin, window, parts, parents, batch, shared)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moments, "window_product", product)
        ours = outputs_and_gradients(vote_free_moments, inputs, window)
    literal = outputs_and_gradients(literal_moments, inputs, window)
    torch.testing.assert_close(ours, literal, rtol=1e-9, atol=1e-9)


def test_a_layer_equals_the_equations_written_as_loops():
    torch.manual_seed(0)
    layer = UncertainRouting(6, Window(3, 2), 2, 3, prior=1, initial=1).double().eval()
    layer.connections.log_concentration.data.normal_()
    active, poses, *_ = random_layer(6, layer.window, 2, 3, batch=1)
    logits, parent_poses = layer(active, poses)

    y, x, parent = 1, 0, 2
    z = layer.connections()[2 * y + x]
    votes, weights = [], []
    for offset in range(9):
        for part in range(2):
            at = (2 * y + offset // 3, 2 * x + offset % 3, part)
            votes.append(poses[at][..., 0].T @ layer.weights[offset, part, parent])
            weights.append(z[offset, part, parent] * active[at][0])
    votes, weights = torch.stack(votes), torch.stack(weights)[:, None, None]
    support = weights.sum()
    mean = (weights * votes).sum(0) / support
    variance = (weights * (votes - mean) ** 2).sum(0) / support + VARIANCE_FLOOR
    entropy = torch.distributions.Normal(mean, variance.sqrt()).entropy().mean()
    expected_support = (5 * 5 * 2) / (2 * 2 * 3)  # the last row and column do not vote

    torch.testing.assert_close(parent_poses[y, x, parent, ..., 0].T, mean)
    torch.testing.assert_close(logits[y, x, parent, 0], -support / expected_support * entropy - 1)


@pytest.mark.parametrize("size", [17, 22, 28])
@pytest.mark.parametrize("training", [True, False])
def test_a_whole_net_equals_its_literal_form(size, training):
    torch.manual_seed(0)
    net = build("uncertain", channels=2, size=size, classes=3, widths=[4, 2, 3, 2])
    net.double().train(training)
    images = torch.rand(5, 2, size, size, dtype=torch.float64)
    results = []
    for form in (net, use_literal_form(copy.deepcopy(net))):
        torch.manual_seed(1)
        logits = form(images)
        loss = logits.sin().sum() + form.kl()
        results.append([logits, *torch.autograd.grad(loss, list(form.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-8)


def test_float32_holds_where_votes_nearly_agree():
    window = Window(3, 1)
    active, poses, z, weights = (tensor.detach() for tensor in random_layer(4, window, 4, 2, 8))
    poses, weights = poses[0, 0, 0] + 1e-3 * poses, 0.3 * weights[0, 0] + 1e-3 * weights
    exact = literal_moments(active, poses, z, weights, window)
    ours = vote_free_moments(active.float(), poses.float(), z.float(), weights.float(), window)
    torch.testing.assert_close([part.double() for part in ours], list(exact), rtol=0, atol=2e-5)
    assert ours.variance_PJQRB.min() >= 0.999 * VARIANCE_FLOOR
