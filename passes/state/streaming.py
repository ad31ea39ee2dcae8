"""Making a recurrent model take its sequence a piece at a time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import JsonValue

from graphmill.ir import Array, Graph, Node
from graphmill.ir.builder import NotExpressible
from graphmill.ir.inference import infer_shapes
from graphmill.ir.state import (
    TimeAxes,
    declaration,
    fed_sizes,
    is_fixed,
    read_pairs,
    read_time,
    write_pairs,
)
from graphmill.passes import (
    ModelPass,
    PassProperty,
    PassRefused,
    PassSpecError,
    Relation,
    register,
)
from graphmill.passes.control_flow.unroll_loops import UnrollTensorIterator
from graphmill.passes.interface.names import axes_text, nearest
from graphmill.passes.state.layers import (
    Carried,
    carried,
    drop_lengths,
    require_forward,
    scan_loops,
)
from graphmill.passes.state.pairing import states_text
from graphmill.passes.state.starts import constant_start, expose, origins
from graphmill.passes.state.stepping import Stepping
from graphmill.passes.state.time_axis import find_time, require_causal, resize_time


@register
@dataclass(kw_only=True)
class LowLatency2(ModelPass):
    """Make the states of LSTM, GRU, RNN, Scan and Loop inputs and outputs, for streaming.

    With `StatefulRunner`, T calls of one step each then equal one call of T steps.
    """

    properties = PassProperty.CHANGES_INTERFACE | PassProperty.CHANGE_DYNAMIC_STATE

    steps: int | Literal["dynamic"] = 1
    """The size of the time axis: 1, or `dynamic` for pieces of any length."""
    use_const_initializer: bool = False
    """Start a state that is computed from data from zeros instead, which changes the results."""
    axes: dict[str, int] = field(default_factory=dict)
    """The time axis of each input that has one. By default, the axes that the layers walk."""

    def __post_init__(self) -> None:
        if self.steps not in (1, "dynamic"):
            raise PassSpecError(f"low-latency2: steps={self.steps}: it should be 1 or dynamic")

    def run_on_model(self, model: Graph) -> bool:
        pairs = read_pairs(model)
        held = {pair.input for pair in pairs}
        scan_loops(model, self)
        axes, layers = find_time(model, self._given_axes(model), held)
        for layer in layers:
            require_forward(layer)
            drop_lengths(layer)
        require_causal(model, axes, held, layers)
        starts = [
            (layer, state, start, f"{layer.op.lower()}_{number}.{state.role}")
            for number, layer in enumerate(layers)
            for state in carried(layer)
            if (start := self._start(layer, state, held)) is not None
        ]
        size = self._size(model, axes, has_work=bool(starts))

        outputs = resize_time(model, axes, size, layers, self)
        for layer, state, start, name in starts:
            if not layer.is_live:  # It only led to a state that now starts from zeros.
                continue
            try:
                pairs.append(expose(layer, state, start, name, self.name))
            except NotExpressible as error:
                raise PassRefused(layer, f"its state {error}; raise --opset") from None
            write_pairs(model, pairs)
        if not pairs:
            raise PassRefused(layers[0], "it carries no state, so there is nothing to convert")
        write_pairs(model, pairs, TimeAxes(axes, outputs))
        infer_shapes(model)
        unroll = UnrollTensorIterator(max_iterations=1)
        unroll.context = self.context
        unroll.run_on_model(model)
        found: JsonValue = {
            "pairs": {pair.input: pair.output for pair in pairs},
            "inputs": dict(axes),
            "outputs": dict(outputs),
        }
        summary = f"time is axis {axes_text(axes | outputs)}; {states_text(pairs)}"
        self.context.recorder.report(self.name, found, summary)
        return True

    def relation(self) -> Relation:
        return Stepping(self.steps == "dynamic", self.use_const_initializer)

    def _given_axes(self, model: Graph) -> dict[str, int]:
        ranks = {value.name: value.rank or 0 for value in model.inputs}
        axes = self.axes or read_time(model).inputs
        for name, axis in axes.items():
            if name not in ranks:
                raise PassRefused(None, f'the model has no input "{name}"; {nearest(name, ranks)}')
            if not -ranks[name] <= axis < ranks[name]:
                raise PassRefused(None, f'input "{name}" has no axis {axis}')
        return {name: axis % ranks[name] for name, axis in axes.items()}

    def _start(self, layer: Node, state: Carried, held: set[str]) -> Array | None:
        """None for a state that is a pair already."""
        sources = origins(layer.input(state.first))
        if not sources:
            return constant_start(layer, state)
        if sources <= held:
            return None
        if not self.use_const_initializer:
            raise PassRefused(
                layer,
                f'its initial {state.role} comes from the input "{min(sources - held)}"; pair that '
                "with make-stateful first, or start from zeros with use_const_initializer=true",
            )
        return np.zeros(())

    def _size(self, model: Graph, axes: dict[str, int], *, has_work: bool) -> int | str:
        dims = {port.value.name: declaration(port).dims or () for port in model.input_ports}
        sizes = [dims[name][axis] for name, axis in axes.items()]
        is_done = all(size == 1 if self.steps == 1 else not is_fixed(size) for size in sizes)
        if is_done and not has_work:
            problem = f"all states are pairs and the time axis is {self.steps} already"
            raise PassRefused(None, f"{problem}, so there is nothing left to convert")
        if self.steps == 1:
            return 1
        taken = fed_sizes(model, [])
        names = [size for size in sizes if isinstance(size, str) and size in taken]
        return names[0] if names else "time_steps" if "time" in taken else "time"
