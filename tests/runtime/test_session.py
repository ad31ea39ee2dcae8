import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from text_models import noise, parse

from graphmill.runtime.errors import ProviderError, RunError
from graphmill.runtime.session import check_provider, open_session
from graphmill.runtime.skeleton import read_skeleton


def load(text, **options):
    return open_session(parse(text).SerializeToString(), **options)


@pytest.mark.parametrize("optimize", [False, True])
def test_outputs_come_by_name(optimize):
    text = "g (float[2] x) => (float[2] a, float[2] b) { a = Neg(x) b = Relu(x) }"
    outputs = load(text, optimize=optimize).run({"x": np.float32([1, -2])})
    assert {name: out.tolist() for name, out in outputs.items()} == {"a": [-1, 2], "b": [1, 0]}


def test_errors_are_one_line_and_the_log_is_silent(capfd):
    session = load("g (float[N] x) => (float[2,2] y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }")
    with pytest.raises(RunError, match="cannot be reshaped") as caught:
        session.run({"x": noise(3)})
    for clutter in ("\n", "ONNXRuntimeError", ".h:", "onnxruntime::"):
        assert clutter not in str(caught.value)
    with pytest.raises(RunError, match="Missing"):
        load("g (float[2] x) => (float[2] y) { y = local.Missing(x) }")
    assert capfd.readouterr() == ("", "")


def test_an_unavailable_provider_is_an_error_that_lists_the_others():
    with pytest.raises(ProviderError, match=r'"Abacus" is not available.*CPUExecutionProvider'):
        check_provider("Abacus")
    with pytest.raises(ProviderError):
        load("g (float[2] x) => (float[2] y) { y = Neg(x) }", provider="Abacus")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("int4", ml_dtypes.int4),
    ],
)
def test_types_that_numpy_lacks_go_in_and_out(name, dtype):
    values = np.array([1, -2, 3], dtype)
    number = getattr(onnx.TensorProto, name.upper())
    widen = load(f"g ({name}[3] x) => (float[3] y) {{ y = Cast<to = 1>(x) }}")
    assert widen.run({"x": values})["y"].tolist() == [1, -2, 3]
    narrow = load(f"g (float[3] x) => ({name}[3] y) {{ y = Cast<to = {number}>(x) }}")
    result = narrow.run({"x": np.float32([1, -2, 3])})["y"]
    assert result.dtype == dtype and result.astype(float).tolist() == [1, -2, 3]


@pytest.mark.parametrize("padding", range(4))
def test_large_weights_are_read_in_place_at_any_alignment(tmp_path, padding):
    weight, x = noise(1024, 1100), noise(2, 1024)
    model = parse("g (float[2,1024] x) => (float[2,1100] y) { y = MatMul(x, w) }", w=weight)
    model.doc_string = "." * (1 + padding)
    onnx.save(model, path := tmp_path / "model.onnx")
    assert len(read_skeleton(path, path.name)) < 1000
    for optimize in (False, True):
        outputs = open_session(path, optimize=optimize).run({"x": x})
        np.testing.assert_allclose(outputs["y"], x @ weight, atol=1e-3)


def test_importing_verification_does_not_import_onnxruntime():
    code = "import sys, graphmill.runtime.verification; sys.exit('onnxruntime' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
