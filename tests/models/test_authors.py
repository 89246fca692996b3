"""The rivals in their authors' form, against their equations on formed votes, for one image.

The oracles keep poses row by row. Their axes are p (parent position), n (part in its window),
j (parent type) and d (entry).
"""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from capsweep.models import build

D, PARTS, PARENTS = 16, 2, 3
LOG_2PI = math.log(2 * math.pi)
both_layers = pytest.mark.parametrize("index", [0, 1], ids=["convolutional", "class"])


class Case:
    """One layer of a small model, with every parameter moved off its start."""

    def __init__(self, name, index, size=(17, 21), scale=1.0, **settings):
        torch.manual_seed(0)
        settings = {"widths": [4, PARTS, PARENTS], "depth": 1} | settings
        self.net = build(name, channels=1, size=size, classes=4, **settings).double().eval()
        for parameter in self.net.layers.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        self.layer = self.net.layers[index]
        shape = self.shape = self.layer.shape
        grid = (*shape.grid, shape.parts)
        self.active = torch.rand(grid, dtype=torch.float64)
        if not self.layer.uses_activations:
            self.active.fill_(1)
        entries = self.net.settings.pose_entries(index)
        self.poses = scale * torch.randn(*grid, entries, dtype=torch.float64)
        stride, across = shape.window.stride, itertools.product
        self.windows = [
            [
                (stride * y + dy - shape.padding, stride * x + dx - shape.padding, i)
                for dy, dx, i in across(*map(range, shape.window.sides), range(shape.parts))
            ]
            for y, x in across(*map(range, shape.parent_grid))
        ]
        self.a = self.gathered(self.active)[..., None]

    def gathered(self, grid):
        def of(part):
            inside = all(0 <= part[axis] < self.shape.grid[axis] for axis in (0, 1))
            return grid[part] if inside else 0 * grid[0, 0, 0]

        return torch.stack([torch.stack([of(part) for part in one]) for one in self.windows])

    def each(self, parameter):
        """[offset or 1, type or 1, ...] to [n, ...]."""
        links = (self.shape.window.area, self.shape.parts)
        return parameter.expand(*links, *parameter.shape[2:]).flatten(0, 1)

    def votes(self, poses=None):
        poses = self.gathered(self.poses if poses is None else poses).unflatten(-1, (4, 4))
        return torch.einsum("pnrc,njcq->pnjrq", poses, self.each(self.layer.weights)).flatten(-2)

    def vector_votes(self, poses):
        """The layer takes a pose of 16 numbers column by column, and gives its votes so."""
        poses = self.gathered(poses if poses.shape[-1] != D else transposed(poses))
        return transposed(torch.einsum("pnc,njcd->pnjd", poses, self.each(self.layer.weights)))

    def totals(self, values):
        """Over every parent of a part, in whichever window."""
        sums = {}
        for window, row in zip(self.windows, values, strict=True):
            for part, of_part in zip(window, row, strict=True):
                sums[part] = sums.get(part, 0) + of_part.sum()
        return torch.stack([torch.stack([sums[p] for p in one]) for one in self.windows])[..., None]

    def run(self, *more):
        square = self.poses.shape[-1] == D
        poses = transposed(self.poses).unflatten(-1, (4, 4)) if square else self.poses[..., None]
        return self.layer(self.active[..., None], poses[..., None], *more)

    def check(self, logits, poses, *more):
        for form in ("auto", "literal"):
            self.layer.form = form
            our_logits, our_poses = (one[..., 0].flatten(0, 1) for one in self.run(*more))
            if logits is not None:
                torch.testing.assert_close(our_logits, logits, rtol=1e-6, atol=1e-6)
            if poses is not None:
                torch.testing.assert_close(our_poses.mT.flatten(-2), poses, rtol=1e-6, atol=1e-6)


def transposed(poses):
    return poses.unflatten(-1, (4, 4)).mT.flatten(-2)


def summed(weights, values):
    return (weights[..., None] * values).sum(1)


@pytest.mark.slow
@both_layers
def test_em(index):
    case = Case("em_authors", index, size=22)
    layer, votes = case.layer, case.votes()
    epsilon, cooling = (1e-5, 1 / 4) if index else (1e-7, 1)
    if index:  # the fields' centres are the pixels 4, 8, 12 and 16, and the middle is 11
        places = [[0.04 * x - 0.07, 0.04 * y - 0.07] for y, x, _ in case.windows[0]]
        votes[0, :, :, :2] += torch.tensor(places)[:, None]
    assigned, mean = 1 / case.shape.parents, 0
    for step in (1, 2, 3):
        r = (assigned * case.a).expand(votes.shape[:3])
        data = r.sum(1) + epsilon
        mean = 0.9 * summed(r, votes) / data[..., None] + 0.1 * mean
        squares = (votes - mean[:, None]) ** 2
        variance = 5e-4 + summed(r, squares) / data[..., None]
        cost = data * (variance.log().sum(-1) + layer.beta_u.T * D * (LOG_2PI + 1))
        logits = cooling * 0.01 * (1 - 0.95**step) * (-cost - 5000 * layer.beta_a.T)
        density = -0.5 * (LOG_2PI + variance[:, None].log() + squares / variance[:, None]).sum(-1)
        joint = logits.sigmoid()[:, None] * density.exp()
        assigned = joint / case.totals(joint)
    case.check(logits, mean)


