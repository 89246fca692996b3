"""Images that are not square. The layers' own tests take rectangular grids too."""

import itertools

import pytest
import torch
from cases import CASES
from hypothesis import given
from hypothesis import strategies as st

from capsweep.errors import InputError
from capsweep.evaluation.cost import flops
from capsweep.models import build
from capsweep.models.catalog import MODELS
from capsweep.models.geometry import ImageShape, Window
from capsweep.models.votes.literal import gather_windows

SIDE = st.integers(1, 4)


def small(name="uncertain", size=(18, 27), **settings):
    torch.manual_seed(0)
    return build(name, channels=1, size=size, classes=3, widths=[6, 2, 2, 2], **settings)


@given(SIDE, SIDE, st.integers(1, 3), SIDE, SIDE)
def test_windows_are_read_row_by_row(height, width, stride, more_rows, more_columns):
    grid = torch.rand(height + more_rows, width + more_columns)
    corners = itertools.product(range(0, more_rows + 1, stride), range(0, more_columns + 1, stride))
    expected = [grid[y : y + height, x : x + width].flatten() for y, x in corners]
    assert torch.equal(gather_windows(grid, Window(height, stride, width)), torch.stack(expected))


@pytest.mark.parametrize("case", CASES)
def test_a_classifier_sees_the_far_end_of_a_long_image(case):
    torch.manual_seed(0)
    size = (18, 34) if len(case) % 2 else (34, 18)
    net = build(channels=2, size=size, classes=4, **CASES[case])
    for parameter in net.parameters():  # a router that starts at zero would hide the image
        parameter.data += 0.02 * torch.randn_like(parameter)
    images = torch.rand(3, 2, *size, requires_grad=True)
    logits = net(images)
    logits.sin().sum().backward()
    assert logits.shape == (3, 4) and images.grad.isfinite().all()
    assert images.grad.movedim(2 + size.index(34), 0)[24:].any()
    assert flops(net, images[:1].detach()) > 0


def test_each_layers_grid_is_a_rectangle():
    net = small(size=(21, 33), reconstruction=0.1)
    assert [layer.shape.grid for layer in net.layers] == [(9, 15), (4, 7), (2, 5)]
    images = torch.rand(2, 1, 21, 33)
    assert [one.poses.shape[1] for one in net.capsules(images)] == [135, 28, 10, 1]
    assert net.decoder(net.logits_and_poses(images)[1], torch.tensor([0, 1])).shape == images.shape
    with pytest.raises(ValueError, match=r"takes \[batch, 1, 21, 33\] images"):
        net(images.mT)


@pytest.mark.parametrize("form", ["auto", "factored"])
@pytest.mark.parametrize("settings", [{"share_connections": True}, {"name": "em", "padding": 1}])
def test_fast_paths_equal_the_literal_form(form, settings):
    net, images = small(**settings).double().eval(), torch.rand(3, 1, 18, 27).double()
    found = []
    for one in (form, "literal"):
        logits = net.use_form(one)(images)
        found.append([logits, *torch.autograd.grad(logits.sin().sum(), list(net.parameters()))])
    torch.testing.assert_close(*found)


def test_an_own_stem_may_give_rectangular_maps():
    assert small(stem="own_stems:pooling").primary.grid == (8, 12)


def test_a_square_has_one_spelling():
    assert ImageShape(channels=1, size=[28, 28], classes=2).size == 28


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((40, 16), "size 40×16 is too small"),
        ((40, 0), r"size is \(40, 0\), but should be"),
        ((20, 20, 3), r"or two as \[height, width\]"),
    ],
)
def test_a_bad_size_is_named(size, message):
    with pytest.raises(InputError, match=message):
        small(size=size)


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if not model.supervised])
def test_models_without_labels_refuse_a_rectangle(name):
    with pytest.raises(InputError, match="size 32×24 is not square"):
        build(name, channels=1, size=(32, 24), classes=2)


def test_an_own_model_gets_a_side_or_a_pair(tmp_path, monkeypatch):
    (tmp_path / "of_any_size.py").write_text(
        "def echo(channels, size, classes):\n    return size\n"
        "def area(channels, size, classes):\n    return size * size\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert build("of_any_size:echo", channels=1, size=[8, 8], classes=2) == 8
    assert build("of_any_size:echo", channels=1, size=[8, 6], classes=2) == (8, 6)
    with pytest.raises(InputError, match=r"size=\(8, 6\), which is the height and width"):
        build("of_any_size:area", channels=1, size=[8, 6], classes=2)
