"""If and While, whose subgraphs take and give stored values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphmill.formats.circle.builder import Arity, BuilderBase, MultiOutputBuilder
from graphmill.formats.circle.builders.movement import scalar
from graphmill.formats.circle.emitter import Emitter
from graphmill.formats.circle.reading import Operand, Operator, Subgraph
from graphmill.formats.circle.registry import builder
from graphmill.ir import DType, Graph, Type, Value

_VARIABLE_OPERATORS = {"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}


@builder("IF")
class If(MultiOutputBuilder):
    arity = Arity(inputs=(1, None), outputs=(1, None))
    moves_data = True

    def validate(self, node: Operator) -> Iterator[str]:
        condition, *inputs = filter(None, node.inputs)
        yield from _one_bool([condition], "input 0")
        for role, index in zip(("then", "else"), node.called, strict=True):
            branch = node.file.subgraphs[index]
            yield from _fit(branch.inputs, inputs, f'the "{role}" branch takes')
            yield from _fit(branch.outputs, node.outputs, f'the "{role}" branch gives')
            yield from _no_variables(branch)

    def build(self, g: Emitter, node: Operator) -> Sequence[Value]:
        condition, *inputs = (g.stored(node, slot) for slot in range(len(node.inputs)))

        def branch(index: int, name: str) -> Graph:
            return g.body([], lambda inner: inner.inline(node.file.subgraphs[index], inputs), name)

        first, second = node.called
        return g.node_with_outputs(
            len(node.outputs),
            "If",
            condition,
            then_branch=branch(first, "then"),
            else_branch=branch(second, "else"),
        ).outputs


@builder("WHILE")
class WhileBuilder(BuilderBase):
    arity = Arity(inputs=(1, None), outputs=(1, None))

    def validate(self, node: Operator) -> Iterator[str]:
        condition, body = (node.file.subgraphs[index] for index in node.called)
        inputs = list(filter(None, node.inputs))
        yield from _fit(node.outputs, inputs, "it gives")
        yield from _fit(condition.inputs, inputs, "the condition takes")
        yield from _fit(body.inputs, inputs, "the body takes")
        yield from _fit(body.outputs, inputs, "the body gives")
        yield from _one_bool(condition.outputs, "the condition's result")
        yield from _no_variables(condition)
        yield from _no_variables(body)

    def emit(self, g: Emitter, node: Operator) -> None:
        condition, body = (node.file.subgraphs[index] for index in node.called)

        # While tests before each trip, and Loop once before the first and then after each.
        def test(g: Emitter, values: Sequence[Value]) -> Value:
            [goes_on] = g.inline(condition, values)
            return scalar(g, goes_on)

        def trip(g: Emitter, _count: Value, _goes_on: Value, *values: Value) -> list[Value]:
            results = g.inline(body, values)
            return [test(g, results), *results]

        inputs = [g.stored(node, slot) for slot in range(len(node.inputs))]
        carried = [_changing(g, operand) for operand in body.inputs]
        first = test(g, inputs)
        graph = g.body([Type(DType.INT64, ()), Type(DType.BOOL, ()), *carried], trip)
        loop = g.node_with_outputs(len(inputs), "Loop", None, first, *inputs, body=graph)
        for operand, value in zip(node.outputs, loop.outputs, strict=True):
            g.enrol(operand, value)


def _changing(g: Emitter, operand: Operand) -> Type:
    """Any size can change from trip to trip, and an empty shape may mean an unknown rank."""
    return Type(operand.dtype, tuple(g.graph.header.fresh_dim() for _ in operand.shape) or None)


def _fit(found: Sequence[Operand], wanted: Sequence[Operand], what: str) -> Iterator[str]:
    types = [", ".join(str(each.dtype) for each in side) for side in (found, wanted)]
    if types[0] != types[1]:
        yield f"{what} ({types[0]}); it must be ({types[1]})"


def _one_bool(operands: Sequence[Operand], what: str) -> Iterator[str]:
    if [each.dtype for each in operands] != [DType.BOOL] or set(operands[0].shape) - {1, None}:
        yield f"{what} must be one bool"


def _no_variables(subgraph: Subgraph) -> Iterator[str]:
    if any(operand.is_variable for operand in subgraph.tensors) or any(
        node.name in _VARIABLE_OPERATORS for node in subgraph.operators
    ):
        yield f"subgraph {subgraph.index} uses variables, which control flow may not"
