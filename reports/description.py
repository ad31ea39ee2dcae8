"""What `graphmill inspect` says of a model."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel
from rich.text import Text

from graphmill.formats.reading import source_data_files
from graphmill.ir import Graph, Port
from graphmill.ir.census import all_tensors, count_operators
from graphmill.passes.interface.shapes import SetInputShapes
from graphmill.planning.results import Activations
from graphmill.reports import figures
from graphmill.reports.activations import measure_activations
from graphmill.reports.cost import Cost, count_parameters, measure_cost
from graphmill.reports.terminal import Terminal, cell

_LONGEST_METADATA = 200


class PortFacts(BaseModel):
    name: str
    type: str
    """As the file declares it, with the shape."""
    dtype: str | None
    shape: list[int | str | None] | None
    has_default: bool


class Weights(BaseModel):
    tensors: int = 0
    elements: int = 0
    bytes: int = 0


class Description(BaseModel):
    name: str
    ir_version: int
    opsets: dict[str, int]
    producer: str
    bytes: int
    """With external data."""
    nodes: int
    parameters: int
    macs: Cost
    activations: Activations
    subgraphs: int
    functions: list[str]
    inputs: list[PortFacts]
    outputs: list[PortFacts]
    operators: dict[str, int]
    weights: dict[str, Weights]
    """By element type."""
    external_data: dict[str, int]
    """The size of each file."""
    doc: str
    metadata: dict[str, str]


def describe(path: Path, model: Graph, sizes: SetInputShapes) -> Description:
    """Reads no weights, but edits the model to count its work at these sizes."""
    header = model.header
    operators = count_operators(model)
    data = {name: (path.parent / name).stat().st_size for name in source_data_files(path)}
    weights: dict[str, Weights] = {}
    for tensor in all_tensors(model):
        entry = weights.setdefault(str(tensor.dtype), Weights())
        entry.tensors += 1
        entry.elements += tensor.size
        entry.bytes += tensor.nbytes
    return Description(
        name=cell(path.name).plain,
        ir_version=header.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in header.opsets.items()},
        producer=f"{header.producer_name} {header.producer_version}".strip(),
        bytes=path.stat().st_size + sum(data.values()),
        nodes=operators.total(),
        parameters=count_parameters(model),
        subgraphs=sum(graph is not model for graph in model.graphs()),
        functions=[f"{function.domain}.{function.name}" for function in header.functions.values()],
        inputs=[_port_facts(port) for port in model.input_ports],
        outputs=[_port_facts(port) for port in model.output_ports],
        operators=dict(Counter(dict(sorted(operators.items()))).most_common()),
        weights=dict(sorted(weights.items(), key=lambda item: -item[1].bytes)),
        external_data=data,
        doc=header.doc,
        metadata=header.metadata,
        macs=measure_cost(model, sizes),  # After the facts of the file, since it edits the model.
        activations=measure_activations(model),  # With the types that this has inferred.
    )


def print_description(terminal: Terminal, model: Description) -> None:
    facts = {
        "Size": figures.size(model.bytes),
        "IR version": model.ir_version,
        "Opsets": ", ".join(f"{domain} {version}" for domain, version in model.opsets.items()),
        "Producer": model.producer,
        "Nodes": model.nodes,
        "Parameters": f"{model.parameters:,}",
        "MACs": str(model.macs),
        "Peak memory": figures.peak(model.activations),
        "Subgraphs": model.subgraphs,
        "Functions": len(model.functions),
        "Doc": abridged(model.doc),
    }
    terminal.lines([cell(model.name, "bold")])
    terminal.lines([cell(f"{label:12}{fact}") for label, fact in facts.items() if fact])

    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("Input", "Type"): [
            (port.name, f"{port.type}{', has a default' * port.has_default}")
            for port in model.inputs
        ],
        ("Output", "Type"): [(port.name, port.type) for port in model.outputs],
        ("Operator", "Count"): list(model.operators.items()),
        ("Weights", "Tensors", "Elements", "Size"): [
            (dtype, entry.tensors, f"{entry.elements:,}", figures.size(entry.bytes))
            for dtype, entry in model.weights.items()
        ],
        ("External data", "Size"): [
            (name, figures.size(size)) for name, size in model.external_data.items()
        ],
        ("Metadata", "Value"): [(key, abridged(text)) for key, text in model.metadata.items()],
    }
    for header, rows in tables.items():
        if rows:
            terminal.lines([Text()])
            numbers = () if header[1] in ("Type", "Value") else range(1, len(header))
            terminal.table(header, [[cell(item) for item in row] for row in rows], right=numbers)


def _port_facts(port: Port) -> PortFacts:
    declared = port.declared
    return PortFacts(
        name=port.value.name,
        type=str(declared or "?"),
        dtype=str(declared.dtype) if declared else None,
        shape=list(declared.dims) if declared and declared.dims is not None else None,
        has_default=port.value.default is not None,
    )


def abridged(text: str) -> str:
    """Some models carry a whole vocabulary here."""
    if len(text) <= _LONGEST_METADATA:
        return text
    return f"{text[:_LONGEST_METADATA]}... ({len(text):,} characters; --json has them all)"
