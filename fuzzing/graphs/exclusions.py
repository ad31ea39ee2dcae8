"""Nodes that are valid, but on whose values onnxruntime cannot be the judge."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from fuzzing.graphs.values import Array, Misfit, Value

_NEVER_EMPTY = {"LSTM", "GRU", "RNN", "Einsum", "Scan", "InstanceNormalization", "Attention"}


def refuse_traps(node: onnx.NodeProto, reads: Sequence[Value]) -> None:
    """What would end the process: some kernels on empty tensors, and some integer divisions."""
    if node.op_type in _NEVER_EMPTY and not all(
        sample.size for value in reads if not value.containers for sample in value.samples
    ):
        raise Misfit(f"{node.op_type}: the runtime may crash or fail on an empty tensor")
    if node.op_type in ("Div", "Mod") and reads[0].dtype.kind in "iu":
        x, y = reads[0], reads[-1]
        lowest = np.iinfo(x.dtype).min
        for above, below in zip(x.samples, y.samples, strict=True):
            if (below == 0).any() or ((below == -1).any() and (above == lowest).any()):
                raise Misfit(f"{node.op_type}: undefined for these integers")


def refuse_accidents(node: onnx.NodeProto, reads: Sequence[Value]) -> None:
    """Results that depend on how a kernel is written, so that no rule can be held to them."""
    if reads and (reason := _accident(node, reads[0], reads[-1])):
        raise Misfit(f"{node.op_type}: {reason}")


def _accident(node: onnx.NodeProto, x: Value, last: Value) -> str | None:
    settings = {attribute.name: attribute.i or attribute.s for attribute in node.attribute}
    match node.op_type:
        case "ArgMax" | "ArgMin" | "TopK" | "ReduceLogSumExp" | "MaxPool" if _holds_nan(x):
            return "NaN has no place in an order"
        case "LayerNormalization" if node.output[1:] and not is_finite(x):
            return "its running mean makes NaN of an infinity"
        case "Resize" | "Upsample" if settings.get("mode", b"nearest") != b"nearest":
            return None if is_finite(x) else "it spreads a NaN by weights of 0"
        case "Softplus" if x.dtype == np.float16 and any((s > 80).any() for s in x.samples):
            return "in float16 it overflows on the way"
        case "Cast" if x.dtype.kind == "f" and not _fits_integers(x, int(settings["to"] or 0)):
            return "no integer of that type stands for the number"
        case "Conv" | "ConvTranspose" | "Gemm" | "MatMul" if _is_huge(x):
            return "whether the sum overflows depends on its order"
        case "Gather" if x.dtype == object and x.rank > 1:
            return "the runtime copies only the first string of each row"
        case "Reshape" if settings.get("allowzero") and last.dtype == np.int64:
            is_open = any(0 in target and -1 in target for target in last.samples)
            return "beside a size of 0, any size fits for -1" if is_open else None
        case "Reshape" if last.dtype == np.int64 and not last.is_constant:
            pairs = zip(x.samples, last.samples, strict=True)
            copies = any(
                size and not entry
                for data, target in pairs
                for size, entry in zip(data.shape, target.flat, strict=False)
            )
            return "inference takes a computed 0 to copy no other size" if copies else None
        case "ConcatFromSequence" if not all(_can_join(node, parts) for parts in x.samples):
            return "the runtime takes any empty part, and may leave a gap"
    return None


def is_finite(x: Value) -> bool:
    return all(map(has_only_finite, x.samples))


def has_only_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def _fits_integers(x: Value, to: int) -> bool:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind not in "iu":
        return True
    low, high = np.iinfo(dtype).min - 1, np.iinfo(dtype).max + 1
    wide = (sample.astype(np.float64) for sample in x.samples)
    return all(((sample > float(low)) & (sample < float(high))).all() for sample in wide)


def _is_huge(x: Value) -> bool:
    return x.dtype == np.float32 and any(
        (np.isfinite(s) & (abs(s) > 1e37)).any() for s in x.samples
    )


def _holds_nan(x: Value) -> bool:
    return any((sample != sample).any() for sample in x.samples)


def _can_join(node: onnx.NodeProto, parts: Sequence[Array]) -> bool:
    settings = {attribute.name: attribute.i for attribute in node.attribute}
    shapes = [list(part.shape) for part in parts]
    for shape in () if settings.get("new_axis") else shapes:
        if -len(shape) <= settings["axis"] < len(shape):
            del shape[settings["axis"]]
    return all(shape == shapes[0] for shape in shapes)
