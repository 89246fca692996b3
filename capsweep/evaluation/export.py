"""A model with its preprocessing, as a file that runs without capsweep."""

import builtins
import io
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.nn import functional as F

from capsweep.data.preprocessing import interpolated
from capsweep.errors import InputError
from capsweep.evaluation.classifier import Classifier
from capsweep.evaluation.inference import over_crops
from capsweep.files import write_atomically
from capsweep.formatting import one_line
from capsweep.models.geometry import as_sides

_TRACED_BATCH = 3
_CHECKED_BATCHES = (1, 7)
_TOLERANCE = 1e-3  # of a logit, and as much again for each unit of the largest
_RULES = (
    "In evaluation mode, a model must draw nothing at random, stay in torch, and not branch or "
    "loop on its tensors' values or on the batch size"
)

Runner = Callable[[Tensor], Tensor]


def export(model: Classifier, file: Path) -> float:
    """Writes `file` only if it gives the model's logits. Returns the largest difference seen."""
    name = model.config.model["name"]
    samples = [_images(model, count) for count in _CHECKED_BATCHES]
    with torch.no_grad(), _quietly():
        try:
            expected = torch.cat([model(images) for images in samples])
            convert = _FORMATS[file.suffix.lower()]
            content, run = convert(_traced(model), _facts(model))
            found = torch.cat([run(images) for images in samples])
            gap = float((found - expected).abs().max())
        except Exception as error:  # tracing runs the user's code
            message = f"cannot export the model {name} as {file.suffix} ({_cause(error)}). {_RULES}"
            if file.suffix != ".pt2":
                message += ". A .pt2 file can hold operations that ONNX lacks"
            raise InputError(message) from error
    if not gap <= _TOLERANCE * (1 + float(expected.abs().max())):
        raise InputError(
            f"cannot export the model {name} as {file.suffix}: the file's logits would be off by "
            f"{gap:.2g}. {_RULES}"
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)
    return gap


class _Whole(nn.Module):
    """The preprocessing and the model.

    It resizes by two matrix products, since ONNX's filters are not quite torch's.
    """

    down: Tensor | None
    across: Tensor | None

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.preprocessing = model.cropping
        folded = getattr(model.net, "folded", None)
        self.net = folded() if callable(folded) else model.net
        self.dtype = next(model.parameters()).dtype
        stored = as_sides(model.stored_side)
        resized = model.preprocessing.resized_shape(stored, model.preprocessing.resize)
        box_filter = model.preprocessing.box_filter
        self.register_buffer("down", _resizing(stored[0], resized[0], box_filter))
        self.register_buffer("across", _resizing(stored[1], resized[1], box_filter))

    def forward(self, images: Tensor) -> Tensor:
        if self.down is not None:
            images = self.down @ images
        if self.across is not None:
            images = images @ self.across.T
        with _attributes_kept(self.net):
            return over_crops(self.net)(self.preprocessing.plain(images).to(self.dtype))


def _resizing(before: int, after: int, box_filter: bool) -> Tensor | None:
    """The matrix [after, before] that resizes along one axis, if that changes."""
    if before == after:
        return None
    columns = torch.eye(before)[None, None]
    return interpolated(columns, (after, before), box_filter)[0, 0]


def _traced(model: Classifier) -> ExportedProgram:
    whole = _Whole(model).eval().requires_grad_(False)
    images = _images(model, _TRACED_BATCH)
    with ExitStack() as stack:
        for name in {type(part).__module__ for part in whole.modules()}:
            if name.partition(".")[0] != "torch":
                stack.enter_context(patch.object(sys.modules[name], "len", _length, create=True))
        batch = {"images": {0: torch.export.Dim("batch")}}
        return torch.export.export(whole, (images,), dynamic_shapes=batch, strict=False)


def _length(sized: Any) -> int:
    """Python's `len` must give a plain number, so `len(images)` would fix the batch size."""
    return sized.shape[0] if isinstance(sized, Tensor) else builtins.len(sized)


@contextmanager
def _attributes_kept(net: nn.Module) -> Iterator[None]:
    """A model may keep tensors for its loss, which the tracer does not allow."""
    earlier = [(vars(module), dict(vars(module))) for module in net.modules()]
    yield
    for attributes, values in earlier:
        attributes.clear()
        attributes.update(values)


def _images(model: Classifier, count: int) -> Tensor:
    """Smooth patches, which are more like pictures than noise is."""
    coarse = torch.rand(count, model.channels, 6, 6, generator=torch.Generator().manual_seed(count))
    return F.interpolate(coarse.square(), as_sides(model.stored_side), mode="bilinear").contiguous()


def _facts(model: Classifier) -> dict[str, str]:
    return {"classes": json.dumps(model.classes), "white": json.dumps(model.white)}


def _as_pt2(program: ExportedProgram, facts: dict[str, str]) -> tuple[bytes, Runner]:
    saved = io.BytesIO()
    torch.export.save(program, saved, extra_files=facts)
    return saved.getvalue(), torch.export.load(io.BytesIO(saved.getvalue())).module()


def _as_onnx(program: ExportedProgram, facts: dict[str, str]) -> tuple[bytes, Runner]:
    from capsweep.evaluation.onnx_format import run_onnx, to_onnx

    content = to_onnx(program, facts)
    return content, run_onnx(content)


_FORMATS = {".pt2": _as_pt2, ".onnx": _as_onnx}


def _cause(error: BaseException) -> str:
    """The first line of the innermost error: torch wraps it in pages of advice to developers."""
    while error.__cause__:
        error = error.__cause__
    first = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {one_line(first, 200)}"


@contextmanager
def _quietly() -> Iterator[None]:
    """torch's tracer logs warnings, and prints the whole graph when it fails."""
    earlier = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(earlier)
