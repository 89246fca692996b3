"""The study that `capsweep run FOLDER` stands for: a capsule network beside a plain CNN."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from capsweep.data.settings import DataSettings
from capsweep.data.sizes import Shape, as_size, in_words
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
_ANY_PRETRAINED_STEM = f"model.stem={TIMM}"
_PRETRAINED_SIDE = 112  # a stride of 16 then leaves the grid that the usual capsule layers need
_PRETRAINED_EPOCHS = 0.2  # as a share of the others'


@dataclass(frozen=True)
class ImageStudy:
    """`tree` has a study file's keys, and `summary` says what they were chosen for."""

    tree: dict[str, Any]
    summary: str
    given: str  # the images, as they were typed
    overrides: Sequence[str]

    def check_is_apart_from(self, results: Path) -> None:
        """Pictures among the results would be read as a further class."""
        images = Path(self.tree["data"]["path"])
        if results.is_relative_to(images.resolve()):
            raise InputError(f"the results would lie among the images in {images}; give an --out")

    def save(self, out: Path) -> str:
        """Write it out, unless that would replace a user's edits. Returns what to tell them."""
        file = out / f"{self.tree['name']}.yaml"
        content = f"# Chosen for {self.summary}.\n{to_yaml(self.tree)}".encode()
        if not file.exists():
            out.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
        others = [override for override in self.overrides if not _is_kept(override)]
        command = _command(os.path.relpath(file), others, out)
        if file.read_bytes() != content:
            return (
                f"Settings are chosen for {self.summary}. {file.name} has others, and is left as "
                f"it is. To use those: {command}"
            )
        return (
            f"Settings are chosen for {self.summary}. To change them, edit {file.name} and run: "
            f"{command}"
        )

    def suggestions(self, out: Path) -> list[str]:
        if any(TIMM in override for override in self.overrides):
            return []
        more = [f"{_ANY_PRETRAINED_STEM}resnet18", f"name={self.tree['name']}-pretrained"]
        command = _command(self.given, [*self.overrides, *more], out)
        return [f"A pretrained stem is often better. It needs timm, and a download: {command}"]


def _command(study: str, overrides: Sequence[str], out: Path) -> str:
    words = ["capsweep", "run", study, *overrides]
    if os.path.relpath(out) != "results":
        words += ["--out", os.path.relpath(out)]
    return shlex.join(words)


def _is_kept(override: str) -> bool:
    """Whether it bears on what is chosen, and so is written into the study."""
    return override.startswith(("data.", "name=", _ANY_PRETRAINED_STEM))


def names_images(study: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether this stands where a study file would, and is a folder or a file of images."""
    if not isinstance(study, str | os.PathLike) or os.fspath(study) in shipped_studies():
        return False
    path = Path(study).expanduser()
    if path.is_dir():
        return not (path / "study.yaml").exists()
    return path.suffix.lower() in _IMAGE_FILES


def study_of_images(given: str | os.PathLike[str], overrides: Sequence[str]) -> ImageStudy:
    """Raises `InputError`."""
    images = Path(os.path.abspath(Path(given).expanduser()))  # noqa: PTH100, as a link keeps its name
    if not images.exists():
        raise InputError(f"{given} does not exist")
    plain = {"name": images.name if images.is_dir() else images.stem, "data": {"path": images}}
    study = load_study(plain, list(filter(_is_kept, overrides)))
    row = study.variants[0]
    settings = row.first_config().data
    found = _survey(images, settings)

    shape = settings.shape if "data.size" in row.settings else _model_shape(found.shape)
    training_images = settings.train_size or found.count * _TRAINING_SHARE
    data = {"path": str(images)} | _preparation(shape, found.channels)
    for key, value in row.settings.items():
        if key.startswith("data.") and key != "data.test_fold":
            data[key.removeprefix("data.")] = value
    train = _training(training_images, found)
    network = _capsule_network(training_images)
    variants = {"Capsules": {"model": network}, "CNN": {"model": _cnn_like(network, shape)}}
    if "model.stem" in row.settings:
        variants["Capsules"] = _pretrained_row(row.settings["model.stem"], shape, train["epochs"])
    tree: dict[str, Any] = {
        "name": study.name,
        "data": data,
        "train": train,
        "seeds": 3,
        "variants": variants,
    }
    tree["table"] = _table(found)
    classes = f"{len(found.class_counts):,} classes"
    summary = f"{count(found.count, 'image')} of about {in_words(found.shape)} in {classes}"
    return ImageStudy(tree, summary, os.fspath(given), overrides)


def _survey(images: Path, settings: DataSettings) -> "Survey":
    from capsweep.data.own.survey import survey  # these bring numpy
    from capsweep.data.reading import Reading

    return survey(images, Reading.of(settings))


def _model_shape(typical: Shape) -> Shape:
    """The images' own, or one in their proportions that a CPU can train on."""
    factor = min(1.0, math.sqrt(_MOST_PIXELS / math.prod(typical)))
    factor = max(factor, _SMALLEST_SIDE / min(typical))
    return _scaled(typical, factor)


def _scaled(shape: Shape, factor: float) -> Shape:
    height, width = (min(round(side * factor), _LONGEST_SIDE) for side in shape)
    return height, width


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


def _pretrained_row(stem: str, shape: Shape, epochs: int) -> dict[str, Any]:
    """A pretrained network expects large objects, and its frozen features are soon learnt."""
    row: dict[str, Any] = {
        "model": {"name": "uncertain", "stem": stem},
        "train": {"epochs": math.ceil(epochs * _PRETRAINED_EPOCHS)},
    }
    if min(shape) < _PRETRAINED_SIDE:
        size = _scaled(shape, _PRETRAINED_SIDE / min(shape))
        row["data"] = {"size": as_size(size), "stored_size": as_size(shape)}
    return row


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
