"""Planning the buffers of activations."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import JsonValue

from graphmill.ir import Graph, Value
from graphmill.ir.registers import assign_registers, find_peak
from graphmill.ir.sizing import Sizing
from graphmill.passes import ModelPass, PassProperty, PassRefused, register
from graphmill.passes.interface.names import nearest


@register
@dataclass(kw_only=True)
class AssignRegisters(ModelPass):
    """Plan the buffers that activations share, and report the peak of their memory.

    A value lives from its producer to its last user, and takes the smallest free buffer that fits.
    Inputs and constants take none. Values whose size only a run can tell are listed apart.
    """

    properties = PassProperty.ESSENTIAL

    dims: dict[str, int] = field(default_factory=dict)
    """Dynamic sizes by name. Others are those of the context's first sample, or else 1."""

    def run_on_model(self, model: Graph) -> bool:
        sizing = self._sizing(model)
        peak, registers = find_peak(model, sizing), assign_registers(model, sizing)
        plan: JsonValue = {
            "peak_bytes": peak.bytes,
            "peak_node": peak.node,
            "total_bytes": sum(registers.sizes),
            "assumed": {**peak.assumed},
            "unsized": [_path(value) for value in peak.unsized],
            "buffers": [*registers.sizes],
            "values": {_path(value): index for value, index in registers.assigned.items()},
        }
        summary = (
            f"{peak.bytes:,} bytes are live at the peak, and the buffers take "
            f"{sum(registers.sizes):,}; --json has the plan"
        )
        self.context.recorder.report(self.name, plan, summary)
        return False

    def _sizing(self, model: Graph) -> Sizing:
        sample = self.context.samples[0] if self.context.samples else {}
        shapes = {name: x.shape for name, x in sample.items() if isinstance(x, np.ndarray)}
        sizing = Sizing(model, self.dims, shapes)
        for name, size in self.dims.items():
            if name not in sizing.assumed:
                advice = nearest(name, list(sizing.assumed))
                raise PassRefused(None, f'the model has no input size named "{name}"; {advice}')
            if size < 0:
                raise PassRefused(None, f'"{name}" is {size}; give a size of 0 or more')
            if (forced := sizing.assumed[name]) != size:
                problem = f'"{name}" cannot be {size}, since the other sizes make it {forced}'
                raise PassRefused(None, f"{problem}; give sizes that agree")
        return sizing


def _path(value: Value) -> str:
    """Bodies may repeat each other's names, so these follow their owner's output and attribute."""
    path, graph = value.name, value.graph
    while (owner := graph.owner) is not None:
        entries = owner.attrs.entries
        attribute = next(name for name, attr in entries.items() if graph in attr.items)
        output = next((result.name for result in owner.outputs if result.name), owner.label)
        path, graph = f"{output}/{attribute}/{path}", owner.graph
    return path
