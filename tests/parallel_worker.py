"""What each process of `test_data_parallel.py` does. Spawning needs an importable module."""

import torch
from cases import CASES, config_of

from capsweep.data.splits import load_splits
from capsweep.evaluation.scoring import Scorer
from capsweep.study.configs import make_config
from capsweep.training.optimiser import Optimiser
from capsweep.training.run import Run

COMMON = {"data.shift": 1, "data.train_size": 100, "data.val_size": 67, "train.batch_size": 33}


RECIPE = {"data.flip": True, "data.scale": 0.2, "data.contrast": 0.3, "train.mixup": 1}
RECIPE |= {
    "train.class_weights": list(range(1, 11)),
    "model.stem": "deep",
    "model.pose_norm": "by_type",
}


def one_step(case, group, **more):
    """In float64, on a batch and a validation set that two workers cannot halve."""
    config = config_of(case, **COMMON, **more, **({"model.dropout": 0} if case == "cnn" else {}))
    run = Run(config, 0, load_splits(config.data), group)
    first = getattr(run.net.double(), "primary", run.net)
    first.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    run.learner.optimiser = Optimiser(run.net, config.train)
    torch.manual_seed(0)
    if case == "self_routing_authors":  # its routers start at zero, where all classes tie
        run.net.layers[-1].router.data.normal_(std=0.1)
    row = torch.tensor([0, 1, 0.5, 0.01], dtype=torch.float64)
    losses = group.sum(run.learner.step(*next(run.training.shuffled(33, seed=0)), row))
    gradients = [parameter.grad for parameter in run.net.parameters()]
    metrics = Scorer(run.net, config, run.data, group).validation()
    return losses, gradients, run.net.state_dict(), metrics


def every_case(group):
    recipe = {"recipe": one_step("dirichlet", group, **RECIPE)}
    return {case: one_step(case, group) for case in CASES} | recipe


def unlabelled(group):
    config = make_config(COMMON | {"data.size": 17, "model.name": "generative", "model.parts": 4})
    run = Run(config, 0, load_splits(config.data), group)
    run.train_epoch()
    return run.net.state_dict(), run.test().scores


def mixed_precision(group):
    config = config_of("dirichlet", **COMMON, **RECIPE, **{"train.precision": "bfloat16"})
    run = Run(config, 0, load_splits(config.data), group)
    run.train_epoch()
    return run.history[0]["loss"]


def main(group, folder):
    torch.set_num_threads(1)
    torch.save(every_case(group), folder / f"{group.rank}.pt")
    torch.save(unlabelled(group), folder / f"unlabelled{group.rank}.pt")
    torch.save(mixed_precision(group), folder / f"mixed{group.rank}.pt")
