"""What every unsupervised model must do."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load, save
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

from capsweep.models.geometry import ImageShape
from capsweep.models.unsupervised.base import PartBased
from capsweep.models.unsupervised.generative import GenerativeCapsules
from capsweep.models.unsupervised.scae import Scae
from capsweep.models.unsupervised.settings import GenerativeSettings, ScaeSettings, VaeSettings
from capsweep.models.unsupervised.vae import Vae

ROOT = Path(__file__).parents[2]
SMALL = {"parts": 6, "objects": 8, "widths": [8, 16], "hidden": 32, "template": 7, "window": 10}
MODELS = {
    "generative": (GenerativeCapsules, GenerativeSettings(**SMALL)),
    "deep": (GenerativeCapsules, GenerativeSettings(**SMALL, middle=[5, 4])),
    "lone": (GenerativeCapsules, GenerativeSettings(parts=1, objects=1, hidden=0, window=99)),
    "canonical": (GenerativeCapsules, GenerativeSettings(**SMALL, canonicalise=True)),
    "single": (GenerativeCapsules, GenerativeSettings(**SMALL, single_object=True)),
    "scae": (Scae, ScaeSettings(**SMALL)),
    "vae": (Vae, VaeSettings(widths=[8, 16], hidden=32, latent=16)),
    "centred": (Vae, VaeSettings(widths=[8, 16], hidden=32, latent=16, centre=True)),
}
every_model = pytest.mark.parametrize("name", MODELS)


def build(name, channels=1, size=17, seed=0):
    torch.manual_seed(seed)
    model, settings = MODELS[name]
    return model(ImageShape(channels=channels, size=size, classes=10), settings)


def loss(net, images):
    likelihood, kl, penalty = net.terms(images)
    return (kl + penalty - likelihood).mean()


@pytest.mark.slow
@every_model
@pytest.mark.parametrize(("channels", "size"), [(1, 17), (2, 30), (3, 48)])
def test_shapes_and_ranges(name, channels, size):
    net = build(name, channels, size)
    images = torch.rand(3, channels, size, size)
    for training in (True, False):
        with torch.no_grad():
            terms = net.train(training).terms(images)
        assert all(term.shape == (3,) and term.isfinite().all() for term in terms)
    pictures = net.pictures(images)
    for picture in pictures.values():
        assert picture.ndim == len(picture) == 3
        assert 0 <= picture.min() < picture.max() <= 1
    capsules = isinstance(net, PartBased)
    assert "reconstructions" in pictures
    assert ("samples" in pictures) == (name != "scae")
    assert ("templates" in pictures) == capsules
    assert set(net.latents(images)) == ({"all", "presences"} if capsules else {"all"})
    if capsules:
        presences, poses = net.parts(images)
        parts, side = net.settings.parts, net.settings.template
        assert presences.shape == (3, parts) and poses.shape == (3, parts, 2, 3)
        assert 0 <= presences.min() <= presences.max() <= 1
        assert net.templates().shape == (parts, channels, side, side)


@pytest.mark.slow
@every_model
@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_constant_images_give_every_parameter_a_finite_gradient(name, level):
    net = build(name)
    loss(net, torch.full((4, 1, 17, 17), level)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@every_model
def test_latents_depend_on_the_image_and_the_saved_state_alone(name):
    net, images = build(name), torch.rand(5, 1, 17, 17)
    optimiser = torch.optim.Adam(net.parameters(), 0.01, fused=True)
    loss(net, images).backward()
    optimiser.step()
    other = build(name, seed=1)
    other.load_state_dict(load(save(net.state_dict())))
    alone = other.eval().latents(images[:1])
    for key, features in net.eval().latents(images).items():
        torch.testing.assert_close(features[:1], alone[key], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["generative", "scae", "vae"])
def test_training_fits_digits_and_a_probe_reads_them(name):
    digits = load_digits()
    images = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, 17, mode="bilinear")
    net = build(name)
    optimiser = torch.optim.Adam(net.parameters(), 0.005, fused=True)
    with torch.no_grad():
        before = net.terms(images[:100]).likelihood.mean()
    for batch in torch.randint(100, len(images), (50, 32)):
        optimiser.zero_grad()
        loss(net, images[batch]).backward()
        optimiser.step()
    with torch.no_grad():
        assert net.eval().terms(images[:100]).likelihood.mean() > before + 100
        features = net.latents(images[:600])["all"].numpy()
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probe.fit(features[100:], digits.target[100:600])
    assert probe.score(features[:100], digits.target[:100]) > 0.5


def test_only_special_features_carry_gradients_between_scaes_stages():
    net = build("scae")
    net.terms(torch.rand(4, 1, 17, 17)).penalty.sum().backward()
    pose_and_presence, features = net.encoder.bias_MO.grad.tensor_split([7], 1)
    assert not pose_and_presence.any() and features.any()
    assert net.alphas.scaled.grad is None


@pytest.mark.parametrize("settings", [GenerativeSettings(), ScaeSettings(), VaeSettings()])
def test_settings_refuse_small_images(settings):
    with pytest.raises(ValueError, match="size 5 is too small: "):
        settings.check_fit(ImageShape(channels=1, size=5, classes=10))


def test_the_documented_published_scae_runs():
    page = (ROOT / "docs/generative.md").read_text(encoding="utf-8")
    settings = ScaeSettings(**yaml.safe_load(page.split("```yaml")[-1].split("```")[0]))
    net = Scae(ImageShape(channels=1, size=40, classes=10), settings)
    assert loss(net, torch.eye(40).expand(2, 1, -1, -1)).isfinite()


def test_settings_need_neither_torch_nor_numpy():
    code = (
        "import sys, capsweep.models.unsupervised.settings;"
        "assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
