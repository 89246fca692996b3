"""The equivariance measures, on stand-ins whose answers are known."""

import math

import pytest
import torch
from torch import nn

from capsweep.models.unsupervised.equivariance import equivariance

SIZE = 32
PLACES = (2 * torch.arange(SIZE) + 1) / SIZE - 1
MOTIONS = ("turn15", "turn45", "turn90", "shift")


def centres(images):
    """[images, channels, 2] centres of mass."""
    mass = images / images.sum((2, 3), keepdim=True)
    return torch.stack([mass.sum(2) @ PLACES, mass.sum(3) @ PLACES], 2)


class Follower(nn.Module):
    """One part, whose origin and axes' tips are the spots in an image's three channels."""

    def __init__(self, template=((1.0,),)):
        super().__init__()
        self.template = torch.as_tensor(template)

    def parts(self, images):
        assert not self.training
        origin, right, down = centres(images).unbind(1)
        poses = torch.stack([right - origin, down - origin, origin], 2)
        return torch.ones(len(images), 1), poses[:, None]

    def templates(self):
        return self.template[None, None]


class Pinned(Follower):
    def parts(self, images):
        return torch.ones(len(images), 1), torch.eye(2, 3).expand(len(images), 1, 2, 3)


class Fickle(Follower):
    """Its part is present only while the first spot is right of the centre."""

    def parts(self, images):
        return (centres(images)[:, :1, 0] > 0).float(), super().parts(images)[1]


@pytest.fixture
def spots():
    torch.manual_seed(0)
    x, y = 0.1 + 0.3 * torch.rand(2, 6, 3, 1, 1)
    return (-((PLACES - x).square() + (PLACES[:, None] - y).square()) / 0.02).exp()


def test_a_perfectly_equivariant_model_scores_one(spots):
    net = Follower()
    measures = equivariance(net, spots)
    assert net.training
    for motion in MOTIONS:
        assert measures[f"{motion}_parts_kept"] == 1
        assert measures[f"{motion}_pose_followed"] == pytest.approx(1, abs=0.01)


def test_parts_that_stay_put_score_zero(spots):
    measures = equivariance(Pinned(), spots)
    assert [measures[f"{motion}_pose_followed"] for motion in MOTIONS] == [0] * 4


def test_parts_that_vanish_are_not_kept_and_have_no_pose(spots):
    measures = equivariance(Fickle(), spots)
    assert (measures["shift_parts_kept"], measures["turn90_parts_kept"]) == (1, 0)
    assert math.isnan(measures["turn90_pose_followed"])


def test_a_bar_is_symmetric_wherever_it_lies_and_a_hook_is_not(spots):
    bar = torch.zeros(9, 9)
    bar[1, :6] = 1
    hook = bar.clone()
    hook[1:, 0] = 1
    assert equivariance(Follower(bar), spots)["template_symmetry"] == pytest.approx(1, abs=1e-4)
    assert equivariance(Follower(hook), spots)["template_symmetry"] < 0.6
