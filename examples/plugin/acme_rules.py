"""A graphmill plug-in. Importing it registers its rule and its pass."""

from dataclasses import dataclass

from graphmill.ir import Const, Graph, Value
from graphmill.passes import Decline, Match, ModelPass, op, p, register, rule


@rule(op.Sign(p.x * p.c))
def sign_of_scaled(m: Match, x: Value, c: Const) -> Value | Decline:
    """Sign(x * c) -> Sign(x), for a float c of at least 1"""
    if c.size != 1 or not c.dtype.is_float:
        return Decline("not a float scalar")
    if not 1 <= c.f64().item() < float("inf"):  # A smaller factor can round x to 0.
        return Decline("the factor may change the sign")
    return m.op.Sign(x)


@register
@dataclass(kw_only=True)
class StripDocs(ModelPass):
    """Remove the doc strings of nodes."""

    keep: tuple[str, ...] = ()
    """Operators that keep theirs."""

    def run_on_model(self, model: Graph) -> bool:
        nodes = [node for node in model.walk() if node.doc and node.op not in self.keep]
        nodes = [node for node in nodes if not self.transformation_callback(node)]
        for node in nodes:
            node.doc = ""
        self.context.recorder.results[self.name] = len(nodes)
        return bool(nodes)
