"""The table of shipped models."""

from collections.abc import Mapping
from typing import Any

from capsweep.errors import InputError, suggestion
from capsweep.models import authors_settings as authors
from capsweep.models import settings
from capsweep.models.efficient_settings import EfficientSettings
from capsweep.models.entry import Model, deferred, on_backbone, probed
from capsweep.models.timm_settings import FINE_TUNING_LR, TimmSettings, timm_defaults
from capsweep.models.unsupervised import settings as unsupervised
from capsweep.models.user_models import imported_model
from capsweep.user_code import Sources, cached_until_edited, import_own

MODELS = {
    "uncertain": Model(
        "CapsNet with routing uncertainty (De Sousa Ribeiro et al., NeurIPS 2020)",
        settings.UncertainSettings,
        on_backbone("routing.uncertain:UncertainRouting"),
    ),
    "em": Model(
        "EM routing (Hinton et al. 2018), in our form",
        settings.EmSettings,
        on_backbone("routing.em:EmRouting"),
        form="ours",
    ),
    "vb": Model(
        "Variational Bayes routing (De Sousa Ribeiro et al., AAAI 2020), in our form",
        settings.VbSettings,
        on_backbone("routing.vb:VbRouting"),
        {"lr": 5e-3},
        form="ours",
    ),
    "dynamic": Model(
        "Dynamic routing (Sabour et al. 2017), in our form",
        settings.DynamicSettings,
        on_backbone("routing.dynamic:DynamicRouting"),
        form="ours",
    ),
    "self_routing": Model(
        "Self-routing (Hahn et al. 2019), in our form",
        settings.SelfRoutingSettings,
        on_backbone("routing.self_routing:SelfRouting"),
        form="ours",
    ),
    "inverted_attention": Model(
        "Inverted dot-product attention routing (Tsai et al. 2020), in our form",
        settings.InvertedAttentionSettings,
        on_backbone("routing.inverted_attention:InvertedAttentionRouting"),
        form="ours",
    ),
    "em_authors": Model(
        "EM routing in its authors' form",
        authors.AuthorsEmSettings,
        on_backbone("routing.em:AuthorsEmRouting", "em", "routing.em:AuthorsEmNet"),
        {"batch_size": 32},  # its class activations part slowly, so it needs many steps
        form="authors",
        over_recipes=lambda _: {"model.margin_rise": 0.0},
    ),
    "vb_authors": Model(
        "Variational Bayes routing in its authors' form",
        authors.AuthorsVbSettings,
        on_backbone("routing.vb:AuthorsVbRouting"),
        {"lr": 1e-3},
        form="authors",
    ),
    "dynamic_authors": Model(
        "Dynamic routing in its authors' form, with their decoder",
        authors.AuthorsDynamicSettings,
        on_backbone("routing.dynamic:AuthorsDynamicRouting", "dynamic"),
        {"lr": 1e-3},
        form="authors",
    ),
    "self_routing_authors": Model(
        "Self-routing in its authors' form",
        authors.AuthorsSelfRoutingSettings,
        on_backbone("routing.self_routing:AuthorsSelfRouting", "self_routing"),
        {"lr": 1e-3},
        form="authors",
    ),
    "inverted_attention_authors": Model(
        "Inverted dot-product attention routing in its authors' form, on their ResNet",
        authors.AuthorsInvertedAttentionSettings,
        on_backbone(
            "routing.inverted_attention:AuthorsInvertedAttention",
            "inverted_attention",
            "routing.inverted_attention:ConcurrentCapsNet",
        ),
        {"lr": 1e-3},
        form="authors",
    ),
    "heinsen": Model(
        "Heinsen's routing (2019) in its author's form, on the network for smallNORB",
        authors.HeinsenSettings,
        on_backbone("routing.heinsen:HeinsenRouting", "heinsen"),
        {"lr": 5e-4, "batch_size": 32, "epochs": 50},  # its logits start at zero, and grow slowly
        form="authors",
    ),
    "efficient_capsnet": Model(
        "Efficient-CapsNet (Mazzia et al. 2021) in its authors' form",
        EfficientSettings,
        on_backbone("routing.self_attention:SelfAttentionRouting", "efficient"),
        {"lr": 5e-4},
        form="authors",
    ),
    "cnn": Model(
        "A plain CNN, with 2.4M parameters at 32×32",
        settings.CnnSettings,
        deferred("baselines:Cnn"),
        {"lr": 1e-3},
    ),
    "pooled_cnn": Model(
        "A small CNN with average pooling, the size of a capsule network",
        settings.PooledCnnSettings,
        deferred("baselines:PooledCnn"),
    ),
    "resnet20": Model(
        "ResNet-20 (He et al. 2016)",
        settings.ResNetSettings,
        deferred("baselines:ResNet"),
    ),
    "generative": Model(
        "Generative capsules, without labels (Smith et al. 2020)",
        unsupervised.GenerativeSettings,
        probed("generative:GenerativeCapsules"),
        {"lr": 5e-3},
        supervised=False,
    ),
    "scae": Model(
        "Stacked capsule autoencoder, without labels (Kosiorek et al. 2019)",
        unsupervised.ScaeSettings,
        probed("scae:Scae"),
        {"lr": 1.5e-3},
        supervised=False,
    ),
    "vae": Model(
        "A convolutional VAE, without labels",
        unsupervised.VaeSettings,
        probed("vae:Vae"),
        {"lr": 3e-3},
        supervised=False,
    ),
}


def _timm_model(name: str) -> Model:
    """Whether timm has such a network shows when it is built."""
    return Model(
        "Any network of the library timm, as in timm:resnet18, pretrained or not",
        TimmSettings,
        deferred("timm_classifier:TimmClassifier", name.removeprefix(settings.TIMM)),
        {"lr": FINE_TUNING_LR},
        over_recipes=timm_defaults,
    )


LISTED = MODELS | {"timm:NAME": _timm_model("timm:NAME")}  # for lists that users read


def shipped(name: object) -> Model | None:
    """The model of this name, unless it is a user's own."""
    if not isinstance(name, str):
        return None
    return _timm_model(name) if name.startswith(settings.TIMM) else MODELS.get(name)


def find(name: object) -> Model:
    """A shipped model, or the one that a `module:name` path names."""
    model = shipped(name)
    if model:
        return model
    if isinstance(name, str) and ":" in name:
        return imported_model(name)
    raise InputError(
        f"unknown model {name!r}. {suggestion(str(name), MODELS)} "
        "Name one of timm's as timm:resnet18, and your own as my_package.models:build."
    )


def own_sources(model: Mapping[str, Any]) -> dict[str, Sources]:
    """By import path: the user's own code in a config's `model`, which is the model or its stem."""
    entry = find(model["name"])
    found = {}
    if entry.sources:
        found[model["name"]] = entry.sources
    if not issubclass(entry.settings, settings.CapsuleSettings):
        return found
    stem = model.get("stem", "")
    if ":" in stem and not stem.startswith(settings.TIMM):
        found[stem] = _stem_sources(stem)
    return found


@cached_until_edited
def _stem_sources(path: str) -> Sources:
    return import_own(path, "stem")[1]
