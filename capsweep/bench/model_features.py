"""A trained model through each of its interfaces."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from capsweep import api
from capsweep.bench import plain
from capsweep.bench.example import Example
from capsweep.bench.feature import Feature, python
from capsweep.bench.plain_images import files_in
from capsweep.environment import environment

_LOOP = "plain loop"
_PROCESS = "process: plain loop"
_MLFLOW_USER = """
import sys, mlflow.pyfunc
print(mlflow.pyfunc.load_model(sys.argv[1]).predict([sys.argv[2]]))
"""


def predicting(example: Example) -> Iterator[Feature]:
    checkpoint = example.checkpoint
    folder = example.images / "test"
    yield Feature(
        "capsweep predict",
        example.described(example.size.images["test"]),
        python("-m", "capsweep", "predict", checkpoint, folder),
        python("-m", plain.__name__, "predict", checkpoint, folder),
        _PROCESS,
    )
    load = partial(api.load_model, checkpoint)
    build = partial(plain.network, checkpoint)
    yield Feature("load_model", example.described(), load, build, "build and read")
    yield from _calls("the loaded model", example, partial(plain.logits, load()))


def exporting(example: Example) -> Iterator[Feature]:
    for suffix in (".pt2", ".onnx"):
        file = example.folder / f"model{suffix}"
        yield Feature(
            f"capsweep export, {suffix}",
            example.described(),
            python("-m", "capsweep", "export", example.checkpoint, file),
            python("-m", plain.__name__, "export", example.checkpoint, file.with_stem("plain")),
            "process: torch's export",
        )
        yield from _calls(f"the {suffix} file", example, partial(plain.logits, _opened(file)))


def _opened(file: Path) -> Callable[[torch.Tensor], torch.Tensor]:
    if file.suffix == ".pt2":
        return torch.export.load(file).module()

    from capsweep.evaluation.onnx_format import run_onnx

    return run_onnx(file.read_bytes())


def serving(example: Example) -> Iterator[Feature]:
    from capsweep.tracking import store

    folder = example.images / "test"
    files = files_in(folder)
    described = example.described(len(files))
    net = plain.network(example.checkpoint).folded()
    saved = example.folder / "mlflow-model"
    unused_store = {"MLFLOW_TRACKING_URI": store.embedded_uri(example.folder)}
    with environment(store.quiet_environment() | unused_store):
        from capsweep.tracking.model import load_pyfunc, save_pyfunc

        save_pyfunc(example.checkpoint, example.config().model, saved)
        yield Feature(
            "MLflow's model, a new process",
            described,
            python("-c", _MLFLOW_USER, saved, folder),
            python("-m", plain.__name__, "predict", example.checkpoint, folder),
            _PROCESS,
        )
        model = load_pyfunc(saved)
        yield Feature(
            "MLflow's model, files",
            described,
            partial(model.predict, files),
            lambda: plain.logits(net, plain.read(files)[0]),
            "decode and plain loop",
        )
        yield from _calls("MLflow's model", example, lambda images: model.predict(images.numpy()))


def _calls(name: str, example: Example, call: Callable[[Any], object]) -> Iterator[Feature]:
    """Images that are in memory: many, and one."""
    net = plain.network(example.checkpoint).folded()
    many, _ = plain.read(files_in(example.images / "test")[:256])
    for label, images in {name: many, f"{name}, one image": many[:1]}.items():
        floor = partial(plain.logits, net, images)
        yield Feature(label, example.described(len(images)), partial(call, images), floor, _LOOP)
