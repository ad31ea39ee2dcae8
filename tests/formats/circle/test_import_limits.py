"""Files at the importer's limits, and files that contradict themselves."""

import random

import numpy as np
import pytest
from circle_files import Op, Subgraph, T, file_refusal, model_file, operator_file, run_imported
from circle_reading import blockwise_file, csr_level, dense_level, mutated, sparse

from graphmill.formats.circle.importer import import_file
from graphmill.formats.circle.repacking import repack
from graphmill.formats.onnx import to_proto
from graphmill.ir import Const, ModelError
from graphmill.ir.tensor import Span

DEEPEST = 30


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


@pytest.mark.parametrize("kind", ["IF", "WHILE"])
def test_the_deepest_nesting_runs_in_onnxruntime(kind):
    [[_, y]] = run_imported(nested(kind, DEEPEST), [[np.array(True), np.float32([1, 2])]])
    assert y.tolist() == [-1, -2]
    message = file_refusal(nested(kind, DEEPEST + 1))
    assert message.endswith(f"cannot be imported: subgraph 0 nests calls more than {DEEPEST} deep")


def test_variables_share_one_limit():
    states = [T((1 << 27,), "int8", scale=1, zero_point=1, variable=True) for _ in range(3)]
    assert "elements in its variable tensors" in file_refusal(model_file(Subgraph([], [], states)))


def test_a_branch_cannot_return_a_refused_constant():
    go, y = T((), "bool"), T((1,))
    packed = T((1,), data=[1], fields={"compression_type": 1})
    options = {"then_subgraph_index": 1, "else_subgraph_index": 1}
    main = Subgraph([Op("IF", [go], [y], options)], [go], [y])
    content = model_file(main, Subgraph([], [], [packed]), circle=True)
    assert "subgraph 1: tensor 0 ('t0') is compressed" in file_refusal(content)


def test_a_recorded_rank_that_misleads_a_builder_is_named():
    x, image, y = T(()), T((1, 2, 2, 1), name="image"), T((1, 2, 2, 1))
    weights, options = np.ones((1, 1, 1, 1), np.float32), {"stride_w": 1, "stride_h": 1}
    operators = [Op("ABS", [x], [image]), Op("CONV_2D", [image, weights], [y], options)]
    message = file_refusal(model_file(Subgraph(operators, [x], [y])))
    assert "(CONV_2D): tensor 1 ('image') has rank 0, but the file records 4" in message


def test_the_weights_of_an_import_stay_in_the_file(tmp_path):
    inputs = [T((1, 64)), np.ones((64, 64), np.float32), None]
    (path := tmp_path / "m.tflite").write_bytes(
        operator_file("FULLY_CONNECTED", inputs, T((1, 64)), {})
    )
    constants = [v.tensor for v in import_file(path).initializers if isinstance(v, Const)]
    [weights] = [tensor for tensor in constants if tensor.size > 64]
    assert isinstance(weights.payload.place, Span)


def stateful_network(is_circle):
    x, q = T((1, 2, 2, 1), signature=(None, 2, 2, 1)), T((1, 2, 2, 1), "int8", scale=0.1)
    kernel, features = T((1, 1, 1, 1), "int8", data=[3], scale=1), T(q.shape, "int8", scale=0.2)
    levels = [dense_level(2), csr_level([0, 1, 2], [0, 1], "Uint8Vector"), dense_level(2)]
    weights = sparse((2, 4), [1, 2, 3, 4], levels, blocks=[1])
    real, flat, y, old, new = T(q.shape), T((1, 4)), T((1, 2)), T((1, 2)), T((1, 2))
    handle = T((), "resource")
    variable = Op("VAR_HANDLE", [], [handle], {"shared_name": "total"})
    operators = [
        Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}),
        variable,
        Op("QUANTIZE", [x], [q]),
        Op("CONV_2D", [q, kernel, None], [features], {"stride_w": 1, "stride_h": 1}),
        Op("DEQUANTIZE", [features], [real]),
        Op("RESHAPE", [real, np.int32([1, 4])], [flat]),
        Op("FULLY_CONNECTED", [flat, weights, None], [y], {}),
        Op("READ_VARIABLE", [handle], [old]),
        Op("ADD", [old, y], [new], {}),
        Op("ASSIGN_VARIABLE", [handle, new], []),
    ]
    start = Subgraph([variable, Op("ASSIGN_VARIABLE", [handle, np.float32([[1, 2]])], [])], [], [])
    signatures = {"serve": (0, {"x": x}, {"total": new})}
    return model_file(
        Subgraph(operators, [x], [new]), start, circle=is_circle, signatures=signatures
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rounds", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_mutated_files_are_imported_or_refused(tmp_path, rounds):
    blocks = blockwise_file([[1, 2, 3]], np.float16([1, 2]), np.int8([0, 1]), is_circle=True)
    originals = [*map(stateful_network, (False, True)), nested("IF", 1), nested("WHILE", 1), blocks]
    rng, refused = random.Random(0), 0
    for number, content in enumerate(originals * rounds):
        (path := tmp_path / str(number)).write_bytes(mutated(content, rng))
        try:
            to_proto(import_file(path))
            repack(path)
        except ModelError:
            refused += 1
    assert 0 < refused < 0.95 * len(originals) * rounds
