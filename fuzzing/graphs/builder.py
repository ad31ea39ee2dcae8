"""Writes a valid graph node by node, and disturbs it now and then to make near misses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from fuzzing.graphs.draws import Draws
from fuzzing.graphs.evaluation import SAMPLES, evaluate, is_exotic, names_read
from fuzzing.graphs.signatures import arrange, schema_of, type_of_operand
from fuzzing.graphs.values import ANY, FLOATS, Array, Dim, Misfit, Value, onnx_type

FIXED = "?"
"""In a wanted shape: any size that is static and not 0. None is any size at all."""

_COMMUTATIVE = {"Add", "Mul", "Min", "Max", "And", "Or", "Xor", "Equal", "Sum"}
_BROADCASTING = _COMMUTATIVE | {"Sub", "Div", "Pow", "Mod", "Less", "Greater", "Where", "PRelu"}
_BROADCASTING |= {"LessOrEqual", "GreaterOrEqual"}
_DOMAINS = {"ai.onnx.ml": 3, "com.microsoft": 1, "local": 1}


@dataclass
class Scope:
    """The main graph, or a body."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    initializers: list[onnx.TensorProto] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    """Those that later motifs may build on."""

    def graph(
        self, inputs: Sequence[Value], outputs: Sequence[Value], shapes: bool = False
    ) -> onnx.GraphProto:
        """`shapes` declares those of its inputs and outputs."""
        ports = ([v.info(v.shape if shapes else None) for v in side] for side in (inputs, outputs))
        return helper.make_graph(self.nodes, "body", *ports, self.initializers)


class Builder(Draws):
    """`g.Relu(x)` writes a node, as does `x + 1`. What is not valid raises Misfit."""

    def __init__(self, draw: st.DrawFn, opset: int) -> None:
        super().__init__(draw)
        self.opset = opset
        self.main = Scope()
        self.inputs: list[onnx.ValueInfoProto] = []
        self.feeds: list[dict[str, Array]] = [{} for _ in range(SAMPLES)]
        self.taps: list[Value] = []
        self.functions: list[onnx.FunctionProto] = []
        self.by_name: dict[str, Value] = {}
        self.enabled: list[str] = []
        """The rules and passes that the graph is optimized with, besides the default ones."""
        self.assumptions: dict[str, Callable[[Array], bool]] = {}
        """Some of those stay off unless this holds for every value."""
        self.options: dict[str, Any] = {}
        """Its other options."""
        self.has_strayed = False
        self._scopes = [self.main]
        self._domains = {"": opset}
        self._dims: dict[tuple[int, ...], str] = {}
        self._numbers = itertools.count()
        self._unrest = self.pick(0, 0.03, 0.03, 0.12)
        self._has_extremes = self.chance(0.08)

    def disturbs(self) -> bool:
        """Whether to stray from a pattern here: never in some graphs, and often in a few."""
        strays = bool(self._unrest) and self.chance(self._unrest)
        self.has_strayed |= strays
        return strays

    def near(self, usual: Any, *others: Any) -> Any:
        """What a rule wants, or now and then one of the near misses."""
        return self.pick(*others) if self.chance(0.15) else usual

    # Sizes

    def dim_of(self, sizes: tuple[int, ...]) -> Dim:
        """The size that has these numbers on the samples."""
        if len(set(sizes)) == 1:
            return sizes[0]
        return self._dims.setdefault(sizes, f"n{len(self._dims)}")

    def sizes_of(self, dim: Dim) -> tuple[int, ...]:
        named = (sizes for sizes, name in self._dims.items() if name == dim)
        return next(named) if isinstance(dim, str) else (int(dim),) * SAMPLES

    def dim(self, *, fixed: bool = False) -> Dim:
        if fixed or not self.chance(0.3):
            return self.pick(2, 3, 4, 1, 2, 3, 4, 1, 6, 5)
        sizes = (2, 3), (2, 3), (3, 1), (1, 4), (4, 2), (5, 3), (2, 6), (2, 0), (0, 0)
        return self.dim_of(self.pick(*sizes))

    def axis(self, x: Value) -> int:
        """From either end."""
        return self.integer(0, x.rank - 1) - self.pick(0, x.rank)

    def axes(self, x: Value) -> list[int]:
        return [axis - self.pick(0, x.rank) for axis in self.some(range(x.rank))]

    def broadcastable(self, x: Value) -> list[int]:
        """The shape of a constant that goes with x and does not widen it."""
        dims = x.shape[self.integer(0, x.rank) :]
        return [dim if isinstance(dim, int) and self.chance() else 1 for dim in dims]

    # Values

    def value(
        self,
        types: Any = FLOATS,
        rank: int | range = range(5),
        shape: Sequence[Dim | None] | None = None,
    ) -> Value:
        """A recent value of one of these types and such a shape, or else a new input."""
        types = types if isinstance(types, tuple) else (types,)
        ranks = range(rank, rank + 1) if isinstance(rank, int) else rank
        fitting = [
            value
            for scope in self._scopes
            for value in scope.values
            if not value.containers
            and value.dtype in types
            and (value.rank in ranks if shape is None else _fits(value.shape, shape))
        ]
        if fitting and not self.chance(0.15):
            return fitting[-1] if not self.chance(0.4) else self.pick(*fitting)
        if shape is None:
            shape = [None] * self.pick(*ranks, *(rank for rank in ranks if rank > 1))
        return self.input(self.pick(*types), shape)

    def input(
        self, dtype: Any, shape: Sequence[Dim | None], low: float = -3, high: float = 3
    ) -> Value:
        """A new input, with elements from `low` to `high`."""
        dims = [self.dim(fixed=dim == FIXED) if dim in (None, FIXED) else dim for dim in shape]
        sizes = [self.sizes_of(dim) for dim in dims]
        arrays = [self.array([s[i] for s in sizes], dtype, low, high) for i in range(SAMPLES)]
        if self._has_extremes and (low, high) == (-3, 3):
            arrays[-1] = self.with_extremes(arrays[-1])
        return self.input_of(*arrays)

    def input_of(self, *arrays: Array) -> Value:
        """A new input that holds one of these on each sample."""
        value = self._new("x", arrays[0].dtype, tuple(map(np.asarray, arrays)))
        declared: list[Dim | None] = list(value.shape)
        if declared and self.disturbs():
            # Equal names promise nothing: the runtime takes different sizes for them.
            declared[self.integer(0, value.rank - 1)] = self.pick(None, "n0", "n1")
        self.inputs.append(value.info(declared))
        for feed, sample in zip(self.feeds, value.samples, strict=True):
            feed[value.name] = sample
        self.main.values.append(value)
        return value

    def parameter(self, *arrays: Array) -> Value:
        """An input of the body that is being written, with its first value on each sample."""
        value = self._new("p", arrays[0].dtype, tuple(map(np.asarray, arrays)))
        self._scopes[-1].values.append(value)
        return value

    def const(self, data: Any, dtype: Any = None) -> Value:
        """An initializer or a Constant node, and rarely an input with a default."""
        array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype)
        value = self._new("c", array.dtype, (array,) * SAMPLES)
        tensor = _tensor(array, value.name)
        scope = self._scopes[-1]
        if array.dtype in ANY and self.disturbs():
            self.main.initializers.append(tensor)
            self.inputs.append(value.info(array.shape))
            if array.dtype.kind == "f" and array.ndim != 1:  # A vector may be Resize's scales.
                self.feeds[-1][value.name] = np.asarray(array + array.dtype.type(1))
                value.samples = (array, self.feeds[-1][value.name])
            return value
        value.is_constant = True
        place = self.pick("main", "main", "here", "node")
        if place == "node" and (self.opset >= 9 or array.dtype.kind == "f"):
            scope.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
        else:
            (scope if place == "here" else self.main).initializers.append(tensor)
        return value

    def weights(
        self, like: Value, shape: Sequence[int] | None = None, low: float = -2, high: float = 2
    ) -> Value:
        """A random constant of the type of `like`, by default in a shape that goes with it."""
        shape = self.broadcastable(like) if shape is None else shape
        if any(isinstance(dim, str) for dim in shape):
            raise Misfit("a constant cannot have a dynamic size")
        return self.const(self.array(shape, like.dtype, low, high))

    def tap(self, value: Value) -> Value:
        """Make it an output of the model, unless it lies in a body."""
        if len(self._scopes) == 1 and not is_exotic(value.dtype) and value not in self.taps:
            self.taps.append(value)
        return value

    def read_some(self, results: Sequence[Value]) -> Value:
        """One of a node's results. Some of the others stay unused."""
        kept = self.some(results)
        for result in results:
            result.is_read = result not in kept
        return kept[0]

    def _new(self, prefix: str, dtype: np.dtype[Any], samples: tuple[Any, ...]) -> Value:
        value = Value(self, f"{prefix}{next(self._numbers)}", dtype, samples)
        self.by_name[value.name] = value
        return value

    # Nodes

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.node, op)

    def node(
        self, op: str, *operands: Any, outputs: int | None = None, domain: str = "", **named: Any
    ) -> Any:
        """One value, or a list of them if `outputs` is given.

        Numbers, lists and arrays become constants of the type that the operator wants. A named
        parameter becomes an attribute or an input, whichever this opset has. None is left out.
        """
        version = self._domains.setdefault(domain, _DOMAINS.get(domain, 0))
        schema = schema_of(op, version, domain)
        given, attributes = arrange(schema, operands, named, self.opset, outputs)
        inputs = [
            item
            if item is None or isinstance(item, Value)
            else self._operand(op, item, type_of_operand(schema, given, index), given)
            for index, item in enumerate(given)
        ]
        if op in _COMMUTATIVE and self.chance(0.3):
            inputs.reverse()
        mishap = self.pick("tap", "share", "swap", "other", "hide") if self.disturbs() else None
        if mishap == "swap" and op in _BROADCASTING - {"Where", "PRelu", "Pow"}:
            inputs.reverse()
        elif mishap == "other" and inputs and op in _BROADCASTING:
            inputs[-1] = self.value(inputs[-1].dtype, shape=inputs[-1].shape)
        results = self._write(op, inputs, outputs or 1, domain, attributes)
        if mishap == "tap":
            self.tap(results[0])
        elif mishap == "share" and not results[0].containers:
            self.tap(self._write("Flatten", results[:1], 1, "", {"axis": 0})[0])
        elif mishap == "hide":
            results[:1] = self._write("Identity", results[:1], 1, "", {})
        return results if outputs else results[0]

    def _operand(self, op: str, data: Any, dtype: Any, given: Sequence[Any]) -> Value:
        """A number that broadcasts may take any shape, and rarely widens or is a little off."""
        partner = next((item for item in given if isinstance(item, Value)), None)
        if op in _BROADCASTING and partner and np.isscalar(data):
            shape = self.broadcastable(partner) if self.chance(0.2) else []
            if self.disturbs():
                shape = self.pick(shape, [1] * (partner.rank + 1), [2] + [1] * partner.rank)
                data = self.pick(data, data * 1.001, data + 1, -data)
            data = np.full(shape, data)
        return self.const(data, dtype)

    def _write(
        self,
        op: str,
        inputs: Sequence[Value | None],
        count: int,
        domain: str,
        attributes: dict[str, Any],
    ) -> list[Value]:
        names = [f"v{next(self._numbers)}" for _ in range(count)]
        sources = [value.name if value else "" for value in inputs]
        node = helper.make_node(op, sources, names, domain=domain or None)
        for name, setting in sorted(attributes.items()):
            setting = _tensor(setting, "") if isinstance(setting, np.ndarray) else setting
            kind = onnx.AttributeProto.INTS if setting == [] else None
            node.attribute.append(helper.make_attribute(name, setting, attr_type=kind))
        reads = [self.by_name[name] for name in dict.fromkeys(names_read([node]))]
        results = evaluate(node, reads, self.empty_model())
        values = [Value(self, name, *result) for name, result in zip(names, results, strict=True)]
        for value in reads:
            value.is_read = True
        self.by_name |= {value.name: value for value in values}
        self._scopes[-1].nodes.append(node)
        self._scopes[-1].values += values
        return values

    @contextmanager
    def body(self) -> Iterator[Scope]:
        """The nodes written meanwhile go to a scope of their own, and may read outer values."""
        self._scopes.append(scope := Scope())
        try:
            yield scope
        finally:
            self._scopes.pop()

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def empty_model(self) -> onnx.ModelProto:
        imports = [helper.make_opsetid(*entry) for entry in self._domains.items()]
        version = helper.find_min_ir_version_for(imports[:1])
        return onnx.ModelProto(
            ir_version=max(version, 9 if self.functions else 4),
            opset_import=imports,
            functions=self.functions,
            graph=onnx.GraphProto(name="g"),
        )


def _fits(shape: Sequence[Dim], wanted: Sequence[Dim | None]) -> bool:
    return len(shape) == len(wanted) and all(
        isinstance(dim, int) and dim > 0 if want == FIXED else want in (None, dim)
        for dim, want in zip(shape, wanted, strict=True)
    )


def _tensor(array: Array, name: str) -> onnx.TensorProto:
    """Raw data where ONNX's text can show it."""
    if array.dtype.name in ("float32", "float64", "int32", "int64", "object"):
        return numpy_helper.from_array(array, name)
    return helper.make_tensor(name, onnx_type(array.dtype), array.shape, array)
