import numpy as np
import pytest
from circle_files import Op, Subgraph, T, model_file, operator_file
from circle_reading import filled, first_operator, read, read_error, repacked

from graphmill.formats.circle.reading import Signature

both_formats = pytest.mark.parametrize("circle", [False, True])


@both_formats
def test_a_file_is_told_by_its_identifier_and_read_whole(tmp_path, circle):
    x, y = T((2,), name="x"), T((2,), name="y")
    content = model_file(
        Subgraph([Op("ADD", [x, x], [y], version=2)], [x], [y]),
        circle=circle,
        signatures={"serve": (0, {"in": x}, {"out": y})},
        metadata={"runtime": b"1.5"},
    )
    file = read(tmp_path, content + b"PK trailing bytes")
    (main,) = file.subgraphs
    (node,) = main.operators
    assert (file.is_circle, file.description, main.name) == (circle, "test", "main")
    assert file.signatures == [Signature("serve", 0, {"in": 0}, {"out": 1})]
    assert bytes(file.metadata["runtime"].view()) == b"1.5"
    assert (node.name, node.version, node.index, node.subgraph) == ("ADD", 2, 0, main)
    assert node.inputs == main.inputs * 2
    assert [operand.name for operand in main.outputs] == ["y"]


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (3, 0, "CONV_2D"),
        (0, 3, "CONV_2D"),
        (127, 130, "BROADCAST_TO"),
        (-2, 0, "INSTANCE_NORM"),
        (-6, -6, "RMS_NORM"),
        (127, 9000, "CODE_9000"),
    ],
)
def test_both_fields_make_the_operator_code(tmp_path, old, new, name):
    def edit(model):
        filled(model.operatorCodes[0], deprecatedBuiltinCode=old, builtinCode=new)

    content = operator_file("ABS", T((1,)), T((1,)), circle=True, edit=edit)
    assert first_operator(tmp_path, content).name == name


def test_options_are_read_by_field(tmp_path):
    def options(name, **fields):
        return first_operator(tmp_path, operator_file(name, T((1,)), T((1,)), fields)).options

    assert options("MAX_POOL_2D", stride_w=3).int("stride_w") == 3
    assert options("SOFTMAX", beta=0.5).float("beta") == 0.5
    assert options("MEAN", keep_dims=True).bool("keep_dims")
    assert options("RESHAPE", new_shape=[-1, 2]).ints("new_shape") == (-1, 2)
    assert options("RESHAPE").ints("new_shape") == ()
    assert options("VAR_HANDLE", shared_name="state").text("shared_name") == "state"
    assert options("ADD").has("fused_activation_function")
    assert not options("RELU").has("fused_activation_function")


def test_absent_options_are_the_defaults(tmp_path):
    node = first_operator(tmp_path, operator_file("CONV_2D", T((1,)), T((1,))))
    assert node.options.int("dilation_w_factor") == 1
    assert list(node.faults()) == []


def test_options_of_another_operator_are_a_fault(tmp_path):
    content = operator_file("ADD", T((1,)), T((1,)), {"beta": 2}, table="SoftmaxOptions")
    node = first_operator(tmp_path, content)
    assert list(node.faults()) == ["its options are SoftmaxOptions, not AddOptions"]
    assert node.options.int("fused_activation_function") == 0


def test_a_quant_spec_is_a_fault(tmp_path):
    def edit(model, _):
        filled(model.subgraphs[0].operators[0].builtinOptions, quantSpec=[1, 2])

    content = repacked(operator_file("FULLY_CONNECTED", T((1,)), T((1,)), {}), edit)
    assert list(first_operator(tmp_path, content).faults()) == ["quant_spec is not supported"]


def test_channels_first_is_refused_in_circle_only(tmp_path):
    def channels_first(model, _):
        filled(model.subgraphs[0], dataFormat=1)

    def debug_index(model, _):
        filled(model.subgraphs[0], debugMetadataIndex=1)

    old = repacked(operator_file("ABS", T((1,)), T((1,)), circle=True), channels_first, "v0_6")
    assert "CHANNELS_FIRST" in read_error(tmp_path, old)
    lite = repacked(operator_file("ABS", T((1,)), T((1,))), debug_index)
    assert first_operator(tmp_path, lite).name == "ABS"


def test_custom_options_lie_inside_or_past_the_flatbuffer(tmp_path):
    def edit(model):
        node = model.subgraphs[0].operators[0]
        filled(node, largeCustomOptionsOffset=2000, largeCustomOptionsSize=3)

    inside = first_operator(tmp_path, operator_file("Mine", [], T((1,)), custom_options=b"abc"))
    assert (inside.name, inside.custom_name, inside.custom_options) == ("CUSTOM", "Mine", b"abc")
    content = operator_file("Mine", [], T((1,)), edit=edit).ljust(2000) + b"xyz!"
    assert first_operator(tmp_path, content).custom_options == b"xyz"


@pytest.mark.parametrize(
    ("wanted", "faults"),
    [
        ({"inputs": (2, 3), "rank": 2, "constant": (1, 2, 3)}, []),
        ({"inputs": 3, "optional": (2,), "rank": (1, None)}, []),
        ({"inputs": 2}, ["it has 3 inputs; it needs 2"]),
        ({"inputs": 3}, ["input 2 is absent"]),
        ({"inputs": (1, None)}, ["input 2 is absent"]),
        ({"outputs": (2, None)}, ["it has 1 output; it needs 2 or more"]),
        ({"rank": (3, 4)}, ["input 0 has rank 2; it must have rank 3 to 4"]),
        ({"constant": (0,)}, ["input 0 must be constant"]),
    ],
)
def test_expect(tmp_path, wanted, faults):
    content = operator_file("Mine", [T((1, 2)), np.int32([1]), None], T((1,)))
    assert list(first_operator(tmp_path, content).expect(**wanted)) == faults


def test_a_constant_is_seen_through_densify_and_dequantize(tmp_path):
    stored = T((2, 2), "int8", data=[[1, 2], [3, 4]], scale=[0.5, 2], zero_point=[1, 0])
    half, dense = T((2,), "float16", data=[1.5, 2]), T((2,), "float16")
    a, b, computed, y = T((2, 2)), T((2,)), T((2,)), T((2,))
    operators = [
        Op("DEQUANTIZE", [stored], [a]),
        Op("DENSIFY", [half], [dense]),
        Op("DEQUANTIZE", [dense], [b]),
        Op("ABS", [b], [computed]),
        Op("Mine", [stored, a, b, computed], [y]),
    ]
    node = read(tmp_path, model_file(Subgraph(operators, [], [y]))).subgraphs[0].operators[-1]
    assert node.constant(0).tolist() == [[1, 2], [3, 4]]
    assert node.constant(1).tolist() == [[0, 0.5], [6, 8]]
    assert (node.constant(2).tolist(), node.constant(2).dtype) == ([1.5, 2], np.float32)
    assert node.constant(3) is None
    assert node.constant(4) is None
