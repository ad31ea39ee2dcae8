"""What folds, and to which values."""

import numpy as np
import pytest

from graphmill.formats.onnx import to_proto
from graphmill.ir import Const, DType
from graphmill.passes import Manager, PassContext
from graphmill.passes.folding.constant_folding import ConstantFolding
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model


def fold(model, callback=None, **options):
    """The reasons for which nodes stay."""
    manager, context = Manager(), PassContext()
    manager.register_pass(ConstantFolding, **options)
    if callback:
        manager.set_callback(callback)
    manager.run_passes(model, context)
    return list(context.recorder.declined["constant-folding"])


def ops(model):
    return [node.op for node in model.walk()]


@pytest.mark.parametrize("mode", ["full", "shape"])
def test_constants_shapes_and_integer_arithmetic_fold(mode):
    model = assert_rewrites(
        ConstantFolding,
        before="""g (float[6] x, float[5,1,4] z) => (float[2,3] y) {
            one = Constant<value_ints = [1, -1]>()
            size = Shape<start = -2>(z)
            target = Add(size, one)
            y = Reshape(x, target)
        }""",
        after="""g (float[6] x, float[5,1,4] z) => (float[2,3] y) <int64[2] target = {2, 3}> {
            y = Reshape(x, target)
        }""",
        mode=mode,
    )
    assert [value.name for value in model.initializers] == ["target"]


@pytest.mark.parametrize(
    ("constants", "result", "because"),
    [
        ("float[2] a = {1, 2}, float[2] b = {3, 4}", "float[2]", None),
        ("int64[2] a = {1, 2}, int64 b = {3}", "int64[2]", None),
        ("int32[1] a = {2147483647}, int32[1] b = {1}", "int32[1]", "integer overflow"),
        ("int64[1025] a, int64[1025] b", "int64[1025]", "too many elements"),
    ],
)
def test_shape_mode_leaves_other_arithmetic(constants, result, because):
    text = f"g () => ({result} y) <{constants}> {{ y = Add(a, b) }}"
    assert_unchanged(ConstantFolding, text, because=because, mode="shape")


@pytest.mark.parametrize(
    ("constants", "node", "result"),
    [
        ("int64[2] a = {-7, 7}, int64[2] b = {2, -2}", "Div(a, b)", "int64[2] y = {-3, -3}"),
        ("int8[2] a = {-7, 7}, int8[2] b = {2, -2}", "Div(a, b)", "int8[2] y = {-3, -3}"),
        ("int64[2] a = {-7, 7}, int64[2] b = {2, -2}", "Mod(a, b)", "int64[2] y = {1, -1}"),
        ("int32 a = {2147483647}, int32 b = {1}", "Add(a, b)", "int32 y = {-2147483648}"),
        ("double a = {1}, double b = {8}", "Div(a, b)", "double y = {0.125}"),
        ("float16 a = {15360}, float16 b = {16384}", "Add(a, b)", "float16 y = {16896}"),
        ("float[2] a = {1, 2}", "Cast<to = 16>(a)", "bfloat16[2] y = {16256, 16384}"),
        ('string[2] a = {"é", "b"}, int64 b = {0}', "Gather(a, b)", 'string y = {"é"}'),
        ("float[3] a = {0, 2, 3}", "NonZero(a)", "int64[1,2] y = {1, 2}"),
        (
            "float a = {1}, float b = {2}, float c = {0.5}",
            "Range(a, b, c)",
            "float[2] y = {1, 1.5}",
        ),
        ("float[2,2] a = {1, 2, 3, 4}", "Transpose(a)", "float[2,2] y = {1, 3, 2, 4}"),
        ("float[2] a = {1, 2}", "Flatten(a)", "float[2,1] y = {1, 2}"),
        ("float[0] a = {}", "ReduceSum(a)", "float[1] y = {0}"),
    ],
)
def test_results_are_the_runtimes(constants, node, result):
    output = result.partition(" =")[0]
    assert_rewrites(
        ConstantFolding,
        before=f"g () => ({output}) <{constants}> {{ y = {node} }}",
        after=f"g () => ({output}) <{result}> {{}}",
    )


def test_negative_zero_and_nan_survive():
    model = parse_model("""g () => (float[2] y) <float[2] a = {0, 0}, float[2] b = {-1, 0}> {
        y = Div(a, b)
    }""")
    fold(model)
    zero, nan = model.outputs[0].array()
    assert zero == 0
    assert np.signbit(zero)
    assert np.isnan(nan)


@pytest.mark.parametrize(("opset", "share"), [(11, 0.25), (13, 0.5)])
def test_the_models_opset_decides(opset, share):
    assert_rewrites(
        ConstantFolding,
        before="""g () => (float[1,2,2] y) <float[1,2,2] a = {0, 0, 0, 0}> {
            y = Softmax<axis = 1>(a)
        }""",
        after=f"g () => (float[1,2,2] y) <float[1,2,2] y = {{{', '.join([str(share)] * 4)}}}> {{}}",
        opset=opset,
    )


