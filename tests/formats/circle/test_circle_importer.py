"""What the importer does for all builders: the interface, the registry, faults and Q/DQ."""

import json
import subprocess
import sys

import numpy as np
import pytest
from circle_files import (
    Op,
    Subgraph,
    T,
    check_model,
    check_operator,
    file_refusal,
    imported,
    model_file,
    operator_file,
    refusal,
    run_imported,
)

from graphmill.formats.circle import Arity, Builder, Custom, Registry, default_registry
from graphmill.formats.circle.importer import METADATA_KEY
from graphmill.ir.state import read_pairs
from graphmill.ir.validation import find_faults


def add(x, y, z, **options):
    return Op("ADD", [x, y], [z], options)


def names(values):
    return [value.name for value in values]


def test_an_output_can_be_an_input_a_constant_or_another_output():
    x, y, c = T((2,), name="x"), T((2,), name="y"), T((2,), data=[1, 2], name="c")
    graph = Subgraph([add(x, c, y)], [x], [y, x, c, y])
    check_model(graph, expected=lambda x: [x + c.data, x, c.data, x + c.data])
    assert names(imported(model_file(graph)).outputs) == ["y", "x_2", "c", "y_2"]


@pytest.mark.parametrize("name", ["", "same"])
def test_names_become_unique(name):
    x, inner, y = (T((2,), name=name) for _ in range(3))
    graph = Subgraph([add(x, x, inner), add(inner, x, y)], [x], [y])
    check_model(graph)
    model = imported(model_file(graph))
    assert names(model.inputs + model.outputs) == (
        ["same", "same_2"] if name else ["input", "output"]
    )


def test_inner_values_keep_their_names_and_the_graph_is_sound():
    x, inner, y = T((2,)), T((2,), name="inner"), T((2,))
    model = imported(model_file(Subgraph([add(x, x, inner), add(inner, x, y)], [x], [y])))
    assert model.nodes()[0].output.name == "inner"
    assert not find_faults(model)


def test_the_joined_names_of_fused_layers_are_not_repeated():
    x, y = T((2,), "int8", scale=0.1), T((2,), "int8", scale=0.1, name="relu;conv;bias")
    model = imported(model_file(Subgraph([add(x, x, y)], [x], [y])))
    names = [name for node in model.nodes() for name in (node.name, node.output.name)]
    assert [name for name in names if ";" in name] == ["relu;conv;bias"]


def test_each_dynamic_size_has_its_own_name():
    x = T((1, 1, 3), signature=(-1, -1, 3), name="x")
    model = imported(operator_file("ADD", [x, x], [T((1, 1, 3), signature=(-1, -1, 3))]))
    assert model.input_ports[0].declared.dims == ("x_0", "x_1", 3)


def two_signatures():
    a, b, c, d, e = (T((2,), "int8", scale=0.5, zero_point=1) for _ in range(5))
    return model_file(
        Subgraph([add(a, b, c)], [a, b], [c]),
        Subgraph([add(d, d, e)], [d], [e]),
        signatures={
            "sum": (0, {"second": b, "first": a}, {"total": c}),
            "twice": (1, {"once": d}, {"doubled": e}),
        },
        metadata={"min_runtime_version": b"1.5"},
    )


def test_aliases_name_the_interface_in_the_order_of_the_subgraph():
    warnings = []
    model = imported(two_signatures(), warnings=warnings)
    assert names(model.inputs + model.outputs) == ["first", "second", "total"]
    assert len(warnings) == 1
    assert '"twice"' in warnings[0]


def test_a_signature_is_chosen_by_key_and_kept_in_the_metadata():
    model = imported(two_signatures(), signature="twice")
    parameters = {"scale": [0.5], "zero_point": [1], "axis": 0}
    assert json.loads(model.header.metadata[METADATA_KEY]) == {
        "version": 1,
        "format": "tflite",
        "signature": "twice",
        "description": "test",
        "metadata": ["min_runtime_version"],
        "inputs": {"once": parameters},
        "outputs": {"doubled": parameters},
    }
    assert 'it has "sum", "twice"' in file_refusal(two_signatures(), signature="thrice")


def test_all_faults_are_listed_at_once():
    t = [T((2,)) for _ in range(6)]
    operators = [
        Op("Mystery", t[:1], t[1:2]),
        Op("Mystery", t[1:2], t[2:3]),
        Op("RFFT2D", t[2:3], t[3:4]),
        add(t[3], t[3], t[4], fused_activation_function=4),
        Op("ADD", [t[4], t[4]], [t[5]], {}, table="MulOptions"),
    ]
    message = file_refusal(model_file(Subgraph(operators, t[:1], t[5:])))
    assert "5 operators cannot be imported" in message
    assert 'subgraph 0, operator 0 (CUSTOM "Mystery"): ' in message
    assert '@builder(custom="Mystery") (also at 1)' in message
    assert "operator 2 (RFFT2D): this operator is not supported" in message
    assert "operator 3 (ADD): the fused activation TANH is not supported" in message
    assert "operator 4 (ADD): its options are MulOptions" in message


