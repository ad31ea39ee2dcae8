"""The choice of a reader for a source, by its suffix. Any that is unknown means ONNX."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from graphmill.formats import onnx
from graphmill.formats.import_options import DEFAULT_IMPORT, ImportOptions
from graphmill.formats.onnx.reading import declared_ports_of
from graphmill.ir import Declared, Graph, Port
from graphmill.ir.inference import infer_shapes

Ports: TypeAlias = tuple[dict[str, Declared], dict[str, Declared]]


@dataclass(frozen=True)
class _Format:
    read: Callable[[Path, ImportOptions], Graph]
    ports: Callable[[Path], Ports]
    data_files: Callable[[Path], list[str]] = lambda _: []


def read_source(
    path: Path, options: ImportOptions = DEFAULT_IMPORT, *, infer: bool = True
) -> Graph:
    """Large weights stay where they are, so the files must outlive the graph."""
    model = _format_of(path).read(path, options)
    if infer:  # Also where the file holds types, since another release proved those.
        infer_shapes(model)
    return model


def source_ports(path: Path) -> Ports:
    """The inputs that a caller has to feed, and the outputs."""
    return _format_of(path).ports(path)


def source_data_files(path: Path) -> list[str]:
    """The other files that belong to a source, relative to its folder. None is opened."""
    return _format_of(path).data_files(path)


def is_onnx(path: Path) -> bool:
    """Whether a runtime can load the file as it is."""
    return _format_of(path) is _ONNX


def is_circle(path: Path) -> bool:
    """Whether it is a Circle or TFLite file, of which the graph is only a translation."""
    return _format_of(path) is _CIRCLE


def read_circle(
    path: Path, options: ImportOptions = DEFAULT_IMPORT, warnings: list[str] | None = None
) -> Graph:
    """What the user should know is appended to `warnings`."""
    from graphmill.formats.circle.builders.bcq import assuming_bcq_layout
    from graphmill.formats.circle.importer import import_file
    from graphmill.formats.circle.registry import default_registry

    registry = assuming_bcq_layout(default_registry()) if options.assume_bcq else None
    return import_file(
        path, registry=registry, signature=options.signature, nchw=options.nchw, warnings=warnings
    )


def _read_archive(path: Path, *, check_weights: bool = True) -> Graph:
    from graphmill.formats.stream import read_archive

    return read_archive(path, check_weights=check_weights).model


def declared_ports(model: Graph) -> Ports:
    def declared(ports: list[Port]) -> dict[str, Declared]:
        return {port.value.name: port.declared or Declared(port.value.dtype) for port in ports}

    fed = [port for port in model.input_ports if port.value.default is None]
    return declared(fed), declared(list(model.output_ports))


_ONNX = _Format(
    lambda path, _: onnx.read_model(path, infer=False), declared_ports_of, onnx.data_files_of
)
_ARCHIVE = _Format(
    lambda path, _: _read_archive(path),
    lambda path: declared_ports(_read_archive(path, check_weights=False)),
)
_CIRCLE = _Format(read_circle, lambda path: declared_ports(read_circle(path)))
_FORMATS = {".gmill": _ARCHIVE, ".tflite": _CIRCLE, ".circle": _CIRCLE}


def _format_of(path: Path) -> _Format:
    return _FORMATS.get(path.suffix.lower(), _ONNX)
