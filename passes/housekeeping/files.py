"""Passes that write the model as it is at their place in the pipeline."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphmill.formats.onnx import ExternalData, write_model
from graphmill.ir import Graph
from graphmill.ir.dot import NodeModifier, to_dot
from graphmill.ir.files import staged
from graphmill.ir.names import names_mislead
from graphmill.passes import ModelPass, PassProperty, PassRefused, register


@register
@dataclass(kw_only=True)
class Serialize(ModelPass):
    """Write the model as an ONNX file, atomically and without holding its weights."""

    properties = PassProperty.WRITES_FILES

    path: str | Path
    """The file. `{model}` stands for the model's name."""
    external_data: ExternalData = "auto"
    """`auto` writes data files if the source has them, or the model is near 2 GiB."""

    def run_on_model(self, model: Graph) -> bool:
        roots = [model, *(function.body for function in model.header.functions.values())]
        renames = any(map(names_mislead, roots))  # Export then makes the names unique.
        with _writing(self.path):
            path = self.context.output_path(self.path)
        self.context.recorder.files += write_model(model, path, external_data=self.external_data)
        return renames


@register
@dataclass(kw_only=True)
class VisualizeTree(ModelPass):
    """Draw the model's operators, types, shapes and marks, with bodies as clusters."""

    properties = PassProperty.WRITES_FILES

    path: str | Path = "{model}.dot"
    """The file: SVG if it ends in `.svg`, which needs Graphviz, and DOT otherwise."""
    node_modifier: NodeModifier | None = None
    """From Python: a function that gives more DOT attributes for a node."""

    def run_on_model(self, model: Graph) -> bool:
        drawing = to_dot(model, self.node_modifier).encode()
        if Path(self.path).suffix.lower() == ".svg":
            drawing = _render(drawing)
        with _writing(self.path):
            path = self.context.output_path(self.path)
            with staged(path.parent, [drawing]) as temporary:
                temporary.replace(path)
        self.context.recorder.files.append(path)
        return False


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PassRefused(None, f"cannot write {path}: {error.strerror}") from error


def _render(drawing: bytes) -> bytes:
    try:
        done = subprocess.run(["dot", "-Tsvg"], input=drawing, capture_output=True, check=False)
    except OSError:
        reason = 'SVG needs the program "dot"; install Graphviz, or write a .dot file'
        raise PassRefused(None, reason) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise PassRefused(None, f"Graphviz failed ({cause}); write a .dot file instead")
    return done.stdout
