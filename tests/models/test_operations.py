"""The public way to write a routing method, to check it, and to look inside a model."""

import inspect
import math

import pytest
import torch
from cases import CASES, config_of
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from capsweep.errors import InputError
from capsweep.evaluation.classifier import Classifier
from capsweep.models import CapsuleLayer, build, check_routing
from capsweep.models.catalog import MODELS
from capsweep.models.geometry import LayerShape, Window
from capsweep.models.optional_methods import unused_members
from capsweep.models.routing import example
from capsweep.models.settings import CapsuleSettings
from capsweep.models.user_models import check_model_class
from capsweep.records.checkpoint import Checkpoint
from capsweep.records.notes import protocol_notes
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study
from capsweep.training.loss import Targets, supervised
from capsweep.training.schedules import Schedule

SMALL = {"channels": 1, "size": 20, "classes": 3, "widths": [4, 2, 2, 2]}
ROUTED = [name for name, case in CASES.items() if "widths" in case]


class Shifted(CapsuleLayer):
    added = None

    def _offsets(self):
        return self.added


@pytest.mark.slow
@given(
    kernel=st.integers(1, 3),
    stride=st.integers(1, 2),
    padded=st.booleans(),
    batch=st.integers(1, 3),
    shared=st.booleans(),
    offsets=st.sampled_from([None, "parent", "part"]),
    form=st.sampled_from(["auto", "factored"]),
)
def test_each_operation_is_its_sum_over_formed_votes(
    kernel, stride, padded, batch, shared, offsets, form
):
    torch.manual_seed(0)
    shape = LayerShape((4, 5), Window(kernel, stride), 2, 3, int(padded and kernel > 1))
    layer, parts = Shifted(shape, CapsuleSettings()).double(), 2 * kernel**2
    layer.added = offsets and torch.randn(1 if offsets == "parent" else parts, 16, 3).double()
    layer.form = form
    votes = layer._votes(
        torch.rand(4, 5, 2, batch).double(), torch.randn(4, 5, 2, 4, 4, batch).double()
    )
    weights = torch.rand(shape.positions, parts, 3, 1 if shared else batch).double()
    centres, scales = torch.rand(2, shape.positions, 16, 3, batch).double()
    formed, counted = votes.formed(), (votes.activations * weights)[:, :, None]
    support, total = counted.sum(1), (counted * formed).sum(1)
    mean = total / support
    variance = (counted * (formed - mean[:, None]) ** 2).sum(1) / support + votes.variance_floor
    distance = (scales[:, None] * (formed - centres[:, None]) ** 2).sum(2)
    close = torch.testing.assert_close
    close(votes.sum(weights), total)
    close(votes.sum(0.5), 0.5 * (votes.activations[:, :, None] * formed).sum(1))
    close(votes.mean(weights), (support, mean))
    close(tuple(votes.moments(weights)), (support, mean, variance, variance.log().mean(1, True)))
    close(votes.agreement(centres), (formed * centres[:, None]).sum(2))
    close(votes.distance(centres, scales), distance)
    close(votes.distance(centres, scales, plus=support), distance + support)
    close(votes.softmax_over_parents(0 * weights[..., :1]), votes.uniform, rtol=0, atol=1e-7)
    close(votes.softmax_over_parents(weights, 1e-9), votes.softmax_over_parents(weights))


def test_the_manuals_first_example_is_the_one_that_the_benchmark_times():
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    first = page.split("```python\n# my_routing.py\n")[1].split("```")[0]
    assert inspect.getsource(example).endswith(first) and first.count("\n") < 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [example.Agreement, "uncertain", *(n for n, one in MODELS.items() if one.form)]
)
def test_every_method_passes_the_check(method):
    state = torch.get_rng_state()
    errors = check_routing(method, padding=[0, 1])
    assert "torch" in errors and max(errors.values()) < 1e-6
    assert torch.equal(state, torch.get_rng_state())


class Plain(CapsuleLayer):
    def _weights(self, votes):
        return votes.uniform

    def route(self, votes):
        return votes.mean(self._weights(votes))


