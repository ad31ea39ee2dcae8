import flatbuffers
import numpy as np
import pytest
from circle_files import Op, Subgraph, T, model_file, operator_file
from circle_reading import (
    csr_level,
    dense_level,
    filled,
    read_error,
    sparse,
)
from circle_schema.v0_10 import circle

from graphmill.formats.circle.reading import read_file
from graphmill.ir import ModelError


def branching(target):
    condition, y = T((), "bool"), T(())
    options = {"then_subgraph_index": target, "else_subgraph_index": target}
    return Subgraph([Op("IF", [condition], [y], options)], [condition], [y])


def leaf():
    y = np.float32(1)
    return Subgraph([], [], [y])


def varied_file(is_circle):
    levels = [dense_level(2), csr_level([0, 1, 2], [0, 1], "Uint8Vector"), dense_level(2)]
    weights = sparse((2, 4), [1, 2, 3, 4], levels, blocks=[1])
    stored = T((2, 2), "int8", data=[1, 2, 3, 4], scale=[1, 2])
    x, a, b, c, y = T((1, 4), signature=(None, 4)), T((2, 4)), T((2, 2)), T((4,)), T((4,))
    operators = [
        Op("DENSIFY", [weights], [a]),
        Op("DEQUANTIZE", [stored], [b]),
        Op("RESHAPE", [x], [c], {"new_shape": [4]}),
        Op("VAR_HANDLE", [], [T((), "resource")], {"shared_name": "state"}),
        Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}),
        Op("Mine", [a, b, None, c, np.ones(260, np.float32)], [y], custom_options=b"abc"),
    ]
    return model_file(
        Subgraph(operators, [x], [y]),
        leaf(),
        circle=is_circle,
        signatures={"serve": (0, {"x": x}, {"y": y})},
        metadata={"note": b"text"},
    )


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "is empty"),
        (b"TFL3", "is not a TFLite or Circle model"),
        (b"version https://git-lfs", "git lfs pull"),
    ],
)
def test_another_kind_of_file(tmp_path, content, fault):
    assert fault in read_error(tmp_path, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read gone\.tflite: No such file"):
        read_file(tmp_path / "gone.tflite")


def test_truncated_files(tmp_path):
    content = varied_file(False)
    for size in range(8, len(content) - 4, 29):
        assert "is truncated or corrupt" in read_error(tmp_path, content[:size])


@pytest.mark.parametrize(
    ("part", "fields", "fault"),
    [
        ("operator", {"opcodeIndex": 2}, "subgraph 0: operator 0: there is no operator code 2"),
        ("operator", {"inputs": [-2]}, "operator 0: there is no tensor -2 among 4"),
        ("operator", {"outputs": [4]}, "operator 0: there is no tensor 4"),
        ("operator", {"outputs": [0]}, "tensor 0 ('t0') is written a second time"),
        ("operator", {"inputs": [3]}, "operator 0 (ADD): tensor 3 ('t3') has no data"),
        ("constant", {"buffer": 9}, "tensor 1: there is no buffer 9"),
        ("constant", {"buffer": 0}, "tensor 1 ('t1') has no data"),
        ("constant", {"shape": [3]}, "float[3] takes 12 bytes, but its buffer has 8"),
        ("constant", {"shape": [-1, -2]}, "a constant cannot have shape [-1, -2]"),
        ("constant", {"shape": [2**30] * 3}, "impossibly large"),
        ("constant", {"shapeSignature": [1, 2]}, "rank 1, but its signature 2"),
        ("subgraph", {"inputs": [0, 0]}, "twice among its inputs"),
        ("subgraph", {"outputs": [-1]}, "there is no tensor -1"),
        ("subgraph", {"operators": []}, "outputs: tensor 3 ('t3') has no data"),
        ("signature", {"subgraphIndex": 1}, "signatures: there is no subgraph 1"),
        ("model", {"subgraphs": []}, "it has no subgraph"),
    ],
)
def test_faults_name_their_place(tmp_path, part, fields, fault):
    def edit(model):
        main = model.subgraphs[0]
        parts = {
            "model": model,
            "signature": model.signatureDefs[0],
            "subgraph": main,
            "operator": main.operators[0],
            "constant": main.tensors[1],
        }
        filled(parts[part], **fields)

    x, total, y = T((2,)), T((2,)), T((2,))
    operators = [Op("ADD", [x, np.float32([1, 2])], [total]), Op("ABS", [total], [y])]
    signatures = {"serve": (0, {"x": x}, {})}
    content = model_file(Subgraph(operators, [x], [y]), signatures=signatures, edit=edit)
    assert fault in read_error(tmp_path, content)


@pytest.mark.parametrize(
    ("targets", "fault"),
    [
        ([2], "operator 0 (IF): there is no subgraph 2"),
        ([1, 0], "calls itself"),
        (range(1, 18), "expand to"),
    ],
)
def test_calls_that_never_end(tmp_path, targets, fault):
    assert fault in read_error(tmp_path, model_file(*map(branching, targets), leaf()))


def test_shared_tables_cannot_multiply_the_work(tmp_path):
    builder = flatbuffers.Builder(0)

    def repeated(item):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    subgraph = circle.SubGraph
    tensors = repeated(filled(circle.Tensor.TensorT(), name="n" * 1000).Pack(builder))
    subgraph.Start(builder)
    subgraph.AddTensors(builder, tensors)
    subgraphs = repeated(subgraph.End(builder))
    circle.Model.Start(builder)
    circle.Model.AddSubgraphs(builder, subgraphs)
    builder.Finish(circle.Model.End(builder), file_identifier=b"TFL3")
    assert "far more data than the file holds" in read_error(tmp_path, bytes(builder.Output()))


def test_a_name_cannot_break_the_error_line(tmp_path):
    def edit(model):
        model.subgraphs[0].inputs = []

    content = operator_file("ABS", T((1,), name="a\nb"), T((1,)), edit=edit)
    assert r"('a\nb')" in read_error(tmp_path, content)
