"""The file that leads from the source's nodes and tensors to those of the result."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphmill.ir import Graph, Node, Value
from graphmill.ir.ledger import Holder, Origin, ledger_of
from graphmill.ir.names import make_names_unique, names_mislead
from graphmill.passes import ModelPass, PassProperty, PassRefused, register
from graphmill.passes.housekeeping.files import write_file

FORMAT_VERSION = 1


@register
@dataclass(kw_only=True)
class GenerateMappingFile(ModelPass):
    """Write what has become of each node and tensor of the source, and by which rules, as JSON.

    A tensor is `kept` only under names that hold its values: a weight that was rescaled is
    `removed`, even if its successor has its name. Asking for the file does not change the model.
    """

    properties = PassProperty.WRITES_FILES

    path: str | Path = "{model}.mapping.json"
    """The file. `{model}` stands for the model's name."""

    def needs_ledger(self) -> bool:
        return True

    def run_on_model(self, model: Graph) -> bool:
        ledger = ledger_of(model)
        if ledger is None or not ledger.is_intact:
            reason = (
                "the model was edited outside a Manager, or a pass failed; read the source again"
            )
            raise PassRefused(None, reason)
        with _exported_names(model):
            entries = [_entry(origin, holders) for origin, holders in ledger.fates()]
        nodes = _lines([entry for entry in entries if "op" in entry])
        tensors = _lines([entry for entry in entries if "op" not in entry])
        text = f'{{\n"version": {FORMAT_VERSION},\n"nodes": {nodes},\n"tensors": {tensors}\n}}\n'
        write_file(self.context, self.path, text.encode())
        return False


def _entry(origin: Origin, holders: list[Holder]) -> dict[str, object]:
    entry: dict[str, object] = {"source": origin.name}
    if origin.op is not None:
        entry["op"] = origin.op
    if origin.scope:
        entry["scope"] = origin.scope
    is_changed = origin.changed if origin.op is None else bool(origin.rules)
    return entry | {
        "status": "removed" if not holders else "changed" if is_changed else "kept",
        "names": [holder.label if isinstance(holder, Node) else holder.name for holder in holders],
        "rules": origin.rules,
    }


def _lines(entries: list[dict[str, object]]) -> str:
    """One entry a line, for grep and diff."""
    return "[" + ",".join(f"\n  {json.dumps(entry)}" for entry in entries) + "\n]"


@contextmanager
def _exported_names(model: Graph) -> Iterator[None]:
    """Lend the model the names that export gives it where its own clash."""
    roots = [model, *(function.body for function in model.header.functions.values())]
    roots = list(filter(names_mislead, roots))
    names: dict[Node | Value, str] = {}
    for root in roots:
        names |= {node: node.name for node in root.walk()}
        names |= {value: value.name for graph in root.graphs() for value in graph.values()}
        make_names_unique(root)
    yield
    for holder, name in names.items():
        holder.name = name
    for root in roots:
        root.forget_history()
