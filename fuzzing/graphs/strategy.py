"""The hypothesis strategy: a few motifs on top of each other, and options to optimize them with."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st

from fuzzing.graphs.builder import Builder
from fuzzing.graphs.cases import Case
from fuzzing.graphs.evaluation import is_exotic
from fuzzing.graphs.exporting import vary
from fuzzing.graphs.motifs import draw_motif, motifs
from fuzzing.graphs.values import Misfit, Value, onnx_type
from graphmill.passes.opsets.versions import TARGETS


@st.composite
def cases(draw: st.DrawFn, focus: tuple[str, ...] = ()) -> Case:
    """Each graph holds one of the motifs in `focus`, or of all."""
    leads = [motif for motif in motifs(*focus) for _ in range(motif.weight)]
    lead = draw(st.sampled_from(leads))
    g = Builder(draw, draw(st.sampled_from(lead.opsets[::-1])))
    before, after = (g.pick(0, 0, 1, 1, 2) for _ in range(2))
    written = []
    with np.errstate(all="ignore"):
        for step in range(-before, after + 1):
            motif = draw_motif(g, *g.pick(("general",), focus, ())) if step else lead
            try:
                motif(g)
                written.append((motif.name, ""))
            except Misfit as misfit:
                written.append((motif.name, str(misfit)))
    return Case(_model(g), g.feeds, _options(g), tuple(written))


def _model(g: Builder) -> onnx.ModelProto:
    ends = [value for value in g.main.values if not value.is_read and value.name not in g.feeds[0]]
    # An end that is no output is dead code.
    outputs = [*g.taps, *(end for end in ends if end is ends[-1] or not g.disturbs())]
    infos = [_output(g, value) for value in dict.fromkeys(outputs)]
    model = g.empty_model()
    model.graph.node.extend(g.main.nodes)
    model.graph.initializer.extend(g.main.initializers)
    model.graph.input.extend(g.inputs)
    model.graph.output.extend(infos)
    return vary(g, model)


def _output(g: Builder, value: Value) -> onnx.ValueInfoProto:
    if value.containers:
        return value.info(None)
    if is_exotic(value.dtype):
        wide = Value(g, f"{value.name}_wide", np.dtype("float32"), value.samples)
        cast = onnx.helper.make_node("Cast", [value.name], [wide.name], to=onnx_type(wide.dtype))
        g.main.nodes.append(cast)
        value = wide
    return value.info(value.shape if g.chance(0.3) else [None] * value.rank)


def _options(g: Builder) -> dict[str, Any]:
    options = g.options
    arrays = [a for value in g.by_name.values() if not value.containers for a in value.samples]
    unfit = {rule for rule, holds in g.assumptions.items() if not all(map(holds, arrays))}
    if enabled := sorted(set(g.enabled) - unfit):
        options["enable"] = enabled
    if "passes" in options and any(_ends_backward_at_the_top(g, node) for node in g.main.nodes):
        options["passes"] = f"backward-slice-end,{options['passes']}"
    if g.chance(0.15):
        options.setdefault("opset", g.pick(*TARGETS))
    elif g.chance(0.12) and g.main.nodes and not options.keys() & {"opset", "passes"}:
        node = g.pick(*g.main.nodes)
        avoided = g.pick("Identity" if node.domain else node.op_type, "Gemm", "Split")
        options |= g.pick(
            {"max_ir_version": g.integer(4, 11)},
            {"avoid_ops": [avoided]},
            {"keep": [node.output[0]]},
        )
    return options


def _ends_backward_at_the_top(g: Builder, node: onnx.NodeProto) -> bool:
    """The checker takes such a Slice to be empty, until a rule of the default pipeline mends it."""
    if node.op_type != "Slice" or len(node.input) < 5 or not node.input[4]:
        return False
    ends, steps = (g.by_name[node.input[slot]].samples[0] for slot in (2, 4))
    return bool(((steps < 0) & (ends == np.iinfo(ends.dtype).max)).any())