def test_static_dimensions_of_dynamic_values_fold():
    assert_rewrites(
        ConstantFolding,
        before="""g (float[N,4] x) => (float[N,4] y) <int64 last = {1}> {
            shape = Shape(x)
            width = Gather(shape, last)
            real = Cast<to = 1>(width)
            root = Sqrt(real)
            y = Div(x, root)
        }""",
        after="g (float[N,4] x) => (float[N,4] y) <float root = {2}> { y = Div(x, root) }",
    )


def test_a_folded_target_makes_the_next_shape_static():
    assert_rewrites(
        ConstantFolding,
        before="""g (float[6] x) => (float[2,3] y, int64 size) <float[2] squares = {4, 9}> {
            roots = Sqrt(squares)
            target = Cast<to = 7>(roots)
            y = Reshape(x, target)
            size = Size(y)
        }""",
        after="""g (float[6] x) => (float[2,3] y, int64 size)
            <int64[2] target = {2, 3}, int64 size = {6}> { y = Reshape(x, target) }""",
    )


def test_known_results_fold_while_their_node_stays():
    assert_rewrites(
        ConstantFolding,
        before="""g (float[N,4] x) => (int64[1] y) {
            shape = Shape(x)
            rows, columns = Split<num_outputs = 2>(shape)
            y = Mul(rows, columns)
        }""",
        after="""g (float[N,4] x) => (int64[1] y) <int64[1] four = {4}> {
            shape = Shape(x)
            rows, columns = Split<num_outputs = 2>(shape)
            y = Mul(rows, four)
        }""",
    )


@pytest.mark.parametrize(
    ("constants", "nodes", "because"),
    [
        ("float[2] a", "y = RandomUniformLike(a)", "random"),
        ("float[2] a, float r = {0.5}, bool on = {1}", "y = Dropout(a, r, on)", "random"),
        ("int8[2] a, float s = {2}", "y = DequantizeLinear(a, s)", "weights stay compressed"),
        (
            "float[2] a, int64 i = {0}",
            "s = SequenceConstruct(a) y = SequenceAt(s, i)",
            "result is not a tensor",
        ),
    ],
)
def test_nodes_that_never_fold(constants, nodes, because):
    text = f"g () => (float[2] y) <{constants}> {{ {nodes} }}"
    assert_unchanged(ConstantFolding, text, because=because)


def test_an_overridable_initializer_is_no_constant():
    text = "g (int64[2] a) => (int64[2] y) <int64[2] a = {1, 2}> { y = Neg(a) }"
    assert_unchanged(ConstantFolding, text)


def test_an_unknown_domain_stays():
    model = parse_model("""<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>
        g () => (float[2] y) <float[2] a> { y = com.microsoft.Gelu(a) }""")
    assert fold(model) == ["not a standard operator"]


def test_only_small_casts_widen():
    text = "g () => (float[{0}] y) <float16[{0}] a> {{ y = Cast<to = 1>(a) }}"
    assert_unchanged(
        ConstantFolding,
        text.format(100),
        because="weights stay compressed",
        context=PassContext(max_growth=100),
    )
    after = "g () => (float[4] y) <float[4] y> {}"
    assert_rewrites(ConstantFolding, before=text.format(4), after=after)


def test_float16_is_not_rounded_between_nodes_that_run_in_float32():
    """Rounded, the angle 1000.977 would be 1001."""
    assert_rewrites(
        ConstantFolding,
        before="""g () => (float16 y) <float16 a = {25552}, float16 b = {15361}> {
            angle = Mul(a, b)
            y = Sin(angle)
        }""",
        after=f"g () => (float16 y) <float16 y = {{{_bits(np.sin(1000 * (1 + 2**-10)))}}}> {{}}",
    )


def _bits(number):
    return np.float16(number).view(np.uint16)


def test_float16_that_overflows_between_nodes_stays():
    assert_unchanged(
        ConstantFolding,
        "g () => (float16 y) <float16 a = {25600}> { square = Mul(a, a) y = Sqrt(square) }",
        because="float16 overflows",
    )


@pytest.mark.parametrize(
    ("constants", "node"),
    [
        ("int64 a = {1}, int64 b = {0}", "Div(a, b)"),
        ("int64 a = {1}, int64 b = {0}", "Mod(a, b)"),
        ("int64[1] a = {-9223372036854775808}, int64[1] b = {-1}", "Div(a, b)"),
        ("int64[100] a, int64[1] b = {500}", "GatherElements(a, b)"),
    ],
)
def test_a_failing_node_stays(constants, node):
    model = parse_model(f"g () => (int64[] y) <{constants}> {{ y = {node} }}")
    assert fold(model) == ["evaluation fails"]
    assert len(ops(model)) == 1


