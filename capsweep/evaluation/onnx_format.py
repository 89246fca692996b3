"""A traced model as ONNX, with the operations that ONNX lacks or its runtime rounds too much."""

from collections.abc import Callable
from typing import Any

import torch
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


def _sigmoid(x: Any) -> Any:
    """ONNX Runtime's own is right to 1e-7, and routing divides by smaller activations."""
    return op.Reciprocal(op.Add(_number(1, x), op.Exp(op.Neg(x))))


def _log_sigmoid(x: Any) -> Any:
    return op.Neg(op.Softplus(op.Neg(x)))


def _digamma(x: Any) -> Any:
    """For x > 0: ψ(x) = ψ(x + 1) − 1/x, until the asymptotic series is exact in float32."""
    steps = [op.Reciprocal(op.Add(x, _number(step, x))) for step in range(_SHIFT + 1)]
    inverse, series = steps.pop(), _number(0, x)
    for coefficient in (1 / 252, 0, -1 / 120, 0, 1 / 12, 1 / 2):
        series = op.Mul(op.Add(series, _number(coefficient, x)), inverse)
    return op.Neg(op.Sum(op.Log(inverse), series, *steps))


def _index_add(x: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    """torch writes ScatterND, in which ONNX Runtime's threads race where an index repeats."""
    shape = [-1 if axis == dim % len(x.shape) else 1 for axis in range(len(x.shape))]
    indices = op.Expand(op.Reshape(index, op.Constant(value_ints=shape)), op.Shape(source))
    added = op.Mul(source, _number(alpha, x))
    return op.ScatterElements(x, indices, added, axis=dim, reduction="add")
