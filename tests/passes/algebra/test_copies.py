import numpy as np
import pytest
from graph_text import Frame, edge_values

from graphmill.passes.algebra.copies import (
    eliminate_dropout,
    eliminate_identity,
    eliminate_pad_pool,
    eliminate_reduce,
    eliminate_single,
    eliminate_transpose,
    eliminate_view,
)

COPY = "y = Identity(x)"


def test_identity_goes():
    frame = Frame(eliminate_identity, "(float[N] x) => (float[N] y)")
    frame.rewrites("a = Identity(x) b = Relu(a) y = Identity(b)", "y = Relu(x)")


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [("float[N] y", COPY), ("float[N] y, float[N] z", "z = Relu(x) y = Identity(z)")],
)
def test_identity_that_names_an_output_stays(outputs, nodes):
    frame = Frame(eliminate_identity, f"(float[N] x) => ({outputs})")
    frame.keeps(nodes, because="an output needs a node of its own")


def test_identity_of_an_outer_value_stays():
    Frame(eliminate_identity, "(float[N] x, bool c) => (float[N] y)").keeps(
        """r = Relu(x)
        y = If(c) <then_branch = a () => (float[N] t) { t = Identity(r) },
                   else_branch = b () => (float[N] e) { e = Neg(r) }>""",
        because="an output needs a node of its own",
    )


DROPOUT = "float half = {0.5}, float zero = {0}, bool yes = {1}, bool no = {0}, int64[1] s = {3}"


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("t = Dropout<ratio = 0.5>(x)", 7),
        ("t, mask = Dropout(x)", 10),
        ("t = Dropout(x, half)", 12),
        ("t = Dropout(x, half, no)", 13),
        ("t = Dropout(x, zero, yes)", 22),
    ],
)
def test_dropout_goes(node, opset):
    frame = Frame(eliminate_dropout, "(float[N] x) => (float[N] y)", DROPOUT, opset=opset)
    frame.rewrites(f"{node} y = Abs(t)", "y = Abs(x)")


@pytest.mark.parametrize(("size", "shape"), [("N", "n = Shape(x)"), (3, "")])
def test_mask_is_all_true(size, shape):
    signature = f"(float[{size}] x) => (float[{size}] y, bool[{size}] mask)"
    Frame(eliminate_dropout, signature, DROPOUT).rewrites(
        "t, mask = Dropout(x) y = Abs(t)",
        f"{shape} mask = ConstantOfShape<value = bool[1] {{1}}>({shape[:1] or 's'}) y = Abs(x)",
    )


def test_old_mask_stays():
    frame = Frame(eliminate_dropout, "(float[N] x) => (float[N] y, bool[N] mask)", opset=10)
    frame.keeps("y, mask = Dropout(x)", because="the mask is undefined before opset 12")


@pytest.mark.parametrize("mode", ["yes", "flag"])
def test_training_dropout_stays(mode):
    frame = Frame(eliminate_dropout, "(float[N] x, bool flag) => (float[N] y)", DROPOUT)
    frame.keeps(f"y = Dropout<seed = 1>(x, half, {mode})", because="training mode")


def views(shape="N,3", opset=18):
    constants = """int64[2] same = {0, 3}, int64[2] free = {-1, 3}, int64[2] ones = {1, 1},
        int64[2] turned = {3, -1}, int64[2] two = {2, 3}, float[2] unit = {1, 1},
        float[2] nearly = {1, 1.2}, float[0] roi = {}"""
    return Frame(eliminate_view, f"(float[{shape}] x) => (float[?,?] y)", constants, opset=opset)


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ("y = Reshape(x, same)", 7),
        ("y = Reshape(x, free)", 18),
        ("s = Shape(x) y = Reshape(x, s)", 18),
        ("y = Flatten(x)", 9),
        ("y = Expand(x, ones)", 8),
        ("y = Tile(x, ones)", 13),
        ("y = Upsample<scales = [1.0, 1.0]>(x)", 7),
        ("y = Resize(x, unit)", 10),
        ('y = Resize<mode = "cubic">(x, , unit)', 18),
        ('s = Shape(x) y = Resize<mode = "linear">(x, roi, roi, s)', 11),
    ],
)
def test_view_to_the_same_shape_goes(nodes, opset):
    views(opset=opset).rewrites(nodes, COPY)