class Negative(Plain):
    def _weights(self, votes):
        return (
            votes.agreement(votes.sum(1)).tanh() * 0.1 + torch.arange(self.shape.parents)[:, None]
        )


class OverTheBatch(Plain):
    def _weights(self, votes):
        return votes.agreement(votes.sum(1)).softmax(-1)


class NotFinite(Plain):
    def _weights(self, votes):
        return (0 * votes.agreement(votes.sum(1))).sqrt()


class Flat(CapsuleLayer):
    def route(self, votes):
        support, mean = votes.mean(1)
        return support[:, 0], mean


class Turned(Plain):
    def _weights(self, votes):
        return votes.uniform.transpose(1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "error", "said"),
    [
        (Negative, AssertionError, "negative routing weights"),
        (OverTheBatch, AssertionError, "depend on the rest of its batch"),
        (NotFinite, AssertionError, "not finite"),
        (Flat, ValueError, r"Flat.route should return \[16, 1, 4, 19\] logits"),
        (Turned, ValueError, r"weights should broadcast to \[P, N, J, B\] = \[16, 27, 4, batch\]"),
        ("cnn", InputError, "not a routing method"),
        (nn.Linear, InputError, "not a subclass of CapsuleLayer"),
    ],
)
def test_the_check_names_what_is_wrong(method, error, said):
    with pytest.raises(error, match=said):
        check_routing(method)


@pytest.mark.slow
def test_the_check_finds_a_wrong_path(monkeypatch):
    def halved(self, targets):
        return (self.formed_PKIJQRB * targets[:, None, None]).sum((4, 5)) / 2

    monkeypatch.setattr("capsweep.models.votes.factored.FactoredVotes.agreement", halved)
    with pytest.raises(AssertionError, match="torch differs from the literal form"):
        check_routing(example.Agreement)


class Careless(example.Agreement):
    pose_size = 3
    input_norm: bool = True

    def kl(self):
        return 1


class Clashing(Plain):
    noise: float = 0.1


class TwoArguments(CapsuleLayer):
    def route(self, parts, votes): ...


def test_a_layer_has_settings_and_a_loss_and_is_told_of_mistakes():
    net = build(f"{__name__}:Careless", **SMALL, sharpness=3)
    assert net.layers[1].sharpness == 3 and net.settings.input_norm
    assert {note.split()[0] for note in unused_members(net)} == {
        "Careless.pose_size",
        "Careless.kl",
    }
    net(torch.rand(4, 1, 20, 20))
    assert net.penalty() > 0 and [len(layer.terms) for layer in net.layers] == [1, 1, 1]
    with pytest.raises(InputError, match=r"rename Clashing\.noise"):
        build(f"{__name__}:Clashing", **SMALL)
    with pytest.raises(InputError, match=r"should take \(self, votes\)"):
        check_model_class(f"{__name__}:TwoArguments")


@pytest.mark.slow
@pytest.mark.parametrize("case", ROUTED)
@torch.no_grad()
def test_a_model_shows_its_capsules_and_routing_and_can_route_uniformly(case):
    torch.manual_seed(0)
    net, images = build(channels=1, size=21, classes=3, **CASES[case]), torch.rand(5, 1, 21, 21)
    for parameter in net.layers.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    net.recalibrate([images])
    logits, (primary, *layers) = net.eval()(images), net.capsules(images)
    assert primary.poses.shape[:3] == (5, math.prod(net.primary.grid), net.settings.widths[1])
    assert torch.equal(layers[-1].activations[:, 0].argmax(1), logits.argmax(1))
    with net.uniform_routing():
        uniform, changed = net.routing_weights(images), not torch.allclose(net(images), logits)
    assert changed == (case != "uniform") and torch.equal(net(images), logits)
    for layer, (active, poses), weights, even in zip(
        net.layers, layers, net.routing_weights(images), uniform, strict=True
    ):
        positions, offsets, parts, parents = layer.links.sizes
        assert active.shape == poses.shape[:3] == (5, positions, parents)
        assert active.min() >= 0 and active.max() <= 1
        assert weights.shape == even.shape == (5, positions, offsets * parts, parents)
        torch.testing.assert_close(even, even[..., :1].expand_as(even))
        if case != "vb_authors":  # its floor makes a part's total depend on the layers below
            assert torch.allclose(even.sum((1, 2, 3)), weights.sum((1, 2, 3)), rtol=1e-4)