@pytest.mark.parametrize(
    ("name", "advice"),
    [("FlexErf", "TensorFlow operator"), ("edgetpu-custom-op", "Edge TPU"), ("ethos-u", "Ethos-U")],
)
def test_known_kinds_of_custom_operators_get_their_own_advice(name, advice):
    assert advice in refusal(name, [T((2,))], [T((2,))])


class RunningTotal(Builder):
    def validate(self, node):
        yield from node.expect(inputs=2)

    def build(self, g, node):
        total = g.input(node, 0) + g.variable(node.inputs[1])
        g.assign(node.inputs[1], total)
        return total


def child_registry(key):
    registry = Registry(default_registry())
    registry.add(key, RunningTotal())
    return registry


@pytest.mark.parametrize(("name", "key"), [("Total", Custom("Total")), ("MUL", "MUL")])
def test_a_child_registry_extends_and_overrides(name, key):
    content = operator_file(name, [T((2,)), T((2,), variable=True)], [T((2,))])
    calls = run_imported(content, [[np.float32([1, 2])]] * 3, registry=child_registry(key))
    np.testing.assert_array_equal(calls[-1][0], [3, 6])
    assert not isinstance(default_registry().lookup(key), RunningTotal)


def test_a_quantized_variable_tensor_starts_at_real_zero():
    state = T((2,), "int8", scale=0.5, zero_point=-7, variable=True)
    content, registry = operator_file("MUL", [T((2,)), state], [T((2,))]), child_registry("MUL")
    calls = run_imported(content, [[np.float32([1, 2])]] * 2, registry=registry)
    np.testing.assert_array_equal(calls, [[[1, 2]], [[2, 4]]])
    assert [pair.init for pair in read_pairs(imported(content, registry=registry))] == ["default"]


class Shift(Builder):
    arity = Arity(inputs=2, constant=(1,))

    def validate(self, node):
        if node.constant(1).size != 1:
            yield "the shift must be one number"

    def build(self, g, node):
        return g.input(node, 0) + g.input(node, 1)


@pytest.mark.parametrize(
    ("builder", "inputs", "fault"),
    [
        (Shift(), [T((2,))], "it has 1 input; it needs 2"),
        (Shift(), [T((2,)), T((1,))], "input 1 must be constant"),
        (Shift(), [T((2,)), np.float32([1, 2])], "the shift must be one number"),
        (RunningTotal(), [T((2,))], "it has 1 input; it needs 2"),
    ],
)
def test_validate_may_rely_on_the_arity_or_check_it(builder, inputs, fault):
    registry = Registry(default_registry())
    registry.add("MUL", builder)
    message = file_refusal(operator_file("MUL", inputs, [T((2,))]), registry=registry)
    assert message.endswith(f"(MUL): {fault}")


def test_two_builders_cannot_share_a_key():
    with pytest.raises(ValueError, match="registers MUL"):
        child_registry("MUL").add("MUL", default_registry().lookup("ADD"))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
@pytest.mark.parametrize("code", [1, 2, 3])
def test_fused_activations(code, dtype):
    tensors = [T((16,), dtype) for _ in range(3)]
    check_operator("ADD", tensors[:2], tensors[2:], {"fused_activation_function": code})


@pytest.mark.parametrize(("dtype", "opset"), [("int8", 18), ("uint8", 18), ("int16", 21)])
def test_quantized_tensors_stay_integers(dtype, opset):
    x, y, z = (T((16,), dtype, scale=scale) for scale in (0.1, 0.2, 0.3))
    check_operator("ADD", [x, y], [z], {})
    model = imported(operator_file("ADD", [x, y], [z], {}))
    ops = [node.op for node in model.nodes()]
    assert ops == ["DequantizeLinear", "DequantizeLinear", "Add", "QuantizeLinear"]
    assert model.header.opset == opset


@pytest.mark.parametrize("dtype", ["int4", "int8", "int32", "int64"])
def test_scales_per_channel(dtype):
    w = T((2, 2), dtype, data=[[1, -2], [3, 4]], scale=[0.5, 2])
    content = operator_file("MUL", [w, T((2, 2), variable=True)], [T((2, 2))])
    [[y]] = run_imported(content, [[]], registry=child_registry("MUL"))
    np.testing.assert_array_equal(y, [[0.5, -1], [6, 8]])


def test_a_model_needs_an_output():
    assert "has no outputs" in file_refusal(model_file(Subgraph([], [T((2,))], [])))


def test_a_huge_variable_is_refused_before_it_is_allocated():
    state = T((1 << 20, 1 << 20), "int8", scale=1, zero_point=1, variable=True)
    assert "has more than" in refusal("ADD", [state, state], [T((1,), "int8", scale=1)])
    assert "has more than" in file_refusal(model_file(Subgraph([], [], [state])))


PLUGIN = """
from graphmill.formats.circle import builder
from graphmill.formats.circle.builders.custom import UnknownCustom

@builder("ADD")
class Own(UnknownCustom): ...
"""


@pytest.mark.slow
def test_a_plug_in_overrides_a_builder(tmp_path):
    (tmp_path / "acme.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphmill.plugins]\nacme = acme\n")
    script = (
        "from graphmill.formats.circle.registry import default_registry\n"
        "assert type(default_registry().lookup('ADD')).__module__ == 'acme'"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
