"""Passes that only look at a model."""

from dataclasses import dataclass

from graphmill.ir import Graph
from graphmill.ir.tables import graph_digest
from graphmill.ir.validation import find_faults
from graphmill.passes import ModelPass, PostconditionError, register


@register
@dataclass(kw_only=True)
class Validate(ModelPass):
    """Fail, with every fault, if the model is not well formed.

    Checks single definition, scopes, order, use lists, each operator's inputs, attributes and types
    at the opset, the sizes of constants and the inferred shapes. Reads no weights.
    """

    shapes: bool = True
    """Infer each node again and compare. Right after an import that can find nothing."""

    def run_on_model(self, model: Graph) -> bool:
        if faults := find_faults(model, shapes=self.shapes):
            raise PostconditionError(self.name, faults)
        return False


@register
@dataclass(kw_only=True)
class Hash(ModelPass):
    """Report the graph's digest, as the cache uses it."""

    names: bool = True
    """Whether inner names, metadata and marks count."""

    def run_on_model(self, model: Graph) -> bool:
        digest = graph_digest(model, names=self.names)
        self.context.recorder.report(self.name, digest, digest)
        return False
