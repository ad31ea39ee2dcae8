from graph_text import Frame

from graphmill.passes.indexing.splits import merge_splits, split_views

THREE = "(float[?,?] p, float[?,?] q, float[?,?] r)"


def test_a_split_of_a_part_joins_the_first():
    frame = Frame(merge_splits, f"(float[4,6] x) => {THREE}", opset=11)
    first = "p, rest = Split<axis = 1, split = [1, 5]>(x) "
    frame.rewrites(
        first + "q, r = Split<axis = -1, split = [2, 3]>(rest)",
        "p, q, r = Split<axis = 1, split = [1, 2, 3]>(x)",
    )
    frame.keeps(first + "q, r = Split<axis = 0>(rest)", "the axes differ")
    shared = first + "s, r = Split<axis = 1, split = [2, 3]>(rest) q = Neg(rest)"
    frame.keeps(shared, "split has another user")


def test_halves_of_a_dynamic_axis_stay():
    frame = Frame(merge_splits, f"(float[4,N] x, float[4,N] z) => {THREE}", opset=11)
    nodes = "c = Concat<axis = 1>(x, x, x, x) p, h = Split<axis = 1>(c) q, r = Split<axis = 1>(h)"
    frame.keeps(nodes, "the sizes of the parts are unknown")


def vectors(rows):
    signature = f"(float[{rows},6,1] x) => (float[?] p, float[?] q)"
    return Frame(split_views, signature, "int64[1] flat = {-1}", opset=11)


def test_parts_that_become_vectors_are_cut_from_one():
    split = "a, b = Split<axis = 1, split = [2, 4]>(x) p = Reshape(a, flat) "
    vectors(1).rewrites(
        split + "q = Squeeze<axes = [0, 2]>(b)",
        "v = Squeeze<axes = [0, 2]>(x) p, q = Split<axis = 0, split = [2, 4]>(v)",
    )
    vectors(2).keeps(split + "q = Reshape(b, flat)", "the parts are not runs of a vector")
    vectors(1).keeps(split + "n = Neg(b) q = Reshape(n, flat)", "too few parts become vectors")


def test_another_part_gets_its_shape_back():
    signature = "(float[1,6] x) => (float[?] p, float[?] q, float[?] r, float[?,?] s)"
    frame = Frame(split_views, signature, opset=11)
    squeezes = " ".join(f"{name} = Squeeze<axes = [0]>({name}0)" for name in "pqr")
    frame.rewrites(
        "p0, s, q0, r0 = Split<axis = 1, split = [1, 2, 1, 2]>(x) " + squeezes,
        """v = Squeeze<axes = [0]>(x) p, t, q, r = Split<axis = 0, split = [1, 2, 1, 2]>(v)
        s = Unsqueeze<axes = [0]>(t)""",
    )
