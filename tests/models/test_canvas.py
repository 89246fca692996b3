"""Drawing templates."""

import pytest
import torch
from torch.nn import functional as F

from capsweep.models.unsupervised.canvas import Canvas


def drawn(canvas, templates, poses):
    return canvas.add(*canvas.warp(templates, poses))


@pytest.mark.parametrize("window", [6, 99])
def test_a_known_pose_puts_a_template_where_it_should_be(window):
    template = torch.arange(1.0, 17).view(4, 4) / 16
    quarter_turn_right_and_up = torch.tensor([[0.0, -1, 2], [1, 0, -1.5]])
    image = drawn(
        Canvas(16, 4, window), template[None, None], quarter_turn_right_and_up[None, None]
    )
    expected = torch.zeros(16, 16)
    expected[3:7, 10:14] = template.rot90(-1)
    torch.testing.assert_close(image[0, 0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("size", [17, 24])
def test_windows_match_warping_onto_the_whole_image_even_at_its_edges(size):
    torch.manual_seed(0)
    canvas, templates = Canvas(size, 5, 14), torch.rand(1, 2, 5, 5)
    poses = torch.eye(2, 3) + torch.tensor([0.3, 0.3, 6]) * (2 * torch.rand(50, 1, 2, 3) - 1)
    last = torch.tensor([0.0, 0, 1]).expand(50, 1, 3)
    inverse = torch.cat([canvas.image_poses(poses)[:, 0], last], 1).inverse()[:, :2]
    grid = F.affine_grid(inverse, [50, 2, size, size], align_corners=False)
    expected = F.grid_sample(templates.expand(50, -1, -1, -1), grid, align_corners=False)
    torch.testing.assert_close(drawn(canvas, templates, poses), expected, atol=2e-3, rtol=0)


def test_parts_of_one_colour_composite_as_layers_do():
    torch.manual_seed(0)
    canvas, alphas, presences = Canvas(4, 4, 4), torch.rand(3, 1, 4, 4), torch.tensor([1, 0.5, 0])
    colour, background = torch.rand(2, 3)
    patches = canvas.warp(alphas, torch.eye(2, 3).expand(1, 3, 2, 3))
    image = canvas.composite(patches, presences[None], colour.expand(3, 3), background)
    expected = background[:, None, None]
    for alpha, presence in zip(alphas, presences, strict=True):
        expected = expected + alpha * presence * (colour[:, None, None] - expected)
    torch.testing.assert_close(image[0], expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize("pose", [[[0.0, 0, 0], [0, 0, 0]], [[1.0, 0, 1e6], [0, 1, -1e6]]])
def test_flat_and_distant_poses_have_finite_gradients(pose):
    poses = torch.tensor([[pose]], requires_grad=True)
    drawn(Canvas(12, 4, 6), torch.ones(1, 1, 4, 4), poses).sum().backward()
    assert poses.grad.isfinite().all()


@pytest.mark.parametrize("side", [4, 7])
def test_the_kernel_equals_torchs_sampler(side, monkeypatch):
    torch.manual_seed(0)
    canvas = Canvas(20, side, 11).double()
    templates = torch.rand(3, 2, side, side, dtype=torch.float64, requires_grad=True)
    poses = (torch.eye(2, 3) + torch.randn(9, 3, 2, 3)).double().requires_grad_()
    found = []
    for kernel in ("on", "off"):
        monkeypatch.setenv("CAPSWEEP_KERNEL", kernel)
        values = canvas.warp(templates, poses).values_BCMW
        found.append([values, *torch.autograd.grad(values.sin().sum(), [templates, poses])])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