def test_squeeze_without_effect_goes():
    views("2,3").rewrites("y = Squeeze(x)", COPY)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Reshape(x, turned)", "the shapes may differ"),
        ("Tile(x, two)", "the shapes may differ"),
        ('Resize<mode = "linear">(x, roi, nearly)', "a scale is not 1"),
        (
            'Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, roi, unit)',
            "the coordinates shift",
        ),
    ],
)
def test_view_stays(node, reason):
    views(opset=11).keeps(f"y = {node}", because=reason)


def test_expand_of_a_size_that_may_be_one_stays():
    frame = views()
    frame.options["samples"] = [{"x": np.ones((1, 3), np.float32)}]
    frame.keeps("y = Expand(x, two)", because="the shapes may differ")


def test_transposes():
    square = Frame(eliminate_transpose, "(float[3,3] x) => (float[3,3] y)")
    square.rewrites("y = Transpose<perm = [0, 1]>(x)", COPY)
    square.keeps("y = Transpose<perm = [1, 0]>(x)", because="axes move")
    square.keeps("y = Transpose(x)", because="axes move")
    Frame(eliminate_transpose, "(float[N] x) => (float[N] y)").rewrites("y = Transpose(x)", COPY)


def windows(dtype="float", opset=18, outputs=""):
    constants = "int64[6] none = {0, 0, 0, 0, 0, 0}, int64[6] shift = {0, 0, 1, 0, 0, -1}"
    signature = f"({dtype}[1,1,N] x) => ({dtype}[1,1,?] y{outputs})"
    samples = [{"x": x.reshape(1, 1, -1)} for x in edge_values(dtype)]
    return Frame(eliminate_pad_pool, signature, constants, opset=opset, samples=samples)


@pytest.mark.parametrize(
    ("node", "dtype", "opset"),
    [
        ("Pad<pads = [0, 0, 0, 0, 0, 0], value = 1.0>(x)", "float", 7),
        ('Pad<mode = "reflect">(x, none)', "int32", 18),
        ("AveragePool<kernel_shape = [1]>(x)", "float", 7),
        ('AveragePool<kernel_shape = [1], auto_pad = "SAME_UPPER">(x)', "float16", 19),
        ("MaxPool<kernel_shape = [1], strides = [1], pads = [0, 0]>(x)", "double", 12),
        ("MaxPool<kernel_shape = [1]>(x)", "uint8", 12),
    ],
)
def test_window_without_effect_goes(node, dtype, opset):
    windows(dtype, opset).rewrites(f"y = {node}", COPY)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Pad(x, shift)", "pads may not be zero"),
        ("AveragePool<kernel_shape = [2]>(x)", "the kernel or the stride is not 1"),
        ("AveragePool<kernel_shape = [1], strides = [2]>(x)", "the kernel or the stride is not 1"),
        ("MaxPool<kernel_shape = [1]>(x)", "the runtime's MaxPool drops NaN"),
        ("LpPool<kernel_shape = [1]>(x)", None),
    ],
)
def test_window_stays(node, reason):
    windows().keeps(f"y = {node}", because=reason)


def test_pool_with_used_indices_stays():
    frame = windows("double", outputs=", int64[1,1,N] at")
    frame.keeps("y, at = MaxPool<kernel_shape = [1]>(x)", because="another output is used")


PARTS = Frame(
    eliminate_single,
    "(float[N,2] x, float[M,2] z) => (float[?,?] y, float[M,2] z)",
    "float[0,2] none = {}, float[2,0] flat = {}",
)


