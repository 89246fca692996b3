"""Which settings have no effect in a config, such as β for a model without a KL term.

Runs that differ only in such idle settings count as one run, and no table shows their values.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from capsweep.data.catalog import DATA_SETS
from capsweep.models import catalog
from capsweep.models.catalog import MODELS
from capsweep.models.settings import FITTED, TIMM, CapsuleSettings

Flat = Mapping[str, Any]  # a config's settings, by dotted name

OF_THE_KL = ("train.beta", "train.beta_schedule", "train.beta_ramp")
NEEDS_A_KL = "a model with a KL term"
_OWN_CONVOLUTIONS = (
    "dynamic_authors",
    "self_routing_authors",
    "inverted_attention_authors",
    "heinsen",
    "efficient_capsnet",
)


class Need(NamedTuple):
    """The `keys` have an effect only if `is_met`. `words` ends "has no effect without ..."."""

    keys: tuple[str, ...]
    is_met: Callable[[Flat], object]
    words: str


def _has_kl(config: Flat) -> bool:
    """A user's own model is taken to have one."""
    name = config["model.name"]
    if name == "uncertain":
        is_random = config.get("model.prior") != "uniform"
        return is_random or config.get("model.weight_posterior") == "gaussian"
    return name in ("generative", "vae") or catalog.shipped(name) is None


def _is_paired(config: Flat) -> bool:
    return config["data.name"] in DATA_SETS and DATA_SETS[config["data.name"]].paired


def _has_matrices(config: Flat) -> bool:
    is_self_routing = config["model.name"] in ("self_routing", "self_routing_authors")
    has_poses = config.get("model.depth") != 0 or config.get("model.reconstruction")
    return bool(has_poses) or not is_self_routing


def _has_the_models_loss(config: Flat) -> bool:
    """A user's whole model may mean something else by `model.loss`."""
    is_our_setting = config["model.name"] in MODELS or "model.probabilities" in config
    return not (is_our_setting and config.get("train.loss"))


_OF_ANY_MODEL = (
    Need(("model.loss",), _has_the_models_loss, "train.loss: none, since that takes its place"),
    Need(OF_THE_KL, _has_kl, NEEDS_A_KL),
    Need(("train.eval_samples",), _has_kl, "a model with a posterior"),
    Need(OF_THE_KL[1:], lambda config: config["train.beta"], "a train.beta above 0"),
    Need(
        ("train.beta_ramp",),
        lambda config: config["train.beta_schedule"] != "constant",
        "a train.beta_schedule that is not constant",
    ),
    Need(
        ("train.check_every",),
        lambda config: config["train.target_error"] is not None,
        "train.target_error",
    ),
    Need(("data.redraw",), lambda config: config["data.train_size"], "data.train_size"),
    Need(("data.pairs", "data.test_pairs"), _is_paired, "two labels an image"),
)
_OF_THE_BACKBONE = (
    Need(
        ("data.brightness",),
        lambda config: not config.get("model.input_norm"),
        "model.input_norm: false",
    ),
    Need(  # it still shifts a blend towards one of its images
        ("data.contrast",),
        lambda config: not config.get("model.input_norm") or config["train.mixup"],
        "model.input_norm: false",
    ),
    Need(
        ("model.stem_stage", "model.stem_frozen"),
        lambda config: config.get("model.stem", "").startswith(TIMM),
        "model.stem: timm:NAME",
    ),
    Need(("model.network",), lambda config: config.get("model.stem") == "conv", "model.stem: conv"),
    Need(
        ("model.matrix_init",),
        _has_matrices,
        "a model.depth above 0, as self-routing's class layer has no matrices",
    ),
    Need(
        ("model.margin_rise",),
        lambda config: config.get("model.loss") == "spread" and not config.get("train.loss"),
        "model.loss: spread, and no train.loss",
    ),
    Need(
        ("model.weight_prior_deviation",),
        lambda config: config.get("model.weight_posterior") == "gaussian",
        "model.weight_posterior: gaussian",
    ),
    Need(
        ("model.concentration", "model.initial_concentration"),
        lambda config: config.get("model.prior") != "uniform",
        "a model.prior other than uniform",
    ),
)


def idle_settings(config: Flat) -> dict[str, str]:
    """Each idle setting, with what it would need. A list's item is named as in `model.widths.2`."""
    shipped = MODELS.get(config["model.name"])
    is_backbone = shipped is not None and issubclass(shipped.settings, CapsuleSettings)
    needs = _OF_ANY_MODEL + _OF_THE_BACKBONE if is_backbone else _OF_ANY_MODEL
    idle: dict[str, str] = {}
    for need in needs:
        if need.is_met(config):
            continue
        for key in need.keys:
            if key in config:
                idle.setdefault(key, need.words)
    if is_backbone:
        idle.update(_idle_items(config))
    return idle


def _idle_items(config: Flat) -> dict[str, str]:
    idle = {}
    stem = config.get("model.stem", "conv")
    depth = config.get("model.depth")
    has_own_convolutions = stem == "conv" and config["model.name"] in _OWN_CONVOLUTIONS
    for name in ("widths", "kernels", "strides", "padding"):
        items = config.get(f"model.{name}", [])
        if name == "widths":
            first_is_idle = stem.startswith(TIMM)
            layers_beside_depth = 2
        else:
            first_is_idle = ":" in stem or stem == FITTED or has_own_convolutions
            layers_beside_depth = 1
        if first_is_idle and len(items) > 1:  # the last item repeats
            idle[f"model.{name}.0"] = "a stem that is built from it"
        if depth is not None:
            for index in range(depth + layers_beside_depth, len(items)):
                idle[f"model.{name}.{index}"] = "a larger model.depth"
    return idle
