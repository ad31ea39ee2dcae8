"""Passes that write the model as it is at their place in the pipeline."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphmill.formats.onnx import ExternalData, write_model
from graphmill.ir import Graph
from graphmill.ir.census import all_tensors
from graphmill.ir.dot import NodeModifier, to_dot
from graphmill.ir.files import staged
from graphmill.ir.names import names_mislead
from graphmill.ir.tensor import Span
from graphmill.passes import ModelPass, PassContext, PassProperty, PassRefused, register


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
class StreamSerialize(ModelPass):
    """Write the model, its weights and its marks as one `.gmill` archive, which is a source too."""

    properties = PassProperty.WRITES_FILES

    path: str | Path = ""
    """The file. `{model}` stands for the model's name."""
    custom_data: str | bytes = ""
    """Stored unchanged at the archive's start; text as UTF-8."""
    write: Callable[[bytes], object] | None = None
    """From Python, instead of `path`: a function that takes each piece in turn, as for a pipe."""

    def run_on_model(self, model: Graph) -> bool:
        from graphmill.formats.stream import archive_chunks

        if bool(self.path) == bool(self.write):
            raise PassRefused(None, 'it needs either "path" or, from Python, "write"')
        data = self.custom_data
        chunks = archive_chunks(model, data.encode() if isinstance(data, str) else data)
        if self.write:
            with _writing("the archive"):
                for chunk in chunks:
                    self.write(bytes(chunk))
            return False
        with _writing(self.path):
            path = self.context.output_path(self.path)
            _require_replaceable(path, model)
            with staged(path.parent, chunks) as temporary:
                temporary.replace(path)
        self.context.recorder.files.append(path)
        return False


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
        write_file(self.context, self.path, drawing)
        return False


def write_file(context: PassContext, template: str | Path, content: bytes) -> None:
    """Write a pass's file atomically, and list it for the cache."""
    with _writing(template):
        path = context.output_path(template)
        with staged(path.parent, [content]) as temporary:
            temporary.replace(path)
    context.recorder.files.append(path)


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PassRefused(None, f"cannot write {path}: {error.strerror}") from error


def _require_replaceable(path: Path, model: Graph) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise PassRefused(None, f"cannot write {path}: it is not a regular file")
    places = (tensor.payload.place for tensor in all_tensors(model))
    if any(map(path.samefile, {place.path for place in places if isinstance(place, Span)})):
        raise PassRefused(None, f"cannot write {path}: the model's weights are read from it")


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