@both_layers
@pytest.mark.parametrize("scale", [0.1, 2])
def test_vb(index, scale):
    case = Case("vb_authors", index, scale=scale)
    layer, votes = case.layer, case.votes()
    if index:
        votes[..., [3, 7]] += 0.1
    assigned = 1 / case.shape.parents
    for _ in range(3):
        r = (assigned * case.a).expand(votes.shape[:3])
        data = r.sum(1)[..., None]
        mean, kappa, nu = summed(r, votes) / data, 1 + data, D + 1 + data
        centre = data * mean / kappa
        scatter = 1 + summed(r, (votes - mean[:, None]) ** 2) + data * mean**2 / kappa
        log_pi = kappa.digamma() - kappa.sum(1, keepdim=True).digamma()
        log_det = sum(((nu - d) / 2).digamma() for d in range(D)) + D * math.log(2)
        log_det = log_det - scatter.log().sum(-1, keepdim=True)
        of_parent = log_pi + (log_det - D * LOG_2PI - D / kappa) / 2
        far = (nu[:, None] * (votes - centre[:, None]) ** 2 / scatter[:, None]).sum(-1)
        joint = (of_parent[:, None, :, 0] - far / 2).exp()
        assigned = joint / case.totals(joint).clamp_min(1e-11)
    assert (case.totals(joint) < 1e-11).any() == (scale == 2)
    entropy = (D * (LOG_2PI + 1) - log_det) / 2
    case.check((layer.beta_a - layer.beta_u - log_pi.exp() * entropy)[..., 0], centre)


@pytest.mark.slow
def test_vb_normalises_by_type_and_takes_the_softmax_of_activations():
    torch.manual_seed(0)
    net = build("vb_authors", channels=1, size=21, classes=4, widths=[4, 2, 3, 2]).double()
    images = torch.rand(6, 1, 21, 21, dtype=torch.float64)
    outputs = []
    with net.layers[0].register_forward_hook(lambda *call: outputs.extend(call[2])):
        layers = net.capsules(images)
    logits, poses = (one.flatten(0, 1).movedim(-1, 0) for one in outputs)

    def normalised(values):
        return F.batch_norm(values.transpose(1, 2), None, None, training=True).transpose(1, 2)

    torch.testing.assert_close(layers[1].activations, normalised(logits).sigmoid())
    torch.testing.assert_close(layers[1].poses, normalised(poses.mT.flatten(-2)))
    torch.testing.assert_close(net(images), layers[-1].activations[:, 0])


@both_layers
def test_dynamic(index):
    def squash(x):
        return x * x.norm(dim=-1, keepdim=True) / (1 + x.square().sum(-1, keepdim=True))

    case = Case("dynamic_authors", index, size=25, strides=[2, 1])
    votes, bias = case.vector_votes(squash(case.poses)), transposed(case.layer.bias[..., 0].T)
    b = torch.zeros_like(votes[..., 0])
    for _ in range(3):
        s = summed(b.softmax(2), votes) + bias
        b = b + (votes * squash(s)[:, None]).sum(-1)
    assert case.poses.shape[-1] == (16 if index else 8)
    case.check(squash(s).norm(dim=-1).logit(), s)


@both_layers
def test_self_routing(index):
    case = Case("self_routing_authors", index)
    layer, poses = case.layer, case.gathered(transposed(case.poses))
    assert layer.router.shape[0] == 9  # the class layer too has one for each position
    scores = torch.einsum("pnd,njd->pnj", poses, case.each(layer.router))
    r = (scores + case.each(layer.bias)[..., 0]).softmax(2) * case.a
    means = None if index else summed(r, case.vector_votes(case.poses)) / r.sum(1)[..., None]
    case.check((r.sum(1) / case.a.sum(1)).logit(), means)


