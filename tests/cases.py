"""Every model and prior, at a size that trains in moments."""

from capsweep.study.configs import make_config

CAPSULES = {"widths": [8, 4, 4, 4]}
CASES = {
    "dirichlet": {"name": "uncertain", "concentration": [10, 20, 30], **CAPSULES},
    "logistic_normal": {"name": "uncertain", "prior": "logistic_normal", **CAPSULES},
    "beta": {"name": "uncertain", "prior": "beta", **CAPSULES},
    "uniform": {"name": "uncertain", "prior": "uniform", **CAPSULES},
    "over parts": {"name": "uncertain", "normalise_over": "parts", **CAPSULES},
    "norm": {"name": "uncertain", "activation": "norm", **CAPSULES},
    "gaussian": {"name": "uncertain", "weight_posterior": "gaussian", **CAPSULES},
    "deep": {
        "name": "uncertain",
        "widths": [8, 4, 4, 3, 3],
        "padding": [0, 1, 1, 0],
        "pose_size": 3,
    },
    "shallow": {"name": "uncertain", "depth": 1, "kernels": [5, 5], **CAPSULES},
    **{name: {"name": name, **CAPSULES} for name in ("em", "vb", "dynamic", "self_routing")},
    "inverted_attention": {"name": "inverted_attention", **CAPSULES},
    "em_authors": {"name": "em_authors", **CAPSULES},
    "vb_authors": {"name": "vb_authors", **CAPSULES},
    "dynamic_authors": {"name": "dynamic_authors", "widths": [8, 8]},
    "self_routing_authors": {"name": "self_routing_authors", "widths": [32, 4], "depth": 1},
    "inverted_attention_authors": {"name": "inverted_attention_authors", **CAPSULES},
    "heinsen": {"name": "heinsen", **CAPSULES},
    "efficient_capsnet": {"name": "efficient_capsnet", "widths": [16, 2]},
    "own layer": {"name": "capsweep.models.routing.example:Agreement", **CAPSULES},
    "own routing": {"name": "own_models:Attention", **CAPSULES},
    "cnn": {"name": "cnn", "filters": [8, 16], "hidden": 64},
    "pooled_cnn": {"name": "pooled_cnn", "filters": [8, 16, 16, 32]},
    "resnet20": {"name": "resnet20", "base_filters": 4},
}


def config_of(case, **more):
    model = {f"model.{key}": value for key, value in CASES[case].items()}
    return make_config({"data.size": 17, "data.shift": 0, "train.batch_size": 32} | model | more)
