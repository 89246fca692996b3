"""The floors of a model's features: plain PyTorch over the same network, with its C kernel.

As a program, `plain.py JOB CHECKPOINT PATH` is the floor of a command.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from capsweep.bench.plain_images import decoded, files_in, labels_of
from capsweep.models import build

BATCH = 64
EPOCH_IMAGES = 512
EPSILON = 0.03


def network(checkpoint: Path) -> Any:
    """A checkpoint's network, with nothing checked."""
    with safe_open(checkpoint, "pt") as file:
        header = json.loads(file.metadata()["capsweep"])
        names = file.keys()
        weights = {name.removeprefix("model/"): file.get_tensor(name) for name in names}
    config = header["config"]
    shape = {"channels": header["channels"], "size": config["data"]["size"]}
    net = build(**config["model"], **shape, classes=len(header["classes"]))
    net.load_state_dict(weights)
    return net.eval()


def read(files: list[str]) -> tuple[Tensor, Tensor]:
    """Images from 0 to 1, and their labels."""
    images = torch.from_numpy(decoded(files)).contiguous() / 255
    return images, torch.from_numpy(labels_of(files))


@torch.no_grad()
def logits(net: Any, images: Tensor) -> Tensor:
    return torch.cat([net(batch) for batch in images.split(2 * BATCH)])


def error(net: Any, images: Tensor, labels: Tensor) -> float:
    return float((logits(net, images).argmax(1) != labels).float().mean())


def train(net: Any, images: Tensor, labels: Tensor) -> None:
    """An epoch with Adam, and no augmentation."""
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    net.train()
    for rows in torch.randperm(len(images)).split(BATCH):
        loss = F.cross_entropy(net(images[rows]), labels[rows]) + net.kl() / len(images)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    net.eval()


def attacked(net: Any, images: Tensor, labels: Tensor, steps: int) -> Tensor:
    """Steps along the sign of the gradient."""
    done = []
    for batch, truth in zip(images.split(BATCH), labels.split(BATCH), strict=True):
        for _ in range(steps):
            batch = batch.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(F.cross_entropy(net(batch), truth), batch)
            batch = (batch + EPSILON / steps * gradient.sign()).clamp(0, 1)
        done.append(batch.detach())
    return torch.cat(done)


def _predict_job(net: Any, folder: Path) -> None:
    files = files_in(folder)
    chosen = logits(net.folded(), read(files)[0]).argmax(1)
    for file, label in zip(files, chosen.tolist(), strict=True):
        print(file, label)


def _export_job(net: Any, file: Path) -> None:
    """For one batch size, and not checked."""
    program = torch.export.export(net.folded(), (torch.rand(3, *net.image_shape),))
    if file.suffix == ".onnx":
        torch.onnx.export(program, f=file, dynamo=True, verbose=False)
    else:
        torch.export.save(program, file)


def _run_job(net: Any, folder: Path) -> None:
    files = files_in(folder / "train")
    train(net, *read(files[:: len(files) // EPOCH_IMAGES][:EPOCH_IMAGES]))
    for split in ("val", "test"):
        print(error(net.folded(), *read(files_in(folder / split))))


def _attack_job(net: Any, folder: Path) -> None:
    net = net.folded()
    images, labels = read(files_in(folder))
    print(error(net, attacked(net, images, labels, steps=1), labels))


_JOBS = {"predict": _predict_job, "export": _export_job, "run": _run_job, "attack": _attack_job}

if __name__ == "__main__":
    job, checkpoint, path = sys.argv[1:]
    _JOBS[job](network(Path(checkpoint)), Path(path))