def test_capsules_are_what_a_method_on_formed_votes_is_given():
    net, images, seen = build("own_models:Attention", **SMALL).eval(), torch.rand(2, 1, 20, 20), []
    route = net.layers[-1].method.route
    net.layers[-1].method.route = lambda parts, votes: seen.append(parts) or route(parts, votes)
    shown = net.capsules(images)[-2]
    for ours, theirs in zip(shown, seen[0], strict=True):
        torch.testing.assert_close(ours.flatten(1, 2), theirs[:, 0])


@pytest.mark.parametrize("name", ["uncertain", "self_routing", "dynamic_authors"])
def test_the_decoder_adds_its_error_from_the_labelled_class_alone(name):
    torch.manual_seed(0)
    net = build(name, **SMALL, reconstruction=0.25).eval()
    images, labels = 4 * torch.rand(2, 1, 20, 20) - 1, torch.tensor([2, 0])
    images[0] = images[0].clamp(0.2, 0.7)

    def loss():
        return supervised(net, images, Targets(labels), 3, Schedule(*torch.zeros(4)))[0]

    masked = net.capsules(images)[-1].poses[:, 0] * torch.eye(3)[labels][..., None]
    wanted = torch.stack(
        [images[0], (images[1] - images[1].min()) / (images[1].max() - images[1].min())]
    )
    error = (net.decoder.layers(masked.flatten(1)) - wanted).square().sum() / 2
    whole = loss()
    assert torch.autograd.grad(error, net.layers[-1].weights)[0].any()
    assert net.folded().decoder is None
    net.decoder = None
    torch.testing.assert_close(whole - loss(), 0.25 * error)


def loaded(case, **more):
    config = config_of(case, **more)
    net = build(channels=1, size=17, classes=2, **config.model)
    return Classifier(Checkpoint(config, ["a", "b"], 1, [], net.state_dict(), {}))


def test_a_loaded_model_gives_capsules_and_reconstructions():
    model, images = loaded("dirichlet", **{"model.reconstruction": 1}), torch.rand(3, 1, 8, 8)
    layers = model.capsules(images)
    assert [one.poses.numpy().shape for one in layers] == [
        (3, positions, types, 16) for positions, types in [(49, 4), (9, 4), (1, 4), (1, 2)]
    ]
    torch.testing.assert_close(layers[-1].activations[:, 0], model(images).sigmoid())
    assert model.reconstruct(images).shape == (3, 1, 17, 17)
    with pytest.raises(InputError, match="no routing layers"):
        loaded("cnn").capsules(images)
    with pytest.raises(InputError, match="no decoder"):
        loaded("em").reconstruct(images)


def test_a_rivals_note_gives_its_form():
    notes = {name: " ".join(protocol_notes({"model.name": name})) for name in MODELS}
    assert "not its authors'" in notes["em"] and not notes["uncertain"] + notes["cnn"]
    assert notes["em_authors"] == notes["heinsen"] == "The routing is in its authors' form."


@pytest.mark.parametrize(
    ("study", "millions"),
    [
        ("compare-models", {"em": 0.32, "vb": 0.17, "uncertain": 0.15, "pooled_cnn": 0.15}),
        *(
            (name, {"em": 0.17})
            for name in ("smallnorb", "smallnorb-azimuth", "smallnorb-elevation")
        ),
    ],
)
def test_shipped_comparisons_have_the_authors_forms_at_the_papers_sizes(study, millions):
    models = {one.name: one.first_config().model for one in load_study(find_study(study)).variants}
    assert not any(MODELS[model["name"]].form == "ours" for model in models.values())
    for name, size in millions.items():
        net = build(channels=2, size=32, classes=5, **models[name])
        assert round(sum(one.numel() for one in net.parameters()) / 1e6, 2) == size
