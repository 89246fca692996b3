"""A traced model as ONNX, with the operations that ONNX lacks or its runtime rounds too much."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import FLOAT, INT64
from onnxscript import opset18 as op
from torch import Tensor
from torch.export import ExportedProgram

from capsweep.environment import environment

_SHIFT = 6


def to_onnx(program: ExportedProgram, facts: dict[str, str]) -> bytes:
    """One file, with the input `images` and the output `logits`."""
    aten = torch.ops.aten
    converted: Any = torch.onnx.export(
        program,
        dynamo=True,
        opset_version=op.version,
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes={"images": {0: "batch"}},
        custom_translation_table={
            aten.sigmoid.default: _sigmoid,
            aten.log_sigmoid.default: _log_sigmoid,
            aten.digamma.default: _digamma,
            aten.index_add.default: _index_add,
        },
        verbose=False,
    )
    converted.model.metadata_props.update(facts)
    return converted.model_proto.SerializeToString()


def run_onnx(content: bytes) -> Callable[[Tensor], Tensor]:
    with environment({"ORT_DISABLE_TELEMETRY": "1"}):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised too
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _number(value: float, like: Any) -> Any:
    return op.CastLike(op.Constant(value_float=float(value)), like)


# torch 2.8 takes these only if their arguments have the names and types of the operator's own.


def _sigmoid(self: FLOAT) -> FLOAT:
    """ONNX Runtime's own is right to 1e-7, and routing divides by smaller activations."""
    return op.Reciprocal(op.Add(_number(1, self), op.Exp(op.Neg(self))))


def _log_sigmoid(self: FLOAT) -> FLOAT:
    return op.Neg(op.Softplus(op.Neg(self)))


def _digamma(self: FLOAT) -> FLOAT:
    """For x > 0: ψ(x) = ψ(x + 1) − 1/x, until the asymptotic series is exact in float32."""
    steps = [op.Reciprocal(op.Add(self, _number(step, self))) for step in range(_SHIFT + 1)]
    inverse = steps.pop()
    series = _number(0, self)
    for coefficient in (1 / 252, 0, -1 / 120, 0, 1 / 12, 1 / 2):
        series = op.Mul(op.Add(series, _number(coefficient, self)), inverse)
    return op.Neg(op.Sum(op.Log(inverse), series, *steps))


def _index_add(self: FLOAT, dim: int, index: INT64, source: FLOAT, alpha: float = 1) -> FLOAT:
    """torch writes ScatterND, in which ONNX Runtime's threads race where an index repeats."""
    shape = [1] * len(self.shape)
    shape[dim] = -1
    indices = op.Expand(op.Reshape(index, op.Constant(value_ints=shape)), op.Shape(source))
    added = op.Mul(source, _number(alpha, self))
    return op.ScatterElements(self, indices, added, axis=dim, reduction="add")
