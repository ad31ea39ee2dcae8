import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.algebra.label_encoders import merge_label_encoders

ENCODE = "ai.onnx.ml.LabelEncoder"
NAMES = 'keys_int64s = [1, 2, 3], values_strings = ["a", "b", "c"]'


def encoding(outputs, version=3):
    samples = [{"x": np.arange(5)}]
    frame = Frame(merge_label_encoders, f"(int64[N] x) => ({outputs})", samples=samples)
    frame.head = f'<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": {version}]> {frame.head}'
    return frame


def chain(first, second):
    return f"t = {ENCODE}<{first}>(x) y = {ENCODE}<{second}>(t)"


@pytest.mark.parametrize("version", [2, 4])
@pytest.mark.parametrize(("default", "mapped"), [("", -1), (', default_string = "c"', 30)])
def test_tables_and_defaults_are_composed(default, mapped, version):
    encoding("int64[N] y", version).rewrites(
        chain(NAMES + default, 'keys_strings = ["c", "a"], values_int64s = [30, 10]'),
        f"""y = {ENCODE}<keys_int64s = [1, 2, 3], values_int64s = [10, -1, 30],
                         default_int64 = {mapped}>(x)""",
    )


def test_floats_are_looked_up():
    encoding("string[N] y").rewrites(
        chain(
            "keys_int64s = [1, 2], values_floats = [0.1, 0.2]",
            'keys_floats = [0.1, 0.0], values_strings = ["tenth", "zero"]',
        ),
        f"""y = {ENCODE}<keys_int64s = [1, 2], values_strings = ["tenth", "_Unused"],
                         default_string = "zero">(x)""",
    )


DOUBLES = 'keys_tensor = string[2] {"a", "b"}, values_tensor = double[2] {0.1, 0.2}'


def test_tensors_are_composed():
    encoding("double[N] y", 4).rewrites(
        chain(NAMES, f"{DOUBLES}, default_tensor = double[1] {{7}}"),
        f"""y = {ENCODE}<keys_int64s = [1, 2, 3], values_tensor = double[3] {{0.1, 0.2, 7}},
                         default_tensor = double[1] {{7}}>(x)""",
    )


def test_tensor_without_default_stays():
    encoding("double[N] y", 4).keeps(chain(NAMES, DOUBLES), because="the default is not given")


@pytest.mark.parametrize("keys", ["1.0, 1.0", "1.0, nan"])
def test_doubtful_keys_stay(keys):
    first = "keys_int64s = [1, 2], values_floats = [1.0, nan]"
    nodes = chain(first, f"keys_floats = [{keys}], values_int64s = [1, 2]")
    encoding("int64[N] y").keeps(nodes, because="a key is repeated or NaN")


def test_lists_of_classes_stay():
    nodes = chain('classes_strings = ["a", "b"]', 'classes_strings = ["b", "a"]')
    encoding("int64[N] y", 1).keeps(nodes, because="no table of keys and values")


def test_shared_encoder_stays():
    nodes = chain(NAMES, 'keys_strings = ["a"], values_int64s = [1]')
    encoding("int64[N] y, string[N] t").keeps(nodes, because="inner has another user")
