"""Predictions for pictures, folders, archives and arrays."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from capsweep.data.fitting import fitted_array
from capsweep.data.images import Pixels
from capsweep.data.own.arrays import channels_first
from capsweep.data.own.decoding import decode, is_picture
from capsweep.data.own.file_tree import LARGEST_FILE, open_tree
from capsweep.data.scale import Meter, as_bytes, check_range, kind_of
from capsweep.data.sizes import as_shape
from capsweep.errors import InputError
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.inference import entropy, predictor

if TYPE_CHECKING:
    import pandas as pd

_BATCH = 128

Named = tuple[str, Pixels]


class Prediction(NamedTuple):
    """A model of pairs gives its two likeliest classes, as `3+7`."""

    input: str
    label: str
    confidence: float
    entropy: float


def predict(
    model: Classifier, inputs: Iterable[Named], samples: int | None
) -> Iterator[Prediction]:
    """By default it draws as many samples as the model's own evaluation did."""
    scorer = predictor(model.net, model.config.train.eval_samples if samples is None else samples)
    return _predictions(model, scorer, inputs)


def _predictions(
    model: Classifier, scorer: Callable[[torch.Tensor], torch.Tensor], inputs: Iterable[Named]
) -> Iterator[Prediction]:
    answers = 2 if model.config.data.paired else 1
    for _, alike in itertools.groupby(inputs, lambda one: one[1].shape):
        while batch := list(itertools.islice(alike, _BATCH)):
            names, arrays = zip(*batch, strict=True)
            pixels = torch.from_numpy(np.stack(arrays))
            images = model.prepare(model.preprocessing.with_channels(pixels / 255), every_crop=True)
            log_probabilities = scorer(images)
            best, chosen = log_probabilities.topk(answers)
            labels = [_label(model, numbers) for numbers in chosen.tolist()]
            confidences = best.exp().sum(1).tolist()
            entropies = entropy(log_probabilities).tolist()
            yield from map(Prediction, names, labels, confidences, entropies)


def _label(model: Classifier, numbers: list[int]) -> str:
    return "+".join(model.classes[number] for number in sorted(numbers))


def read_inputs(model: Classifier, paths: Iterable[Path], problems: list[str]) -> Iterator[Named]:
    """An input that cannot be used adds a line to `problems`, and the others go on."""
    meter = Meter(model.scale)
    for path in paths:
        try:
            yield from _read(model, path, problems, meter)
        except (ValueError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            problems.append(cause if isinstance(error, InputError) else f"{path}: {cause}")
    _tell_of_brightness(meter)


def _tell_of_brightness(meter: Meter) -> None:
    for sentence in (*meter.clipping(), *meter.darkness()):
        warnings.warn(f"{sentence} for this model", stacklevel=1)


def from_array(model: Classifier, array: NDArray[Any], name: str) -> Iterator[Named]:
    """One image or a stack of them, with channels first, last or absent. Raises `ValueError`."""
    single = array.ndim == 2
    if array.ndim == 3:
        single = model.channels in (array.shape[0], array.shape[2]) or array.shape[2] == 3
    stack = array[None] if single else array
    if stack.ndim == 3:
        stack = stack[:, None]
    stack = stack.transpose(channels_first(stack.shape, model.channels))
    _check_channels(model, stack.shape[1])
    kind = kind_of(stack.dtype)
    meter = Meter(model.scale)
    lowest = float(stack.min())
    highest = float(stack.max())
    check_range(lowest, highest)
    white = meter.white(kind, highest)
    _tell_of_brightness(meter)
    for index, image in enumerate(stack):
        pixels = as_bytes(image, white)
        if model.needs_fitting(pixels.shape[1:]):
            pixels = fitted_array(pixels, as_shape(model.picture_side), model.config.data.fit)
        yield name if single else f"{name}[{index}]", pixels


def _read(model: Classifier, path: Path, problems: list[str], meter: Meter) -> Iterator[Named]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        yield from from_array(model, np.load(path, mmap_mode="r"), str(path))
    elif suffix == ".npz":
        with open_tree(path), np.load(path) as arrays:
            stacks = [name for name in arrays if _holds_images(name, arrays)]
            if not stacks:
                raise ValueError("it holds no array of images")
            for name in stacks:
                yield from from_array(model, arrays[name], f"{path}:{name}")
    elif path.is_dir() or suffix == ".zip":
        with open_tree(path) as tree:
            names = sorted(filter(is_picture, tree.stamps))
            if not names:
                raise ValueError("it holds no pictures")
            for name in names:
                try:
                    yield tree.where(name), _picture(model, tree.read(name), meter)
                except ValueError as error:
                    problems.append(f"{tree.where(name)}: {error}")
    elif path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"it is larger than the limit of {LARGEST_FILE >> 20} MB")
    else:
        yield str(path), _picture(model, path.read_bytes(), meter)


def _holds_images(name: str, arrays: Any) -> bool:
    return arrays[name].ndim > 2 or (len(arrays) == 1 and arrays[name].ndim == 2)


def _picture(model: Classifier, content: bytes, meter: Meter) -> Pixels:
    pixels = decode(content, model.picture_side, model.canvas_side, meter, model.config.data.fit)
    if (pixels == pixels[:1]).all():  # grey, whatever the file says
        pixels = pixels[:1]
    _check_channels(model, len(pixels))
    return pixels


def _check_channels(model: Classifier, channels: int) -> None:
    if channels not in (1, model.channels) and (channels, model.channels) != (3, 1):
        raise ValueError(f"it has {channels} channels, and the model takes {model.channels}")


class ServedModel:
    """What MLflow loads."""

    def __init__(self, checkpoint: Path) -> None:
        self.classifier = Classifier.from_file(checkpoint)
        self._scorer = predictor(self.classifier.net, self.classifier.config.train.eval_samples)

    def predict(self, model_input: Any) -> "pd.DataFrame":
        """As `capsweep predict`, from an array of images, or a list or one column of paths."""
        import pandas as pd  # the command does without it

        given = np.asarray(model_input)
        problems: list[str] = []
        if given.dtype.kind in "OU":
            inputs = read_inputs(self.classifier, map(Path, given.ravel()), problems)
        else:
            inputs = from_array(self.classifier, given, "array")
        predictions = pd.DataFrame(_predictions(self.classifier, self._scorer, inputs))
        if problems:
            raise InputError("\n".join(problems))
        return predictions
