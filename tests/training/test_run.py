import dataclasses

import pytest
import torch

from capsweep.data.splits import load_splits
from capsweep.study.configs import make_config
from capsweep.study.schema import TrainSettings
from capsweep.training.checkpoint import Checkpoint, CheckpointError
from capsweep.training.classifier import Classifier
from capsweep.training.run import DivergedError, Run, learning_rate, train
from capsweep.training.team import Team

TINY = {
    "data.size": 17,
    "data.train_size": 70,
    "model.widths": [4, 2, 2, 2],
    "train.epochs": 3,
    "train.batch_size": 32,
}
CPU = Team(torch.device("cpu"))
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


@pytest.fixture(scope="module")
def data():
    return load_splits(make_config(TINY).data)


def figures(run):
    return [{k: v for k, v in line.items() if "seconds" not in k} for line in run.history]


def test_a_seed_gives_the_same_numbers_and_leaves_torchs_random_state_alone(data):
    state = torch.get_rng_state()
    first, again, other = (train(make_config(TINY), seed, data) for seed in (1, 1, 2))
    assert figures(first) == figures(again) != figures(other)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_run_resumed_from_its_checkpoint_ends_with_the_same_numbers(data):
    config = make_config(TINY)
    cut, resumed, whole = (
        Run(config, 1, data, CPU),
        Run(config, 1, data, CPU),
        train(config, 1, data),
    )
    cut.train_epoch()
    resumed.restore(Checkpoint.from_bytes(cut.checkpoint().to_bytes()))
    while not resumed.finished:
        resumed.train_epoch()
    assert figures(resumed) == figures(whole)
    assert resumed.test() == whole.test()


@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_and_the_saved_model_scores_what_the_run_did(data, device):
    settings = {"data.train_size": 600, "model.widths": [16, 4, 4, 4], "model.concentration": 10}
    run = train(make_config(TINY | settings | {"train.lr": 0.03}), 0, data, device)
    model = Classifier(Checkpoint.from_bytes(run.checkpoint().to_bytes()))
    wrong = model(torch.tensor(data.test.pixels) / 255).argmax(1).numpy() != data.test.labels
    assert run.test()["test_error"] == pytest.approx(100 * wrong.mean(), abs=0.3)
    assert run.test()["test_error"] < 25
    assert (model.classes, model.training) == (list("0123456789"), False)


def test_the_loss_is_cross_entropy_plus_beta_times_the_kl_per_image(data):
    config = make_config(TINY | {"train.beta": 0.25, "model.initial_concentration": 5})
    run = Run(config, 0, data, CPU)
    loss, cross_entropy = run.step(*next(run.training.in_order(32)), lr=0.0)
    assert (loss - cross_entropy).item() == pytest.approx(0.25 * run.net.kl().item() / 70, rel=1e-4)


def test_the_test_set_has_no_part_in_training(data):
    other = dataclasses.replace(data, test=data.val)
    runs = [train(make_config(TINY), 0, given) for given in (other, data.without_test())]
    assert figures(runs[0]) == figures(runs[1])
    assert runs[1].test() == {}


def test_divergence_is_an_error(data):
    with pytest.raises(DivergedError, match=r"diverged in epoch 1.*train\.lr"):
        train(make_config(TINY | {"train.lr": 1e6}), 0, data)


def test_a_model_with_too_many_logits_is_refused(data):
    run = Run(make_config(TINY), 0, data, CPU)
    run.net.register_forward_hook(lambda net, images, logits: logits.repeat(1, 2))
    with pytest.raises(ValueError, match=r"should return \[32, 10\] logits, not \[32, 20\]"):
        run.train_epoch()


def test_the_learning_rate_warms_up_and_decays():
    rates = [
        learning_rate(TrainSettings(lr=1, warmup_steps=10), step, 1000) for step in range(1000)
    ]
    assert (rates[0], rates[500]) == pytest.approx((0.1, 0.5))
    assert rates.index(max(rates)) == 9
    assert 0 < rates[-1] < 1e-5


def test_a_damaged_checkpoint_is_noticed(data):
    content = Run(make_config(TINY), 0, data, CPU).checkpoint().to_bytes()
    for damaged in (b"", content[: len(content) // 2], content[:-1] + bytes([content[-1] ^ 1])):
        with pytest.raises(CheckpointError):
            Checkpoint.from_bytes(damaged)