@both_layers
def test_a_round_of_inverted_attention(index):
    def normalised(norm, poses):
        scale, shift = (transposed(one.flatten()) for one in (norm.weight, norm.bias))
        return F.layer_norm(poses, [D], scale, shift)

    case = Case("inverted_attention_authors", index, size=13, strides=[2, 1])
    layer = case.layer
    votes = case.votes(case.poses if index else normalised(layer.primary_norm, case.poses))
    first = normalised(layer.norm, votes.sum(1) / case.shape.parents)
    r = ((votes * first[:, None]).sum(-1) / math.sqrt(D)).softmax(2)
    second = normalised(layer.norm, summed(r, votes))
    logits = second @ transposed(layer.readout.flatten()) + layer.readout_bias if index else None
    case.check(None, first)
    case.check(logits, second, case.run()[1])


@pytest.mark.parametrize("rounds", [1, 2, 3, 5])
def test_inverted_attention_updates_all_layers_from_the_round_before(rounds):
    torch.manual_seed(0)
    sizes = {"channels": 1, "size": 13, "classes": 4, "widths": [4, 2, 3, 2]}
    net = build("inverted_attention_authors", **sizes, iterations=rounds).double().eval()
    images = torch.rand(2, 1, 13, 13, dtype=torch.float64)

    def up(layer, poses, *earlier):
        return layer(torch.ones_like(poses[:, :, :, 0, 0]), poses, *earlier)

    outputs = [net.primary(images)]
    for layer in net.layers:
        outputs.append(up(layer, outputs[-1][1]))
    for _ in range(rounds - 1):
        pairs = zip(net.layers, outputs, outputs[1:], strict=False)
        outputs[1:] = [up(layer, below[1], own[1]) for layer, below, own in pairs]
    torch.testing.assert_close(net(images), outputs[-1][0][0, 0].T)


@both_layers
def test_heinsen(index):
    case = Case("heinsen", index)
    layer = case.layer
    assert len(case.windows) == 1 and len(layer.bias) == (PARENTS if index else 1)
    votes, assigned = case.votes() + transposed(layer.bias.mT), 1 / case.shape.parents
    for _ in range(3):
        r = (assigned * case.a).expand(votes.shape[:3])
        logits = (layer.beta_use[..., 0] * r - layer.beta_ignore[..., 0] * (case.a - r)).sum(1)
        data = r.sum(1)[..., None] + 1e-5
        mean = summed(r, votes) / data
        squares = (votes - mean[:, None]) ** 2
        variance = (summed(r, squares) / data + 1e-5)[:, None]
        density = -0.5 * (variance.log() + squares / variance).sum(-1)
        assigned = (F.logsigmoid(logits)[:, None] + density).softmax(2)
    case.check(logits, mean)


@pytest.mark.parametrize(
    ("name", "channels", "size", "classes", "parameters", "parts"),
    [
        ("em_authors", 2, 32, 5, 316_650, 14 * 14 * 32),
        ("vb_authors", 2, 32, 5, 68_714, 14 * 14 * 8),
        ("dynamic_authors", 1, 28, 10, 8_215_728, 1152),
        ("self_routing_authors", 1, 32, 5, 814_960, 4 * 4 * 32),
        ("heinsen", 2, 96, 5, 271_688, 5184),
    ],
)
def test_the_defaults_have_the_released_sizes(name, channels, size, classes, parameters, parts):
    with torch.device("meta"):
        net = build(name, channels=channels, size=size, classes=classes)
    assert sum(one.numel() for one in net.parameters()) == parameters
    assert net.primary(torch.empty(2, channels, size, size, device="meta"))[0].numel() == 2 * parts


def test_settings_that_the_authors_forms_cannot_take_are_named():
    with pytest.raises(ValueError, match="at least 17 pixels"):
        build("dynamic_authors", channels=1, size=16, classes=2)
    with pytest.raises(ValueError, match="pose_size is 1, but should be at least 2"):
        build("em_authors", channels=1, size=32, classes=2, pose_size=1)


@pytest.mark.parametrize("stem", ["conv", "strided", "own_stems:pooling"])
def test_ems_coordinates_follow_the_image_whatever_the_stem(stem):
    """The first window has a stride of 3, which an own stem replaces with its pooling by 2."""
    settings = {"stem": stem, "widths": [8, 2, 2], "depth": 1, "strides": [3, 1]}
    layer = build("em_authors", channels=1, size=(42, 62), classes=2, **settings).layers[-1]
    added = 100 * layer.coordinates_NDJ.view(*layer.shape.grid, 2, 16)
    steps = {"conv": (3, 3), "strided": (12, 12), "own_stems:pooling": (42 / 20, 62 / 30)}[stem]
    for places, step in zip((added[:, 0, 0, 4], added[0, :, 0, 0]), steps, strict=True):
        assert places.diff().tolist() == pytest.approx([step] * (len(places) - 1), abs=1e-4)
        assert abs(places.mean()) < step / 2
