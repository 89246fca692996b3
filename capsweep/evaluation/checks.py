"""Whether a study's attacks and metrics can be measured, before anything trains."""

import numpy as np
import torch

from capsweep.data.multimnist import Pairs
from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.evaluation.attacks import has_gradient
from capsweep.evaluation.classification import own_score
from capsweep.evaluation.inference import can_sample
from capsweep.metrics import MI_AUROC
from capsweep.models.pretrained import without_pretrained_weights
from capsweep.study.configs import build_net
from capsweep.study.own_metrics import own_metrics
from capsweep.study.schema import Config

_MOST_TRIED = 10_000  # images of a set


def check_the_model(config: Config, data: Splits, objectives: list[str]) -> None:
    attacked = [name for name, test in config.data.tests.items() if test.attack]
    with torch.random.fork_rng([]), without_pretrained_weights():
        net = build_net(config, data.channels, len(data.classes))
        if attacked and not has_gradient(net, data.channels, config.data.size):
            raise InputError(
                f"data.tests.{attacked[0]} is an attack, which needs the gradient of the logits "
                f"with respect to the image, and the model {config.model['name']} has none. Put "
                "the attack under the variants that it is meant for"
            )
    if MI_AUROC in objectives and not can_sample(net):
        raise InputError(f"the objective {MI_AUROC} needs a model with a posterior")


def check_own_metrics(config: Config, data: Splits) -> None:
    """Try each of the user's metrics on each set's labels, with random probabilities."""
    rng = np.random.default_rng(0)
    for where, images in {"val": data.val, **data.tests}.items():
        labels = images.labels[:_MOST_TRIED]
        if config.data.paired:
            labels = Pairs(images, 1, seed=1).batch(np.arange(len(labels)))[1]
        probabilities = rng.dirichlet(np.ones(len(data.classes)), len(labels))
        for name, function in own_metrics(config).items():
            try:
                own_score(name, function, probabilities, labels)
            except InputError as error:
                raise InputError(f"{error} (tried on the labels of the set {where})") from None
