"""Files at the importer's limits, and files that contradict themselves."""

import numpy as np
import pytest
from circle_files import Op, Subgraph, T, file_refusal, model_file, operator_file, run_imported
from circle_reading import nested

from graphmill.formats.circle.importer import import_file
from graphmill.ir import Const
from graphmill.ir.tensor import Span

DEEPEST = 30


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
