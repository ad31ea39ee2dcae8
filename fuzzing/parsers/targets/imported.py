"""What a build does with a model of any format, up to its first pass and after its last."""

from pathlib import Path

import onnx

from graphmill.formats.onnx import read_model, write_model
from graphmill.ir import Graph, ModelError
from graphmill.ir.census import all_tensors
from graphmill.ir.tables import graph_digest
from graphmill.ir.validation import find_faults


def use(model: Graph, folder: Path) -> None:
    """Validate, hash and write it, so that faults in what is read lazily show too."""
    if faults := find_faults(model, shapes=False):
        raise ModelError(faults[0])
    graph_digest(model)
    for tensor in all_tensors(model):
        assert tensor.array().shape == tensor.shape
    *data, path = write_model(model, folder / "out" / "model.onnx")
    try:
        onnx.ModelProto.FromString(path.read_bytes())
        read_model(path, infer=False)
    except ModelError as error:
        raise AssertionError(f"its output is refused: {error}") from error
    finally:
        for file in data:
            file.unlink()