@pytest.mark.parametrize(
    "node", ["Concat<axis = 1>", "Sum", "Min", "Max", "Mean", "Split<num_outputs = 1>"]
)
def test_operator_of_one_part_goes(node):
    PARTS.rewrites(f"y = {node}(x)", COPY)


def test_concat_drops_parts_that_are_empty_on_its_axis():
    PARTS.rewrites("y = Concat<axis = 0>(none, x)", COPY)
    PARTS.rewrites("y = Concat<axis = -2>(x, none, z)", "y = Concat<axis = -2>(x, z)")
    PARTS.keeps("y = Concat<axis = 0>(flat, flat)", because="several inputs")


def test_concat_of_empty_parts_keeps_one():
    PARTS.rewrites("t = Concat<axis = 0>(none, none) y = Abs(t)", "y = Abs(none)")


def test_several_parts_stay():
    PARTS.keeps("y = Concat<axis = 0>(x, z)", because="several inputs")
    PARTS.keeps("y, rest = Split<axis = 1, num_outputs = 2>(x)", because="several outputs")
    PARTS.keeps("y = Sum(x, x)")


def reducing(result, dtype="float", opset=18):
    samples = [{"x": x.reshape(1, -1, 1)} for x in edge_values(dtype)]
    constants = "int64[2] ends = {-1, 0}, int64[2] both = {0, 2}"
    signature = f"({dtype}[1,N,1] x) => ({dtype}[{result}] y)"
    return Frame(eliminate_reduce, signature, constants, opset=opset, samples=samples)


@pytest.mark.parametrize("dtype", ["float", "float16", "int32"])
@pytest.mark.parametrize("kind", ["Sum", "Mean", "Min", "Max", "Prod"])
def test_reduction_of_single_elements_goes(kind, dtype):
    reducing("1,N,1", dtype).rewrites(f"y = Reduce{kind}(x, ends)", COPY)


def test_reduction_that_drops_axes_is_a_squeeze():
    reducing("N").rewrites("y = ReduceSum<keepdims = 0>(x, ends)", "y = Squeeze(x, both)")
    before = "y = ReduceMax<keepdims = 0, axes = [-1]>(x)"
    reducing("1,N", opset=7).rewrites(before, "y = Squeeze<axes = [2]>(x)")


def test_empty_axes_mean_all_or_none():
    reducing("1,N,1").rewrites("y = ReduceSum<keepdims = 0, noop_with_empty_axes = 1>(x)", COPY)
    reducing("1,1,1").keeps("y = ReduceSum(x)", because="an axis may not have size 1")
    frame = Frame(eliminate_reduce, "(float[1,1] x) => (float y)", opset=11)
    frame.rewrites("y = ReduceMin<keepdims = 0>(x)", "y = Squeeze<axes = [0, 1]>(x)")


@pytest.mark.parametrize("kind", ["L1", "L2", "SumSquare", "LogSum"])
def test_reduction_that_computes_stays(kind):
    reducing("1,N,1").keeps(f"y = Reduce{kind}(x, ends)")


def test_reduction_over_unknown_axes_stays():
    samples = [{"x": np.ones((1, 1), np.float32), "axes": np.array([0])}]
    signature = "(float[1,1] x, int64[1] axes) => (float[1] y)"
    frame = Frame(eliminate_reduce, signature, samples=samples)
    frame.keeps("y = ReduceSum<keepdims = 0>(x, axes)", because="the axes are unknown")


def test_int64_is_summed_exactly_only_if_it_is_small():
    frame = reducing("1,N,1", "int64")
    frame.keeps("y = ReduceSum(x, ends)", because="the runtime rounds large integers")
    frame.rewrites("y = ReduceMax(x, ends)", COPY)
    frame = Frame(eliminate_reduce, "(float[N] x) => (int64[1] y)")
    frame.rewrites("s = Shape(x) y = ReduceProd(s)", "y = Shape(x)")
