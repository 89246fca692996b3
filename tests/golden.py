"""The cases of `models/test_golden.py`, and how they are measured.

A case trains in float64. Processors, compilers and the C kernels then agree to many more digits
than float32 has, so the comparison can be tight enough to see a changed epsilon.
"""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

from capsweep.data.splits import load_splits
from capsweep.study import corrections
from capsweep.study.configs import make_config
from capsweep.training.run import train

FILE = Path(__file__).parent / "models" / "golden.json"

# Two epochs of two steps. A batch of 16 is the smallest that every C kernel takes.
COMMON = {
    "data.name": "digits",
    "data.size": 17,
    "data.shift": 0,
    "data.train_size": 32,
    "data.val_size": 16,
    "train.batch_size": 16,
    "train.epochs": 2,
}
CAPSULES = {"model.widths": [4, 3, 2, 3]}
UNCERTAIN = {"model.name": "uncertain", **CAPSULES}
TEMPLATES = {"model.parts": 3, "model.objects": 4, "model.widths": [4, 4], "model.hidden": 8}
POOLED_CNN = {"model.name": "pooled_cnn", "model.filters": [4, 4, 8]}

CASES = {
    "dirichlet": UNCERTAIN,
    "dirichlet over parts, shared, padded": {
        **UNCERTAIN,
        "model.normalise_over": "parts",
        "model.share_connections": True,
        "model.padding": [1, 1, 0],
        "model.concentration": [0.5, 3, 10],
        "model.initial_concentration": 2,
        "train.beta_schedule": "linear",
        "train.beta_ramp": 1.0,
        "train.eval_samples": 2,
    },
    "logistic normal, gaussian weights": {
        **UNCERTAIN,
        "model.prior": "logistic_normal",
        "model.weight_posterior": "gaussian",
        "model.input_norm": True,
        "train.beta": 0.01,
        "train.beta_schedule": "cyclical",
        "train.epochs": 3,
    },
    "beta, norm activation, decoys": {
        **UNCERTAIN,
        "model.prior": "beta",
        "model.activation": "norm",
        "model.matrix_init": "identity",
        "model.pose_size": 3,
        "train.decoys": 0.25,
    },
    "uniform, deeper stem": {
        **UNCERTAIN,
        "model.prior": "uniform",
        "model.stem": "deeper",
        "model.depth": 1,
        "model.strides": [2, 1],
        "train.schedule": "constant",
    },
    "strided stem, muon": {
        **UNCERTAIN,
        "model.stem": "strided",
        "model.depth": 0,
        "train.optimizer": "muon",
        "train.weight_decay": 0.1,
    },
    "general recipe": {**UNCERTAIN, "train.recipe": "general"},
    "strong recipe": {**UNCERTAIN, "train.recipe": "strong"},
    "em": {"model.name": "em", **CAPSULES},
    "vb": {"model.name": "vb", **CAPSULES},
    "dynamic": {"model.name": "dynamic", **CAPSULES},
    "self_routing": {"model.name": "self_routing", **CAPSULES},
    "inverted_attention": {"model.name": "inverted_attention", **CAPSULES},
    "em_authors": {"model.name": "em_authors", "model.margin_rise": 1, **CAPSULES},
    "em_authors, fixed margin": {"model.name": "em_authors", **CAPSULES},
    "vb_authors": {"model.name": "vb_authors", **CAPSULES},
    "dynamic_authors": {"model.name": "dynamic_authors", "model.widths": [4, 3]},
    "self_routing_authors": {
        "model.name": "self_routing_authors",
        "model.widths": [16, 3],
        "model.depth": 1,
    },
    "inverted_attention_authors": {
        "model.name": "inverted_attention_authors",
        "model.widths": [4, 2, 2, 2],
    },
    "heinsen": {"model.name": "heinsen", **CAPSULES},
    "efficient_capsnet": {"model.name": "efficient_capsnet", "model.widths": [16, 2]},
    "efficient_capsnet for smallnorb, with a decoder": {
        "model.name": "efficient_capsnet",
        "model.widths": [16, 2],
        "model.network": "smallnorb",
        "model.reconstruction": 5e-4,
        "data.size": 24,
    },
    "cnn, shift, flip, weight decay": {
        "model.name": "cnn",
        "model.filters": [4, 4],
        "model.hidden": 8,
        "data.shift": 2,
        "data.flip": True,
        "train.weight_decay": 0.01,
    },
    "pooled_cnn, rotation, sgd, warm-up": {
        **POOLED_CNN,
        "data.rotation": 30,
        "data.train_rotation": 20,
        "data.standardise": "after_crop",
        "train.optimizer": "sgd",
        "train.weight_decay": 0.01,
        "train.epochs": 5,
    },
    "resnet20, smoothing, class weights": {
        "model.name": "resnet20",
        "model.base_filters": 2,
        "model.blocks": 1,
        "train.label_smoothing": 0.1,
        "train.class_weights": "balanced",
    },
    "generative": {"model.name": "generative", **TEMPLATES, "model.middle": [3]},
    "generative, canonical, single object": {
        "model.name": "generative",
        **TEMPLATES,
        "model.canonicalise": True,
        "model.single_object": True,
    },
    "scae": {"model.name": "scae", **TEMPLATES},
    "vae": {
        "model.name": "vae",
        "model.widths": [4, 4],
        "model.latent": 4,
        "model.hidden": 8,
        "model.centre": True,
    },
    "vae on shifted images": {
        "model.name": "vae",
        "model.widths": [4, 4],
        "model.latent": 4,
        "model.hidden": 8,
        "data.shift": 3,
    },
}


def config_of(case):
    return make_config(COMMON | CASES[case])


def declared_changes(case):
    """The names of the corrections and the roundings that apply to a case."""
    config = config_of(case)
    roundings = [entry.name for entry in corrections.ROUNDINGS if entry.applies(config)]
    return {"corrections": corrections.applying(config), "roundings": roundings}


def measure(case):
    config = config_of(case)
    with default_dtype(torch.float64), mock.patch("torch.nn.init.trunc_normal_", clipped_normal):
        run = train(config, 0, load_splits(config.data))
    first, last = run.history[0], run.history[-1]
    # Unsupervised models have `val_elbo`. Their `val_loss` is a probe's, which scikit-learn fits.
    validation = last.get("val_elbo", last["val_loss"])
    return {
        "first_loss": first["loss"],
        "last_loss": last["loss"],
        "validation": validation,
        "weights": checksum(run.net),
    }


def checksum(net):
    """The sum of the parameters' magnitudes, weighted so that changes are unlikely to cancel."""
    values = torch.cat([parameter.detach().flatten() for parameter in net.parameters()])
    factors = 1 + torch.arange(len(values), dtype=torch.float64).sin()
    return float(values.abs() @ factors)


def clipped_normal(tensor):
    """Stands in for `trunc_normal_`, whose draws differ between versions of torch."""
    return tensor.normal_().clamp_(-2, 2)


@contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def recorded():
    return json.loads(FILE.read_text())
