import itertools
import subprocess
import sys

import pytest
import torch

from capsweep.models import build

SMALL = {"channels": 1, "size": 20, "classes": 4, "widths": [4, 2, 2, 2]}


@pytest.mark.parametrize(
    ("widths", "millions"),
    [
        ([32, 8, 8, 8], 0.06),
        ([64, 8, 16, 16], 0.14),
        ([64, 16, 16, 16], 0.22),
        ([128, 16, 32, 32], 0.58),
    ],
)
def test_sizes_match_table_1_of_the_paper(widths, millions):
    net = build("uncertain", channels=2, size=32, classes=5, widths=widths)
    assert sum(p.numel() for p in net.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"size": 16}, "size 16 is too small"),
        ({"widths": [4, 2, 2]}, r"\[4, 2, 2\]"),
        ({"widths": [4, 0, 2, 2]}, "widths.1 is 0"),
        ({"concentration": -1}, "concentration is -1"),
        ({"concentration": float("nan")}, "concentration is nan"),
        ({"concentraton": 1}, "Did you mean concentration"),
        ({"prior": "cauchy"}, "cauchy"),
        ({"concentration": [1, 2]}, "one for each of the 3 layers"),
        ({"concentration": [1, 0, 2]}, "concentration.1 is 0"),
        ({"padding": [0, 3]}, "below the kernel, 3"),
        ({"kernels": [5, 3, 3, 3]}, "these widths need 3 items"),
        ({"depth": 3}, "at least 25 pixels"),
        ({"classes": 0}, "classes is 0"),
    ],
)
def test_settings_that_cannot_work_are_named(change, named):
    with pytest.raises(ValueError, match=named):
        build("uncertain", **SMALL | change)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("uncertian", "Did you mean uncertain"),
        ("nowhere:build", "No module named 'nowhere'"),
        ("own_models:_is_last_worker", "must take the arguments"),
    ],
)
def test_unknown_models_are_named(name, named):
    with pytest.raises(ValueError, match=named):
        build(name, channels=1, size=20, classes=4)


@pytest.mark.slow
@pytest.mark.parametrize("norms", list(itertools.product([True, False], repeat=3)))
@pytest.mark.parametrize("probabilities", ["softmax", "proportional"])
def test_every_choice_has_finite_gradients_for_awkward_images(norms, probabilities):
    torch.manual_seed(0)
    choices = dict(zip(["input_norm", "pose_norm", "activation_norm"], norms, strict=True))
    net = build("uncertain", **SMALL, **choices, probabilities=probabilities)
    for scale in (0, 1, 1000):
        net.zero_grad()
        logits = net(scale * torch.rand(3, 1, 20, 20))
        (torch.nn.functional.cross_entropy(logits, torch.arange(3)) + net.kl()).backward()
        assert logits.shape == (3, 4)
        assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@pytest.mark.slow
def test_proportional_probabilities_follow_the_logistic_activations():
    images, outputs = torch.rand(3, 1, 20, 20), {}
    for kind in ("softmax", "proportional"):
        torch.manual_seed(0)
        outputs[kind] = build("uncertain", **SMALL, probabilities=kind).eval()(images)
    active = outputs["softmax"].sigmoid()
    torch.testing.assert_close(outputs["proportional"].softmax(1), active / active.sum(1, True))


def test_the_posterior_starts_at_the_prior_unless_told_otherwise():
    assert build("uncertain", **SMALL, concentration=7).kl().item() == pytest.approx(0, abs=1e-4)
    assert build("uncertain", **SMALL, concentration=7, initial_concentration=1).kl() > 1


def test_training_samples_and_evaluation_depends_on_neither_chance_nor_the_batch():
    net, images = build("uncertain", **SMALL), torch.rand(6, 1, 20, 20)
    assert not torch.equal(net(images), net(images))
    net.eval()
    assert torch.equal(net(images), net(images))
    torch.testing.assert_close(net(images[:1]), net(images)[:1])


def test_recalibrating_gathers_statistics_under_the_mean():
    torch.manual_seed(0)
    net, images = build("uncertain", **SMALL), torch.rand(256, 1, 20, 20)
    net(images)
    net.recalibrate([(images, None), (images[:1], None)])
    assert all(module.training for module in net.modules())
    logits = net.eval()(images)
    torch.testing.assert_close(logits.mean(0), torch.zeros(4), atol=0.05, rtol=0)
    torch.testing.assert_close(logits.std(0), torch.full((4,), 3.0), atol=0.1, rtol=0)
    with pytest.raises(ValueError, match="at least one batch"):
        net.recalibrate([])
    assert torch.equal(net(images), logits)


@pytest.mark.slow
def test_a_callers_autocast_leaves_the_routing_in_full_precision():
    net = build("uncertain", **SMALL)
    with torch.autocast("cpu", torch.bfloat16):
        logits = net(torch.rand(4, 1, 20, 20))
    logits.square().sum().backward()
    assert logits.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


def test_nothing_is_tied_to_the_cpu(monkeypatch):
    # A Gamma draw has no meta form in torch 2.8, and its derivative has none in any.
    monkeypatch.setattr(torch, "_standard_gamma", lambda alpha, **_: alpha.clone())
    monkeypatch.setattr(torch, "_standard_gamma_grad", torch.mul)
    net = build("uncertain", **SMALL).to("meta")
    images = torch.rand(4, 1, 20, 20, device="meta")
    assert net(images).device.type == "meta"
    (net.eval()(images).sum() + net.kl()).backward()
    assert {parameter.grad.device.type for parameter in net.parameters()} == {"meta"}


def test_the_baselines_have_the_papers_sizes():
    nets = (build(name, channels=2, size=32, classes=5) for name in ("cnn", "resnet20"))
    millions = [sum(p.numel() for p in net.parameters()) / 1e6 for net in nets]
    assert millions == pytest.approx([2.4, 0.27], abs=0.011)


def test_a_routing_method_declares_settings_and_is_told_of_wrong_shapes():
    assert build("own_models:Attention", **SMALL, temperature=3).layers[1].method.temperature == 3
    with pytest.raises(ValueError, match="Did you mean temperature"):
        build("own_models:Attention", **SMALL, temperatur=3)
    with pytest.raises(ValueError, match=r"Misshapen.route should return .* \[2, 9, 2\] activ"):
        build("own_models:Misshapen", **SMALL)(torch.rand(2, 1, 20, 20))


def test_activations_outside_zero_to_one_are_refused():
    with pytest.raises(ValueError, match="activations from 0 to 1"):
        build("own_models:Unbounded", **SMALL)(torch.rand(2, 1, 20, 20))


def test_images_of_another_size_are_refused():
    with pytest.raises(ValueError, match=r"\[batch, 1, 20, 20\] images, not \[2, 1, 28, 28\]"):
        build("uncertain", **SMALL)(torch.rand(2, 1, 28, 28))


@pytest.mark.slow
def test_building_imports_neither_ray_nor_mlflow():
    program = (
        "import sys; from capsweep.models import build;"
        "build('uncertain', channels=1, size=20, classes=2);"
        "print(sorted({'torch', 'ray', 'mlflow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['torch']\n"
