"""From a Circle or TFLite file to a model."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from graphmill.formats.circle.checks import find_faults, reachable, summary, tensor_faults
from graphmill.formats.circle.emitter import Emitter, Shared
from graphmill.formats.circle.quantization import opset_for
from graphmill.formats.circle.reading import File, Operand, Signature, Subgraph, read_file
from graphmill.formats.circle.registry import Registry, default_registry
from graphmill.formats.circle.states import States
from graphmill.ir import Const, Declared, Graph, Header, ModelError, Port, Value, editing
from graphmill.ir.inference import infer_shapes
from graphmill.ir.inference.interface import type_inputs
from graphmill.ir.interface import required_declaration
from graphmill.ir.limits import check_limits
from graphmill.ir.state import StatePair, state_faults, write_pairs

METADATA_KEY = "graphmill.tflite"
METADATA_VERSION = 1

_IR_VERSIONS = {18: 8, 21: 10}


def import_file(
    path: Path | str,
    *,
    registry: Registry | None = None,
    signature: str | None = None,
    nchw: bool = False,
    warnings: list[str] | None = None,
) -> Graph:
    """The first subgraph, or that of the signature with this key, with its types inferred.

    With `nchw`, the inputs that are images have their channels first.
    What the user should know is appended to `warnings`. Weights stay in the file, which must
    outlive the graph. Raises ModelError, with all the operators that cannot be imported.
    """
    path = Path(path)
    file = read_file(path)
    registry = registry or default_registry()
    chosen = choose_signature(file, signature, path.name)
    main = file.subgraphs[chosen.subgraph if chosen else 0]
    subgraphs = reachable(file, main)
    if faults := find_faults(subgraphs, registry):
        raise ModelError(f"{path.name}: {summary(faults)}")
    if reasons := list(tensor_faults(subgraphs)):
        raise ModelError(f"{path.name}: {'; '.join(reasons)}")

    model = Graph(_header(file, subgraphs), main.name or "main")
    shared = Shared(registry, States(model))
    if others := [each.key for each in file.signatures if each.subgraph != main.index]:
        shared.warnings.append(
            f"only subgraph {main.index} is imported; the file also has the signatures "
            + ", ".join(f'"{key}"' for key in others)
        )
    _build(Emitter(model, shared, "output"), main, chosen, nchw)
    if not model.outputs:
        raise ModelError(f"{path.name}: subgraph {main.index} has no outputs")
    _remove_unused(model)
    _describe(model, file, main, chosen)
    model.header.source_bytes = sum(
        value.tensor.nbytes for value in model.initializers if isinstance(value, Const)
    )
    check_limits(model)
    infer_shapes(model)
    _declare_outputs(model, main)
    if misfits := state_faults(model):
        raise ModelError(f"{path.name}: a variable changes its shape: {misfits[0]}")
    if warnings is not None:
        warnings += dict.fromkeys(shared.warnings)
    return model


def choose_signature(file: File, key: str | None, name: str) -> Signature | None:
    """Without a key, that of the first subgraph if it has one."""
    if key is None:
        return next((each for each in file.signatures if each.subgraph == 0), None)
    for each in file.signatures:
        if each.key == key:
            return each
    known = ", ".join(f'"{each.key}"' for each in file.signatures) or "none"
    raise ModelError(f'{name} has no signature "{key}"; it has {known}')


def is_image(operand: Operand) -> bool:
    return operand.rank == 4 and operand.shape[3] in (1, 2, 3, 4)


def _header(file: File, subgraphs: list[Subgraph]) -> Header:
    opset = max((opset_for(operand) for each in subgraphs for operand in each.tensors), default=18)
    return Header(
        opsets={"": opset},
        ir_version=_IR_VERSIONS[opset],
        producer_name="graphmill",
        producer_version=version("graphmill"),
        doc=file.description,
    )


def _build(g: Emitter, main: Subgraph, signature: Signature | None, nchw: bool) -> None:
    model = g.graph
    # The interface takes its names first, so that no inner value has them.
    input_names = _names(model, main.inputs, signature.inputs if signature else {}, "input")
    output_names = _names(model, main.outputs, signature.outputs if signature else {}, "output")
    images = [operand for operand in main.inputs if nchw and is_image(operand)]

    def shape(operand: Operand) -> Sequence[int | None]:
        return (
            [operand.shape[axis] for axis in (0, 3, 1, 2)] if operand in images else operand.shape
        )

    model.set_inputs(
        Port(Value(model, name), Declared(operand.dtype, _dims(name, shape(operand))))
        for name, operand in zip(input_names, main.inputs, strict=True)
    )
    type_inputs(model)
    fed = [
        g.to_nhwc(value) if operand in images else value
        for operand, value in zip(main.inputs, model.inputs, strict=True)
    ]
    g.flush()
    results = g.inline(main, fed)

    states = list(g.states.by_key.values())
    output_names += [model.fresh_name(f"{state.start.name}_next") for state in states]
    outputs: dict[Value, None] = {}
    for name, value in zip(output_names, results + [s.current for s in states], strict=True):
        if value.producer is None or value in outputs:
            value = g.op.Identity(value)
            g.flush()
        value.name = name
        outputs[value] = None
    model.set_inputs([*model.input_ports, *(Port(state.start, state.declared) for state in states)])
    model.set_outputs(Port(value) for value in outputs)
    pairs = [
        StatePair(s.start.name, name, "default" if s.start.default else "zeros", s.shape)
        for s, name in zip(states, output_names[len(results) :], strict=True)
    ]
    write_pairs(model, pairs)


def _names(
    model: Graph, operands: Sequence[Operand], aliases: dict[str, int], fallback: str
) -> list[str]:
    unused: dict[int, list[str]] = {}
    for alias, index in reversed(aliases.items()):
        unused.setdefault(index, []).append(alias)
    return [
        model.fresh_name((unused.get(each.index) or [each.name]).pop() or fallback)
        for each in operands
    ]


def _dims(name: str, shape: Sequence[int | None]) -> tuple[int | str, ...]:
    return tuple(f"{name}_{axis}" if size is None else size for axis, size in enumerate(shape))


def _declare_outputs(model: Graph, main: Subgraph) -> None:
    """The file's shapes are only hints, so they serve only where inference finds no rank."""
    hints: list[Declared | None] = [
        Declared(operand.dtype, (None,) * operand.rank) for operand in main.outputs
    ]
    hints += [port.declared for port in model.input_ports[len(main.inputs) :]]
    model.set_outputs(
        [
            Port(port.value, hint if port.value.shape is None else required_declaration(port))
            for port, hint in zip(model.output_ports, hints, strict=True)
        ]
    )


def _remove_unused(model: Graph) -> None:
    editing.remove_dead(list(model.walk()))
    model.initializers = {value: None for value in model.initializers if value.is_used}


def _describe(model: Graph, file: File, main: Subgraph, signature: Signature | None) -> None:
    def quantized(operands: Sequence[Operand], values: list[Value]) -> dict[str, object]:
        return {
            value.name: {
                "scale": q.scale.ravel().tolist(),
                "zero_point": q.zero_point.ravel().tolist(),
                "axis": q.axis,
            }
            for operand, value in zip(operands, values, strict=False)
            if (q := operand.quantization) is not None
        }

    model.header.metadata[METADATA_KEY] = json.dumps(
        {
            "version": METADATA_VERSION,
            "format": "circle" if file.is_circle else "tflite",
            "signature": signature.key if signature else None,
            "description": file.description,
            "metadata": list(file.metadata),
            "inputs": quantized(main.inputs, model.inputs),
            "outputs": quantized(main.outputs, model.outputs),
        }
    )
