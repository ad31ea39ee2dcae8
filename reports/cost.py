"""A model's parameters, and the multiply-accumulates of one run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import reduce

from pydantic import BaseModel

from graphmill.ir import Dim, DType, Graph, Node, Shape
from graphmill.ir.census import all_tensors
from graphmill.ir.dims import broadcast, product
from graphmill.ir.inference import infer_shapes
from graphmill.passes import PassContext, Step
from graphmill.passes.interface.shapes import SetInputShapes
from graphmill.reports import figures

_LONGEST_FORMULA = 160
_NO_PARAMETERS = (DType.INT64, DType.BOOL, DType.STRING)


class Cost(BaseModel):
    """A count is a number, or a formula in the names of dynamic sizes. Bodies count once."""

    total: int | str
    operators: dict[str, int | str]
    depends_on: list[str]
    uncounted: int
    """The nodes that are left out, since inference does not know their shapes."""

    def __str__(self) -> str:
        text = f"{self.total:,}" if isinstance(self.total, int) else self.total
        if len(text) > _LONGEST_FORMULA:
            text = f"a long formula in {', '.join(self.depends_on)}; give --dim or --input-shape"
        if self.uncounted:
            text += f" (without {figures.plural(self.uncounted, 'node')} of unknown shape)"
        return text


def count_parameters(model: Graph) -> int:
    """The elements of all constants but scalars, shapes, indices, masks and text."""
    tensors = all_tensors(model)
    return sum(t.size for t in tensors if t.shape and t.dtype not in _NO_PARAMETERS)


def measure_cost(model: Graph, sizes: SetInputShapes) -> Cost:
    """Edits the model. For a formula that people can read, sizes of one name count as equal."""
    sizes.narrow(model)
    declared = [port.declared.dims or () for port in model.input_ports if port.declared]
    names = {dim for dims in declared for dim in dims if isinstance(dim, str)}
    model.header.marks["equal_dims"] = sorted(names - {"", "?"})
    infer_shapes(model)
    if model.header.functions:
        Step(name="inline-functions", checked=False).run(model, PassContext())

    counts: dict[str, Dim] = defaultdict(int)
    uncounted = 0
    for node in model.walk():
        if node.op in _COUNTERS:
            if (count := _count(node)) is None:
                uncounted += 1
            else:
                counts[node.op] += count
    total: Dim = sum(counts.values())
    return Cost(
        total=_plain(total),
        operators={op: _plain(count) for op, count in sorted(counts.items())},
        depends_on=[] if isinstance(total, int) else sorted(total.variables),
        uncounted=uncounted,
    )


def _plain(count: Dim) -> int | str:
    return count if isinstance(count, int) else str(count)


def _count(node: Node) -> Dim | None:
    try:
        count = _COUNTERS[node.op](node)
    except (LookupError, ValueError):  # A rank is unknown, or is not what the operator takes.
        return None
    # These symbols stand for sizes that only a run can tell.
    is_opaque = not isinstance(count, int) and any(name[0] == "_" for name in count.variables)
    return None if is_opaque else count


def _input(node: Node, slot: int) -> Shape:
    value = node.input(slot)
    return _known(value.shape if value else None)


def _output(node: Node) -> Shape:
    return _known(node.output.shape)


def _known(shape: Shape | None) -> Shape:
    if shape is None:
        raise LookupError
    return shape


def _conv(node: Node) -> Dim:
    weight = _input(node, 3 if node.op == "QLinearConv" else 1)
    return product(_output(node) + weight[1:])


def _conv_transpose(node: Node) -> Dim:
    return product(_input(node, 0) + _input(node, 1)[1:])


def _matmul(node: Node) -> Dim:
    right = node.input(3 if node.op == "QLinearMatMul" else 1)
    # A weight knows the inner size as a number, where the other side may have a symbol.
    known = right.shape[-2:][0] if right and right.shape else None
    return product((*_output(node), known if isinstance(known, int) else _input(node, 0)[-1]))


def _gemm(node: Node) -> Dim:
    return product((*_output(node), _input(node, 1)[1 if node.attrs.get("transB") else 0]))


def _einsum(node: Node) -> Dim:
    """As if computed in one loop over all indices."""
    terms = str(node.attrs.get("equation")).replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str | int, list[Dim]] = defaultdict(list)
    for slot, term in enumerate(terms):
        shape = _input(node, slot)
        before, _, after = term.partition("...")
        labels: list[str | int] = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=True):
            sizes[label].append(size)
    return product(reduce(broadcast, each) for each in sizes.values()) * (len(terms) - 1)


def _recurrent(node: Node) -> Dim:
    """Each step of each sequence multiplies by all of W and R."""
    return product(_input(node, 0)[:2]) * (product(_input(node, 1)) + product(_input(node, 2)))


def _attention(node: Node) -> Dim:
    """Every query meets every key, and then weighs every value."""
    length = _input(node, 1)[-2] + (_input(node, 4)[-2] if node.input(4) else 0)
    return length * (product(_input(node, 0)) + product(_output(node)))


_COUNTERS: dict[str, Callable[[Node], Dim]] = {
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv", "DeformConv"], _conv),
    **dict.fromkeys(["MatMul", "MatMulInteger", "QLinearMatMul"], _matmul),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], _recurrent),
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Attention": _attention,
}
