"""Running and comparing models with none of graphmill's verification, which this also checks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

Array = NDArray[Any]

HALF_RTOL = 4e-3  # The least tolerance for a float16 output: four units in the last place.


class Fault(AssertionError):
    """The message starts with the kind: invalid, wrong, changed or bloated."""


@contextmanager
def blame(prefix: str) -> Iterator[None]:
    """Turn any error of onnx or onnxruntime into a one-line Fault."""
    try:
        yield
    except Exception as error:
        raise Fault(f"{prefix}: {' '.join(str(error).split())[:240]}") from error


def session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Buffer reuse trusts declared shapes, which some traps make untrue on purpose.
    options.enable_mem_reuse = False
    return ort.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def run(runner: ort.InferenceSession, feed: dict[str, Array]) -> dict[str, Any]:
    names = [output.name for output in runner.get_outputs()]
    return dict(zip(names, runner.run(names, feed), strict=True))


def difference(want: Any, got: Any, rtol: float, exact: bool = False) -> str | None:
    """Say how two results (tensors, sequences or None) differ, or return None."""
    if type(want) is not type(got):
        return f"is a {type(got).__name__}, not a {type(want).__name__}"
    if want is None:
        return None
    if isinstance(want, list):
        if len(want) != len(got):
            return f"has {len(got)} items, not {len(want)}"
        pairs = zip(want, got, strict=True)
        return next(filter(None, (difference(w, g, rtol, exact) for w, g in pairs)), None)
    if found := layout_difference(want, got):
        return found
    same = close(want, got, rtol, exact) if want.dtype.kind == "f" else want == got
    if np.all(same):
        return None
    first = int(np.argmin(same))
    return f"has {got.flat[first]!s} at element {first}, not {want.flat[first]!s}"


def layout_difference(want: Array, got: Array) -> str | None:
    if (want.dtype, want.shape) == (got.dtype, got.shape):
        return None
    return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"


def close(want: Array, got: Array, rtol: float, exact: bool) -> Array:
    if exact:
        equal = (want == got) & (np.signbit(want) == np.signbit(got))
        return np.asarray(equal | (np.isnan(want) & np.isnan(got)))
    if want.dtype == np.float16:
        rtol = max(rtol, HALF_RTOL)
    peak = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    wide_got, wide_want = got.astype(np.float64), want.astype(np.float64)
    return np.asarray(np.isclose(wide_got, wide_want, rtol, rtol * min(1, peak), equal_nan=True))


def fits(declared: onnx.TypeProto.Tensor, value: Any) -> bool:
    """An output may gain a more precise declared shape, as long as it is true."""
    if not isinstance(value, np.ndarray) or not declared.HasField("shape"):
        return True
    return len(declared.shape.dim) == value.ndim and all(
        not dim.HasField("dim_value") or dim.dim_value == size
        for dim, size in zip(declared.shape.dim, value.shape, strict=True)
    )


def type_name(proto: onnx.TypeProto) -> str:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return f"{kind}({type_name(getattr(proto, kind).elem_type)})"
    return str(onnx.TensorProto.DataType.Name(proto.tensor_type.elem_type))


def inputs(model: onnx.ModelProto, legacy: bool) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer if legacy}
    return [info for info in model.graph.input if info.name not in weights]


def check_interface(original: onnx.ModelProto, result: onnx.ModelProto) -> None:
    legacy = original.ir_version < 4  # Every weight is then listed as an input, but cannot be fed.
    old_inputs, new_inputs = inputs(original, legacy), inputs(result, legacy)
    for side, before, after in (
        ("inputs", old_inputs, new_inputs),
        ("outputs", original.graph.output, result.graph.output),
    ):
        want, got = ([f"{v.name}: {type_name(v.type)}" for v in each] for each in (before, after))
        if want != got:
            raise Fault(f"changed: the {side} are {got}, not {want}")
    for old, new in zip(old_inputs, new_inputs, strict=True):
        old_dims, new_dims = old.type.tensor_type.shape.dim, new.type.tensor_type.shape.dim
        if len(old_dims) != len(new_dims) or any(
            a.dim_value != b.dim_value or a.dim_param not in ("", b.dim_param)
            for a, b in zip(old_dims, new_dims, strict=True)
        ):
            raise Fault(f"changed: the declared shape of input {old.name}")
    kept = metadata(result)
    if lost := [key for key, value in metadata(original).items() if kept.get(key) != value]:
        raise Fault(f"changed: metadata {lost} is lost or altered")


def metadata(model: onnx.ModelProto) -> dict[str, object]:
    fields = {name: getattr(model, name) for name in ("doc_string", "domain", "model_version")}
    properties = {f"metadata_props.{entry.key}": entry.value for entry in model.metadata_props}
    return {name: value for name, value in fields.items() if value} | properties
