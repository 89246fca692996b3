"""What each process of `training/test_team.py` does. Spawning needs an importable module."""

import torch

from capsweep.data.splits import load_splits
from capsweep.study.configs import make_config
from capsweep.training.evaluation import evaluate
from capsweep.training.run import Run
from capsweep.training.team import Team

COMMON = {"data.size": 21, "data.train_size": 100, "data.val_size": 67, "train.batch_size": 33}
MODELS = [
    {"model.widths": [4, 2, 3, 2], "model.initial_concentration": 3},
    {"model.name": "own_models:linear"},
]


def one_step(settings, team):
    """In float64, on a batch and a validation set that two workers cannot halve."""
    config = make_config(COMMON | settings)
    run = Run(config, 0, load_splits(config.data), team)
    run.net.double().register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    images, labels = next(run.training.augmented(33, shift=1, seed=0))
    torch.manual_seed(0)
    losses = team.sum(run.step(images, labels, lr=0.0))
    gradients = [parameter.grad for parameter in run.net.parameters()]
    return losses, gradients, run.net.state_dict(), evaluate(run.net, run.validation, 33)


def main(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    team = Team(torch.device("cpu"), rank, 2)
    torch.save([one_step(settings, team) for settings in MODELS], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
