"""Reading a TFLite or Circle file's bytes, and writing the parts that few files have."""

import importlib
import itertools

import flatbuffers
import numpy as np
import pytest
from circle_files import Op, Subgraph, T, model_file
from circle_schema.v0_10 import circle

from graphmill.formats.circle.reading import read_file
from graphmill.ir import ModelError

_numbers = itertools.count()


def read(folder, content):
    path = folder / f"model{next(_numbers)}.bin"
    path.write_bytes(content)
    return read_file(path)


def first_operator(folder, content):
    return read(folder, content).subgraphs[0].operators[0]


def read_error(folder, content):
    with pytest.raises(ModelError) as caught:
        read(folder, content)
    return str(caught.value)


def filled(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def table(kind, **fields):
    return filled(getattr(getattr(circle, kind), f"{kind}T")(), **fields)


def repacked(content, edit, version=None):
    """After `edit(model, schema)` in LiteRT's schema, or in an older version of Circle's."""
    if version:
        schema = importlib.import_module(f"circle_schema.{version}.circle")
        model = schema.Model.ModelT.InitFromPackedBuf(content)
    else:
        schema = importlib.import_module("ai_edge_litert.schema_py_generated")
        model = schema.ModelT.InitFromPackedBuf(content)
    edit(model, schema)
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), file_identifier=content[4:8])
    return bytes(builder.Output())


def dense_level(size):
    return table("DimensionMetadata", denseSize=size)


def csr_level(segments, indices, kind="Int32Vector"):
    union = getattr(circle.SparseIndexVector.SparseIndexVector, kind)
    return table(
        "DimensionMetadata",
        format=1,
        arraySegmentsType=union,
        arraySegments=table(kind, values=segments),
        arrayIndicesType=union,
        arrayIndices=table(kind, values=indices),
    )


def sparse(shape, values, levels, *, order=None, blocks=None, dtype="float32"):
    order = order or list(range(len(levels)))
    sparsity = table(
        "SparsityParameters", traversalOrder=order, blockMap=blocks, dimMetadata=levels
    )
    return T(shape, dtype, data=values, fields={"sparsity": sparsity})


def blockwise_file(stored, scales, zero_points=None, *, size=2, is_circle=False):
    """A Dequantize of int4 values. Tensors 0 and 1 are theirs, and 2 and 3 the parameters."""
    details = table(
        "BlockwiseQuantization",
        scales=2,
        zeroPoints=-1 if zero_points is None else 3,
        blockSize=size,
    )
    quantization = table(
        "QuantizationParameters", detailsType=3 if is_circle else 2, details=details
    )
    shape = np.shape(stored)
    weights, real = T(shape, "int4", data=stored, fields={"quantization": quantization}), T(shape)
    parameters = [scales] if zero_points is None else [scales, zero_points]
    subgraph = Subgraph([Op("DEQUANTIZE", [weights], [real])], [], [real, *parameters])
    return model_file(subgraph, circle=is_circle)


def nested(kind, depth):
    """From (go, x) to (false, -x), through that many Ifs or Whiles of one trip."""

    def level(index):
        go, x, stop, y = T((), "bool"), T((2,)), T((), "bool"), T((2,))
        if index == depth:
            operators = [Op("LOGICAL_NOT", [go], [stop]), Op("NEG", [x], [y])]
        elif kind == "IF":
            options = {"then_subgraph_index": index + 1, "else_subgraph_index": depth}
            operators = [Op("IF", [go, go, x], [stop, y], options)]
        else:
            options = {"body_subgraph_index": index + 1, "cond_subgraph_index": depth + 1}
            operators = [Op("WHILE", [go, x], [stop, y], options)]
        return Subgraph(operators, [go, x], [stop, y])

    go = T((), "bool")
    return model_file(*map(level, range(depth + 1)), Subgraph([], [go, T((2,))], [go]))
