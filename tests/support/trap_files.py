"""Traps: small models on which optimizers go wrong, in ONNX's textual syntax.

A trap begins with a comment that names its hazard. Further comments steer the test:

    # sample: N=3, x=[0, -0.0, nan], v=random(-3, -1), a=random(0, 1, [2, 6])
    # weights: w=random(-127, 128)
    # expect: max_bytes=12000, exact=["y"], random=["a", "b"]

Each `sample`, of which there are at least two, sets named dimensions and inputs. An input that is
not set is `random(-2, 2)`, or is left out if it has a default. `weights` turns a value that is
declared without data into an initializer. `expect` sets the fields of `Expect`.
"""

from __future__ import annotations

import ast
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

TRAPS = sorted((Path(__file__).parents[1] / "traps" / "cases").glob("*.onnxtxt"))
DIRECTIVE = re.compile(r"^# (sample|weights|expect):(.*)$", re.MULTILINE)

Array = NDArray[Any]


@dataclass(frozen=True)
class Random:
    """Uniform values in [low, high), of the declared shape unless one is given."""

    low: float = -2
    high: float = 2
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Expect:
    """What a trap asks beyond equal results."""

    max_bytes: int | None = None
    exact: tuple[str, ...] = ()
    """Outputs that allow no tolerance, not even in the sign of a zero."""
    random: tuple[str, ...] = ()
    """Outputs that keep type and shape, differ from each other, and change from run to run."""


@dataclass(frozen=True)
class Trap:
    name: str
    model: onnx.ModelProto
    samples: list[dict[str, Array]]
    expect: Expect


def load_trap(path: Path) -> Trap:
    text = path.read_text(encoding="utf-8")
    model = onnx.parser.parse_model(text)
    rng = np.random.default_rng(zlib.crc32(path.stem.encode()))
    samples: list[dict[str, Array]] = []
    expect: dict[str, Any] = {}
    for kind, line in DIRECTIVE.findall(text):
        settings = _settings(line)
        if kind == "weights":
            _add_weights(model.graph, settings, rng)
        elif kind == "sample":
            samples.append(_sample(model.graph, settings, rng))
        else:
            expect |= settings
    if len(samples) < 2:
        raise ValueError(f"{path.name} needs at least two samples")
    return Trap(path.stem, model, samples, Expect(**expect))


def _settings(line: str) -> dict[str, Any]:
    """Parse `a=1, b=[2, nan], c=random(0, 1)`. Nothing is executed."""
    call = ast.parse(f"f({line})", mode="eval").body
    assert isinstance(call, ast.Call)
    return {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name(id="nan" | "inf" as name):
            return math.nan if name == "nan" else math.inf
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.List(elts=items):
            return tuple(_value(item) for item in items)
        case ast.Call(func=ast.Name(id="random"), args=arguments):
            return Random(*map(_value, arguments))
    return ast.literal_eval(node)


def _add_weights(
    graph: onnx.GraphProto, settings: dict[str, Any], rng: np.random.Generator
) -> None:
    for name, spec in settings.items():
        info = next(info for info in graph.value_info if info.name == name)
        graph.initializer.append(onnx.numpy_helper.from_array(_array(info, spec, {}, rng), name))
        graph.value_info.remove(info)


def _sample(
    graph: onnx.GraphProto, settings: dict[str, Any], rng: np.random.Generator
) -> dict[str, Array]:
    known = {info.name for info in graph.input}
    known |= {dim.dim_param for info in graph.input for dim in info.type.tensor_type.shape.dim}
    if unknown := settings.keys() - known:
        raise ValueError(f"{graph.name}: {sorted(unknown)} are neither inputs nor dimensions")
    has_default = {tensor.name for tensor in graph.initializer}
    return {
        info.name: _array(info, settings.get(info.name, Random()), settings, rng)
        for info in graph.input
        if info.name in settings or info.name not in has_default
    }


def _array(
    info: onnx.ValueInfoProto, spec: Any, dims: dict[str, Any], rng: np.random.Generator
) -> Array:
    tensor = info.type.tensor_type
    if tensor.elem_type == onnx.TensorProto.STRING:
        return np.array(spec, dtype=np.str_)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if not isinstance(spec, Random):
        return np.array(spec, dtype=dtype)
    shape = spec.shape or [
        dims[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
    ]
    values = rng.uniform(spec.low, spec.high, shape)
    if dtype.kind == "b":
        return np.asarray(values > 0)
    return np.asarray(values if dtype.kind == "f" else np.floor(values), dtype=dtype)