def test_an_impossible_reshape_stays():
    model = parse_model("""g () => (float[5] y) <float[4] a, int64[1] five = {5}> {
        y = Reshape(a, five)
    }""")
    assert fold(model)
    assert ops(model) == ["Reshape"]


@pytest.mark.parametrize("mode", ["full", "shape"])
@pytest.mark.parametrize("by_mark", [True, False])
@pytest.mark.parametrize("kept", ["Constant", "Add"])
def test_a_protected_node_survives_with_its_users(mode, by_mark, kept):
    model = parse_model("""g () => (int64 y) {
        two = Constant<value_int = 2>()
        four = Add(two, two)
        eight = Mul(four, two)
        y = Sub(eight, two)
    }""")
    [node] = [node for node in model.nodes() if node.op == kept]
    if by_mark:
        node.marks["no_fold"] = True
    reasons = fold(model, lambda asked: asked is node and not by_mark, mode=mode)
    assert reasons == ["marked no_fold" if by_mark else "kept by the callback"]
    assert ops(model)[0] == kept


def test_outputs_keep_their_names():
    model = assert_rewrites(
        ConstantFolding,
        before="""g () => (float[2] a, float[2] b, float c) <float[2] w = {1, 2}> {
            a = Neg(w)
            b = Identity(a)
            c = Constant<value_float = 3.0>()
        }""",
        after="""g () => (float[2] a, float[2] b, float c) <float[2] a = {-1, -2}, float c = {3}> {
            b = Identity(a)
        }""",
    )
    assert [value.name for value in model.outputs] == ["a", "b", "c"]


def test_ir_version_3_lists_new_constants_as_inputs():
    header = '<ir_version: 3, opset_import: ["" : 8]>'
    model = assert_rewrites(
        ConstantFolding,
        before=header
        + """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {
            v = Neg(w)
            y = Add(x, v)
        }""",
        after=header
        + "g (float[2] x, float[2] v) => (float[2] y) <float[2] v = {-1, -2}> { y = Add(x, v) }",
    )
    assert [port.name for port in to_proto(model).graph.input] == ["x", "v"]


def test_bodies_fold_into_the_main_graph():
    model = assert_rewrites(
        ConstantFolding,
        before="""g (bool c, float x) => (float y, float z) <float w = {4}> {
            y, z = If(c) <
                then_branch = a () => (float p, float q) {
                    k = Constant<value_float = 9.0>()
                    root = Sqrt(k)
                    p = Add(x, root)
                    q = Neg(w)
                },
                else_branch = b () => (float p, float q) {
                    root = Sqrt(w)
                    p = Mul(x, root)
                    q = Constant<value_float = 1.0>()
                }>
        }""",
        after="""g (bool c, float x) => (float y, float z)
            <float three = {3}, float minus = {-4}, float two = {2}> {
            y, z = If(c) <
                then_branch = a () => (float p, float q) { p = Add(x, three) q = Identity(minus) },
                else_branch = b () => (float p, float q) {
                    p = Mul(x, two)
                    q = Constant<value_float = 1.0>()
                }>
        }""",
    )
    assert len({value.name for value in model.initializers}) == 3


def loop(trips, step, result="float[1]", state="float[1]"):
    return f"""g () => ({result} y) <int64 n = {{{trips}}}, {state} w = {{2}}> {{
        y = Loop(n, , w) <body = b (int64 i, bool go, {result} v) => (bool on, {result} next) {{
            on = Identity(go)
            next = {step}
        }}>
    }}"""


def test_a_short_loop_folds_with_its_captures():
    after = "g () => (float[1] y) <float[1] y = {16}> {}"
    assert_rewrites(ConstantFolding, before=loop(3, "Mul(v, w)"), after=after)


@pytest.mark.parametrize(
    ("text", "because"),
    [
        (loop(33, "Add(v, w)"), "may loop more than 32 times"),
        (loop(32, "Concat<axis = 0>(v, v)", result="float[N]"), "size is unknown"),
        (loop(2, "RandomUniformLike(v)"), "random"),
        (loop(2, "Div(w, v)", "int64[1]", "int64[1]"), "evaluation fails"),
    ],
)
def test_loops_that_stay(text, because):
    assert because in fold(parse_model(text))


def test_a_scan_folds():
    assert_rewrites(
        ConstantFolding,
        before="""g () => (float y) <float zero = {0}, float[3] items = {1, 2, 3}> {
            y = Scan(zero, items) <num_scan_inputs = 1,
                body = b (float sum, float item) => (float next) { next = Add(sum, item) }>
        }""",
        after="g () => (float y) <float y = {6}> {}",
    )


def test_a_long_chain_folds():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(1501))
    model = parse_model(f"g () => (float[100] v1501) <float[100] v0> {{ {chain} }}")
    [weight] = model.initializers
    fold(model)
    [result] = model.outputs
    assert isinstance(result, Const)
    assert result.dtype is DType.FLOAT
    np.testing.assert_array_equal(result.array(), -weight.array())
