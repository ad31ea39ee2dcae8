import onnx
import pytest
from older_runtimes import BLOCK, CALLER, ENCODER, built, written_ops

from graphmill.cli.app import run
from graphmill.ir import ModelError
from graphmill.passes.legacy.versions import highest_opsets
from graphmill.planning.errors import UsageError
from graphmill.testing import parse_proto

ML = '<ir_version: 10, opset_import: ["": 13, "ai.onnx.ml": 5]> g (float[4] x) => (float[4] y)'


def versions(model):
    return model.ir_version, {entry.domain: entry.version for entry in model.opset_import}


def test_the_limits_are_those_of_onnx():
    assert [highest_opsets(version)[""] for version in range(4, 11)] == [9, 10, 11, 14, 18, 20, 22]
    assert highest_opsets(6)["ai.onnx.ml"] == 2
    assert highest_opsets(6)["ai.onnx.preview.training"] == 0
    assert highest_opsets(onnx.IR_VERSION + 1) == {}


def test_an_encoder_layer_runs_at_opset_11():
    model, _ = built(ENCODER, passes="convert-to-legacy")
    assert versions(model) == (6, {"": 11})
    onnx.checker.check_model(model, full_check=True)


def test_convert_to_legacy_names_all_that_it_refuses():
    text = """g (float[1,1,4,4] x, float[1,2,2,2] grid) => (float[1,1,2,2] y) {
        [warp] a = GridSample(x, grid)  [again] y = GridSample(a, grid) }"""
    with pytest.raises(ModelError, match='opset 11: GridSample "warp", "again"'):
        built(text, passes="convert-to-legacy")


def test_a_lowered_opset_is_noted():  # By limit-ir-version.
    model, result = built(BLOCK, max_ir_version=6)
    assert versions(model) == (6, {"": 11})
    assert "the opset is lowered from 20 to 11, the highest of IR version 6" in result.warnings
    model, result = built(BLOCK, max_ir_version=9)
    assert (versions(model), result.warnings) == ((9, {"": 20}), [])


def test_functions_are_lowered_too():
    model, _ = built(CALLER, passes="validate", max_ir_version=7)
    assert (model.ir_version, versions(model)[1][""], len(model.functions)) == (7, 14, 0)


def test_other_domains_are_lowered_where_their_nodes_allow():
    model, _ = built(ML + "{ y = ai.onnx.ml.Binarizer(x) }", max_ir_version=7)
    assert versions(model) == (7, {"": 13, "ai.onnx.ml": 2})
    node = "[codes] y = ai.onnx.ml.LabelEncoder<keys_floats = [1.0], values_floats = [2.0]>(x)"
    with pytest.raises(ModelError, match=r'LabelEncoder "codes" needs version 4 of "ai\.onnx\.ml"'):
        built(f"{ML} {{ {node} }}", max_ir_version=7)


def test_a_value_that_needs_more_is_named():
    text = """<ir_version: 9, opset_import: ["": 13]>
        g (float[4] x, float8e4m3fn[4] tiny) => (float[4] y) { y = Relu(x) }"""
    with pytest.raises(ModelError, match=r'the value "tiny" .* needs IR version 9'):
        built(text, max_ir_version=8)


def test_options_that_need_more_are_a_usage_error():
    with pytest.raises(UsageError, match="IR version 7 ends at opset 14, but 17 is needed"):
        built(BLOCK, max_ir_version=7, opset=17)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8-weights", "int8-dynamic"])
def test_both_flags_hold_for_the_file_after_a_precision(tmp_path, precision):
    text = ENCODER.replace("8,16]", "8,512]").replace("[16,8", "[512,8")
    source, target = tmp_path / "encoder.onnx", tmp_path / "old.onnx"
    onnx.save(parse_proto(text, opset=20), source)
    flags = ["--max-ir-version", "6", "--avoid-ops", "Split,Identity,Constant", "--direct"]
    assert run(["optimize", str(source), str(target), "--precision", precision, *flags]) == 0
    model = onnx.load(target)
    assert versions(model) == (6, {"": 11})
    assert not written_ops(model) & {"Split", "Identity", "Constant"}
    assert {tensor.data_type for tensor in model.graph.initializer} & {2, 3, 10}
