from graph_text import Frame

from graphmill.passes.shapes.shape_values import FoldShapeValues

NUMBERS = "int64 i0 = {0}, int64 i1 = {1}, int64[1] v0 = {0}, int64[1] v1 = {1}"


def frame(outputs, constants="", inputs="float[N,L] x", **options):
    constants = f"{NUMBERS}, {constants}" if constants else NUMBERS
    return Frame(FoldShapeValues, f"({inputs}) => ({outputs})", constants, **options)


def test_equal_sizes_are_one_value():
    frame("float[N,L] y, float[N,L] z").rewrites(
        "s = Shape(x) y = ConstantOfShape(s) r = Relu(x) t = Shape(r) z = Expand(r, t)",
        "s = Shape(x) y = ConstantOfShape(s) r = Relu(x) z = Expand(r, s)",
    )


def test_a_size_is_read_from_the_input_that_has_it():
    frame("float[L,N] t, int64 y", "int64[2] c = {1,0}").rewrites(
        "t = Transpose(x) s = Shape(t) y = Gather(s, i0)",
        "t = Transpose(x) s = Shape(x) y = Gather(s, i1)",
    )


def test_a_concat_that_rebuilds_a_shape_is_that_shape():
    frame("int64[2] y").rewrites(
        "s = Shape(x) n = Gather(s, v0) l = Gather(s, v1) y = Concat<axis=0>(n, l)", "y = Shape(x)"
    )


def test_a_reordered_list_of_pads_is_one_product():
    constants = "int64[2] rows = {-1,2}, int64[1] flat = {-1}, int64[4] k = {0,0,1,0}"
    frame("int64[1] n, int64[4] y", constants).rewrites(
        "n = Shape<end=1>(x) c = Concat<axis=0>(v0, n, v0, v0) r = Reshape(c, rows) "
        "t = Transpose(r) y = Reshape(t, flat)",
        "n = Shape<end=1>(x) y = Mul(n, k)",
    )


def test_a_scalar_becomes_a_vector_by_broadcasting():
    frame("int64 n, int64[1] y").rewrites(
        "n = Size(x) m = Add(n, i1) y = Unsqueeze(m, v0)", "n = Size(x) y = Add(n, v1)"
    )


def test_old_opsets_gather_from_the_whole_shape():
    frame("int64[1] y", opset=13).rewrites(
        "s = Shape(x) l = Gather(s, i1) y = Unsqueeze(l, v0)", "s = Shape(x) y = Gather(s, v1)"
    )


def test_an_equal_name_is_no_equal_size():
    frame("float[N] y, float[N] z", inputs="float[N] a, float[N] b").keeps(
        "s = Shape(a) y = ConstantOfShape(s) t = Shape(b) z = ConstantOfShape(t)"
    )


def test_a_body_reuses_outer_sizes_and_lends_none():
    def choice(then):
        other = "b () => (float[N,L] q) { q = Neg(x) }"
        return (
            f"y = If<then_branch = a () => (float[N,L] p) {{ {then} }}, else_branch = {other}>(c)"
        )

    inner, outer = "t = Shape(x) p = ConstantOfShape(t)", "s = Shape(x) z = Expand(x, s)"
    graphs = frame("float[N,L] y, float[N,L] z", inputs="float[N,L] x, bool c")
    graphs.rewrites(f"{outer} {choice(inner)}", f"{outer} {choice('p = ConstantOfShape(s)')}")
    graphs.keeps(f"{choice(inner)} {outer}")
