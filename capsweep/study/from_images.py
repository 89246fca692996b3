"""The study that `capsweep run FOLDER` stands for: a capsule network beside a plain CNN."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from capsweep.data.reading import Reading
from capsweep.data.sizes import Shape, as_shape, as_size, in_words
from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.formatting import count
from capsweep.models.settings import FITTED, TIMM, UncertainSettings
from capsweep.study.loading import load_study
from capsweep.study.shipped import shipped_studies
from capsweep.study.yaml_files import to_yaml

if TYPE_CHECKING:
    from capsweep.data.own.survey import Survey

_IMAGE_FILES = (".zip", ".npz", ".npy", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_MOST_PIXELS = 128 * 128
_SMALLEST_SIDE = 16
_LONGEST_SIDE = 1024
_IMAGES_SEEN = 100_000  # in a run, as far as the epochs' limits allow
_FEWEST_EPOCHS = 10
_MOST_EPOCHS = 100
_TRAINING_SHARE = 0.7  # what validation and testing leave, roughly
_LARGE_SET = 10_000
_UNBALANCED = 2  # the largest class over the smallest
_PRETRAINED_STEM = "model.stem=timm:resnet18"


@dataclass(frozen=True)
class ImageStudy:
    """`tree` has a study file's keys, and `summary` says what they were chosen for."""

    tree: dict[str, Any]
    summary: str
    overrides: Sequence[str]  # that are not in the tree

    def check_is_apart_from(self, results: Path) -> None:
        """Pictures among the results would be read as a further class."""
        images = Path(self.tree["data"]["path"])
        if results.is_relative_to(images.resolve()):
            raise InputError(f"the results would lie among the images in {images}; give an --out")

    def save(self, out: Path) -> str:
        """Write it out, unless that would replace a user's edits. Returns what to tell them."""
        file = self._file(out)
        content = f"# Chosen for {self.summary}.\n{to_yaml(self.tree)}".encode()
        if not file.exists():
            out.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
        if file.read_bytes() != content:
            return (
                f"Settings are chosen for {self.summary}. {file.name} has others, and is left as "
                f"it is. To use those: {self._command(out)}"
            )
        return (
            f"Settings are chosen for {self.summary}. To change them, edit {file.name} and run: "
            f"{self._command(out)}"
        )

    def suggestions(self, out: Path) -> list[str]:
        if any(TIMM in override for override in self.overrides):
            return []
        command = self._command(out, _PRETRAINED_STEM)
        return [f"A pretrained stem is often better. It needs timm, and a download: {command}"]

    def _file(self, out: Path) -> Path:
        return out / f"{self.tree['name']}.yaml"

    def _command(self, out: Path, *more: str) -> str:
        words = ["capsweep", "run", os.path.relpath(self._file(out)), *self.overrides, *more]
        if os.path.relpath(out) != "results":
            words += ["--out", os.path.relpath(out)]
        return shlex.join(words)


def names_images(study: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether this stands where a study file would, and is a folder or a file of images."""
    if not isinstance(study, str | os.PathLike) or os.fspath(study) in shipped_studies():
        return False
    path = Path(study).expanduser()
    if path.is_dir():
        return not (path / "study.yaml").exists()
    return path.suffix.lower() in _IMAGE_FILES


def study_of_images(given: str | os.PathLike[str], overrides: Sequence[str]) -> ImageStudy:
    """The overrides under `data` say how to read the images, and are kept. Raises `InputError`."""
    from capsweep.data.own.survey import survey  # it brings numpy

    images = Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100, as a link keeps its name
    if not images.exists():
        raise InputError(f"{given} does not exist")
    of_the_data = [override for override in overrides if override.startswith("data.")]
    plain = {"data": {"path": images}, "model": "pooled_cnn"}
    row = load_study(plain, of_the_data).variants[0]
    settings = row.first_config().data
    found = survey(images, Reading.of(settings))

    shape = settings.shape if "data.size" in row.settings else _model_shape(found.shape)
    training_images = settings.train_size or found.count * _TRAINING_SHARE
    data = {"path": str(images)} | _preparation(shape, found.channels)
    for key, value in row.settings.items():
        if key.startswith("data.") and key != "data.test_fold":
            data[key.removeprefix("data.")] = value
    capsules = _capsule_network(training_images)
    tree = {
        "name": images.name if images.is_dir() else images.stem,
        "data": data,
        "train": _training(training_images, found),
        "seeds": 3,
        "variants": {"Capsules": {"model": capsules}, "CNN": {"model": _cnn_like(capsules, shape)}},
        "table": _table(found),
    }
    classes = f"{len(found.class_counts):,} classes"
    summary = f"{count(found.count, 'image')} of about {in_words(found.shape)} in {classes}"
    others = [override for override in overrides if override not in of_the_data]
    return ImageStudy(tree, summary, others)


def _model_shape(typical: Shape) -> Shape:
    """The images' own, or one in their proportions that a CPU can train on."""
    factor = min(1.0, math.sqrt(_MOST_PIXELS / math.prod(typical)))
    factor = max(factor, _SMALLEST_SIDE / min(typical))
    height, width = (min(round(side * factor), _LONGEST_SIDE) for side in typical)
    return as_shape((height, width))


def _preparation(shape: Shape, channels: int) -> dict[str, Any]:
    """Photographs may be mirrored. Grey images are often writing or scans, whose sides matter."""
    return {
        "size": as_size(shape),
        "shift": min(shape) // 24,
        "flip": channels == 3,
        "brightness": 0.2,
        "contrast": 0.4,
    }


def _training(images: float, found: "Survey") -> dict[str, Any]:
    epochs = round(_IMAGES_SEEN / max(images, 1))
    batch_size = 64
    if images < 1000:
        batch_size = 32
    if images >= _LARGE_SET:
        batch_size = 128
    train: dict[str, Any] = {
        "epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
        "batch_size": batch_size,
    }
    if _is_unbalanced(found):
        train["class_weights"] = "balanced"
    return train


def _is_unbalanced(found: "Survey") -> bool:
    counts = found.class_counts.values()
    return max(counts) >= _UNBALANCED * min(counts)


def _capsule_network(images: float) -> dict[str, Any]:
    filters = 128 if images >= _LARGE_SET else 64
    return {"name": "uncertain", "widths": [filters, 8, 16], "depth": 1, "strides": [1, 1]}


def _cnn_like(capsules: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """It has the convolutions of the capsules' stem, and pools where they route."""
    given = {key: value for key, value in capsules.items() if key != "name"}
    filters: list[int] = []
    downsample = []
    for stage in UncertainSettings(**given, stem=FITTED).fitted_stages(shape):
        filters.append(stage.filters)
        if stage.stride > 1:
            downsample.append(len(filters))
        if stage.is_residual:
            filters += [stage.filters, stage.filters]
    return {"name": "pooled_cnn", "filters": filters, "downsample": downsample}


def _table(found: "Survey") -> dict[str, Any]:
    metrics = ["params", "test_error"]
    if len(found.class_counts) == 2:
        metrics += ["test_auc", "test_sensitivity", "test_specificity"]
    elif _is_unbalanced(found):
        metrics.append("test_balanced_error")
    return {"rows": "config", "metrics": metrics, "spread": "bootstrap"}
