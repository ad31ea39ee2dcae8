"""All that a graph holds, as plain data that can be compared."""

from dataclasses import is_dataclass

from graphmill.ir import Graph, Node, Tensor, Value
from graphmill.ir.attributes import Attrs

CACHES = {"_fill", "_slots", "has_history", "output_ports"}


def snapshot(model):
    """Every field of every object of a graph, so that a field that is added cannot be missed."""
    numbers, pending = {}, []

    def show(thing):
        if isinstance(thing, Graph | Node | Value):
            if thing not in numbers:
                numbers[thing] = len(numbers)
                pending.append(thing)
            return f"{type(thing).__name__} {numbers[thing]}"
        if isinstance(thing, Tensor):
            return show(vars(thing) | {"payload": bytes(thing.payload.view())})
        if isinstance(thing, Attrs):
            return show(thing.entries)
        if is_dataclass(thing):
            return [(name, show(getattr(thing, name))) for name in thing.__dataclass_fields__]
        if isinstance(thing, dict):
            return [(show(key), show(value)) for key, value in thing.items()]
        if isinstance(thing, list | tuple):
            return type(thing).__name__, [show(item) for item in thing]
        return repr(thing)

    shown = [show(model)]
    for thing in pending:
        getattr(thing, "inputs", None)  # A wide node settles them when they are read.
        fields = {name: item for name, item in sorted(vars(thing).items()) if name not in CACHES}
        shown.append(show(fields))
    return shown
