import numpy as np
import pytest
from older_runtimes import built, written_ops
from onnx.helper import tensor_dtype_to_np_dtype

from graphmill.ir import DType, ModelError
from graphmill.passes.legacy import placeholders

PASS = "change-placeholder-types"
TOKENS = """g (int64[3] ids, int64[3] more, float[3] x) => (float[3] y) <float[9] table> {
    a = Gather(table, ids)  b = Gather(table, more)  y = Sum(a, b, x) }"""
COUNTER = r"""<ir_version: 9, opset_import: ["": 20], metadata_props: ["graphmill.state":
    "{\"version\": 1, \"pairs\": [
        {\"input\": \"total\", \"output\": \"next\", \"init\": \"zeros\", \"shape\": [3]}]}"]>
    g (int64[3] step, int64[3] total) => (int64[3] next) { next = Add(total, step) }"""


def input_types(text, options="", **more):
    model, _ = built(text, passes=PASS + options, **more)
    kinds = (info.type.tensor_type.elem_type for info in model.graph.input)
    return [tensor_dtype_to_np_dtype(kind).name for kind in kinds]


def test_token_ids_become_int32_unless_told_otherwise():
    assert input_types(TOKENS) == ["int32", "int32", "float32"]
    assert input_types(TOKENS, ":keep=[more]") == ["int32", "int64", "float32"]
    assert input_types(TOKENS, ":types={ids: int16, x: float64}") == ["int16", "int32", "float64"]


def test_bytes_and_their_cast_become_a_float_input():
    text = "g (uint8[4] x) => (float[4] y) { f = Cast<to = 1>(x)  y = Sqrt(f) }"
    assert written_ops(built(text, passes="moc-legacy-transformations")[0]) == {"Sqrt"}


@pytest.mark.parametrize("options", [":keep=[idz]", ":types={idz: int32}"])
def test_an_unknown_name_is_refused(options):
    with pytest.raises(ModelError, match='no input "idz"; did you mean "ids"'):
        input_types(TOKENS, options)


def test_a_state_keeps_its_type():
    assert input_types(COUNTER) == ["int32", "int64"]
    with pytest.raises(ModelError, match=r'"total" .* a state'):
        input_types(COUNTER, ":types={total: int32}")


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bool"])
def test_a_lossy_type_is_verified_on_values_that_it_holds(dtype):
    text = "g (float[5] x) => (float[5] y) { y = Atan(x) }"
    sample = {"x": np.array([-3.7, 0.4, 17.6, 1e30, np.nan], "f")}
    _, result = built(text, passes=f"{PASS}:types={{x: {dtype}}}", samples=sample)
    assert f'"x" is now {dtype}, which cannot hold every float32' in str(result.warnings)


def test_a_loss_that_nobody_asked_for_fails():
    text = "g (int64[1] x) => (int64[1] y) { y = Neg(x) }"
    with pytest.raises(ModelError, match='"y"'):
        input_types(text, samples={"x": np.array([2**40])})


def test_a_wrong_type_is_caught(monkeypatch):
    monkeypatch.setattr(placeholders, "_usual_type", lambda value: DType.INT16)
    with pytest.raises(ModelError, match=r"ids.*int16"):
        input_types(TOKENS)
