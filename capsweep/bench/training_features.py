"""Loading, training, evaluation and attacks, and the commands that do them."""

import itertools
import os
import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from capsweep.bench import plain, plain_images
from capsweep.bench.example import Example
from capsweep.bench.feature import KEEP_IT_LOCAL, Feature, faster, python
from capsweep.bench.plain_images import files_in
from capsweep.data.images import Images
from capsweep.environment import environment
from capsweep.study.yaml_files import to_yaml

_PGD_STEPS = 5


def loading(example: Example) -> Iterator[Feature]:
    folder = example.images
    config = example.config()
    described = example.described(sum(example.size.images.values()))
    saved = example.folder / "pixels.npy"
    np.save(saved, plain_images.decoded(files_in(folder)))

    def load() -> None:
        for part in example.load(config).parts():
            part.loaded()

    def read_saved() -> None:
        for file in files_in(folder):
            os.stat(file)  # noqa: PTH116
        np.load(saved)

    decode = faster(
        lambda: plain_images.decoded(files_in(folder)),
        lambda: plain_images.decoded_by_threads(files_in(folder)),
    )
    yield Feature("load a folder, cold", described, load, decode, "decode", example.clear_cache)
    yield Feature("load a folder, cached", described, load, read_saved, "stat and read")
    size = f"data.size={example.size.side}"
    sheet = example.folder / "sheet.png"
    yield Feature(
        "capsweep data, cold",
        described,
        python("-m", "capsweep", "data", folder, size, "--sheet", sheet),
        python("-m", plain_images.__name__, folder),
        "process: decode",
        example.clear_cache,
    )


def training(example: Example) -> Iterator[Feature]:
    run = example.new_run({"train.epochs": 100})
    net = plain.network(example.checkpoint)
    train = _as_tensors(run.data.train[: plain.EPOCH_IMAGES])
    val = _as_tensors(run.data.val)

    def epoch() -> None:
        plain.train(net, *train)
        plain.error(net, *val)

    described = example.described(plain.EPOCH_IMAGES)
    yield Feature("an epoch, validated", described, run.train_epoch, epoch, "plain loop")


def evaluating(example: Example) -> Iterator[Feature]:
    """A final run is also scored on its validation and training images."""
    run = example.trained
    net = plain.network(example.checkpoint).folded()
    parts = [run.data.tests["test"], run.data.val, run.data.train[: plain.BATCH]]
    tensors = [_as_tensors(part) for part in parts]

    def errors() -> list[float]:
        return [plain.error(net, *part) for part in tensors]

    described = example.described(sum(map(len, parts)))
    yield Feature("evaluation with metrics", described, run.test, errors, "plain loop")


def attacking(example: Example) -> Iterator[Feature]:
    attack = {"attack": "pgd", "epsilon": plain.EPSILON, "steps": _PGD_STEPS, "test_size": 128}
    run = example.new_run({f"data.tests.pgd.{key}": value for key, value in attack.items()})
    run.net.load_state_dict(example.trained.net.state_dict())
    net = plain.network(example.checkpoint).folded()
    images, labels = _as_tensors(run.data.tests["pgd"])

    def error() -> float:
        return plain.error(net, plain.attacked(net, images, labels, _PGD_STEPS), labels)

    name = f"PGD attack, {_PGD_STEPS} steps"
    score = partial(run.test, ["pgd"])
    yield Feature(name, example.described(len(images)), score, error, "plain loop")


def running(example: Example) -> Iterator[Feature]:
    """A study of one run of one epoch, which is the worst case for Ray's and MLflow's start."""
    out = example.folder / "results"
    study = example.folder / "one.yaml"
    study.write_text(to_yaml(example.settings | {"seeds": 1, "resources.gpus_per_worker": 0}))
    example.load(example.config())  # so that the images are cached in every round
    names = (f"data.tests.fgsm{number}" for number in itertools.count())

    def score_a_new_set() -> None:
        name = next(names)
        attack = [f"{name}.attack=fgsm", f"{name}.epsilon={plain.EPSILON}"]
        python("-m", "capsweep", "eval", out / "one", *attack)()

    with environment(KEEP_IT_LOCAL):
        yield Feature(
            "capsweep run, one epoch",
            example.described(plain.EPOCH_IMAGES),
            python("-m", "capsweep", "run", study, "--out", out, "--address", "local"),
            python("-m", plain.__name__, "run", example.checkpoint, example.images),
            "process: plain loop",
            partial(shutil.rmtree, out, ignore_errors=True),
        )
        yield Feature(
            "capsweep eval, FGSM",
            example.described(example.size.images["test"]),
            score_a_new_set,
            python("-m", plain.__name__, "attack", example.checkpoint, example.images / "test"),
            "process: plain loop",
        )


def _as_tensors(images: Images) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(np.asarray(images.pixels)) / 255, torch.from_numpy(images.labels)
