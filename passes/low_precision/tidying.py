"""Names and places for the nodes that the pipeline takes apart and makes anew on each run."""

from graphmill.ir import Const, Graph, Node, Value
from graphmill.passes import ModelPass, register
from graphmill.passes.low_precision.markup.operators import passes_integers
from graphmill.passes.low_precision.toolkit.dequantization import get_dequantization_below
from graphmill.passes.low_precision.toolkit.limits import QUANTIZED_TYPES

_SUFFIXES = {"QuantizeLinear": "quantized", "DequantizeLinear": "dequantized"}
_PARAMETERS = {1: "scale", 2: "zero_point"}


@register
class TidyQuantization(ModelPass):
    """Name quantizers after what they read, and put them right before their first readers.

    What `low-precision` writes then depends on the graph alone, and not on its history.
    """

    def run_on_model(self, model: Graph) -> bool:
        if not any(node.op in _SUFFIXES for node in model.walk()):
            return False
        before = _layout(model)
        made = _conversions(model)
        for graph in model.graphs():
            _place(graph, made)
        _name(model, [node for node in model.walk() if node in made])
        _sort_constants(model)
        return _layout(model) != before


def _conversions(model: Graph) -> set[Node]:
    """Each QuantizeLinear with what passes on or dequantizes its integers, and Casts of weights."""
    made: set[Node] = set()
    for node in model.walk():
        source = node.operands[0].producer if node.operands else None
        reads_integers = source in made and node.operands[0].dtype.is_integer
        if node.op == "QuantizeLinear" or (reads_integers and passes_integers(node)):
            made.add(node)
        elif (reads_integers and node.op in ("DequantizeLinear", "Cast")) or _casts_weights(node):
            made.add(node)
            made.update(_arithmetic_after(node))
    return made


def _casts_weights(node: Node) -> bool:
    data = node.input(0) if node.op == "Cast" else None
    return isinstance(data, Const) and data.dtype in QUANTIZED_TYPES


def _arithmetic_after(node: Node) -> tuple[Node, ...]:
    return get_dequantization_below(node.output).nodes if node.op == "Cast" else ()


def _place(graph: Graph, made: set[Node]) -> None:
    nodes = graph.nodes()
    waiting = {node for node in nodes if node in made or node.op == "DequantizeLinear"}
    order: dict[Node, None] = {}
    last = [value.producer for value in graph.outputs if value.producer in waiting]
    for start in [*(node for node in nodes if node not in waiting), *filter(None, last), *nodes]:
        pending = [start]
        while pending:
            sources = [value.producer for value in pending[-1].reads()]
            if source := next((node for node in sources if node in waiting), None):
                pending.append(source)
            else:
                waiting.discard(pending[-1])
                order.setdefault(pending.pop())
    if list(order) != nodes:
        for node in order:
            graph.remove(node)
            graph.insert(node)


def _name(model: Graph, nodes: list[Node]) -> None:
    owned = {node: [*_own_outputs(node), *_own_constants(node).values()] for node in nodes}
    for node, values in owned.items():
        node.name = ""
        for value in values:
            value.name, value.declared = "?", None
    model.forget_history()  # It frees the old names.
    stems: dict[Node | None, str] = {}
    for node in nodes:
        data = node.operands[0]
        stems[node] = stem = stems.get(data.producer) or data.name
        node.name = model.fresh_name(f"{stem}_{node.op_type}")
        for value in _own_outputs(node):
            value.name = model.fresh_name(f"{stem}_{_SUFFIXES.get(node.op, node.op_type.lower())}")
        for port, constant in _own_constants(node).items():
            role = _PARAMETERS[port] if node.op in _SUFFIXES and port in _PARAMETERS else port
            constant.name = model.fresh_name(f"{node.name}_{role}")


def _own_outputs(node: Node) -> list[Value]:
    return [value for value in node.outputs if value.name and not value.is_output]


def _own_constants(node: Node) -> dict[int, Value]:
    return {
        port: value
        for port, value in enumerate(node.inputs)
        if port and isinstance(value, Const) and len(value.uses) == 1 and not value.is_output
    }


def _sort_constants(model: Graph) -> None:
    """In the order of their first uses."""
    for value in dict.fromkeys(value for node in model.walk() for value in node.operands):
        if value in (initializers := value.graph.initializers):
            initializers[value] = initializers.pop(value)


def _layout(model: Graph) -> list[tuple[Node | Value, str]]:
    values = [value for graph in model.graphs() for value in graph.values()]
    parts: list[Node | Value] = [*model.walk(), *values]
    return [(part, part.name) for part in parts]
