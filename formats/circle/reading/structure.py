"""Checks that operators can run in file order, and that calls between subgraphs end."""

from graphlib import CycleError, TopologicalSorter

from graphmill.formats.circle.reading.model import Subgraph
from graphmill.formats.circle.reading.operand import Operand
from graphmill.formats.circle.reading.tables import Corrupt, Unsupported, pick, place

_MAX_NESTING = 30
"""Protobuf parses 100 levels of messages, which hold 31 bodies. One is left for builders."""
_MAX_REPEATED_OPERATORS = 100_000


def check_order(subgraph: Subgraph) -> None:
    written = set(subgraph.inputs)
    if len(written) != len(subgraph.inputs):
        raise Corrupt("it lists a tensor twice among its inputs")

    def check_readable(operand: Operand) -> None:
        if not (operand in written or operand.data or operand.is_variable or operand.fault):
            raise Corrupt(f"{operand} has no data, and nothing writes it before it is read")

    for node in subgraph.operators:
        with place(f"operator {node.index} ({node.name})"):
            for operand in filter(None, node.inputs):
                check_readable(operand)
            for operand in node.outputs:
                if operand in written:
                    raise Corrupt(f"{operand} is written a second time")
                written.add(operand)
    with place("outputs"):
        for operand in subgraph.outputs:
            check_readable(operand)


def check_calls(subgraphs: list[Subgraph]) -> None:
    calls: dict[int, list[int]] = {subgraph.index: [] for subgraph in subgraphs}
    for subgraph in subgraphs:
        for node in subgraph.operators:
            # The condition of a While is copied twice: before the loop, and into its body.
            again = node.called[:1] if node.name == "WHILE" else ()
            for index in node.called + again if not node.options.fault else ():
                with place(f"subgraph {subgraph.index}: operator {node.index} ({node.name})"):
                    calls[subgraph.index].append(pick(subgraphs, index, "subgraph").index)
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        raise Corrupt(f"subgraph {error.args[1][0]} calls itself") from None
    # Each call becomes a copy of its subgraph, so a few shared ones can multiply without bound.
    limit = _MAX_REPEATED_OPERATORS + sum(len(subgraph.operators) for subgraph in subgraphs)
    depth: dict[int, int] = {}
    size: dict[int, int] = {}
    for index in order:
        depth[index] = max((depth[called] + 1 for called in calls[index]), default=0)
        size[index] = len(subgraphs[index].operators) + sum(size[i] for i in calls[index])
        if depth[index] > _MAX_NESTING:
            raise Unsupported(f"subgraph {index} nests calls more than {_MAX_NESTING} deep")
        if size[index] > limit:
            raise Unsupported(f"the calls of subgraph {index} expand to {size[index]} operators")
