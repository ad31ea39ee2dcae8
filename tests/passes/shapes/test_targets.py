from graph_text import Frame

from graphmill.passes.shapes.targets import reshape_target, reshape_target_expand

NUMBERS = "int64[1] any = {-1}, int64[1] two = {2}, int64[1] one = {1}"


def frame(x, y, target, rule=reshape_target):
    constant = f"int64[{len(target)}] t = {{{str(target)[1:-1]}}}"
    return Frame(rule, f"(float[{x}] x) => (float[{y}] y)", f"{NUMBERS}, {constant}")


def test_kept_sizes_become_0_and_a_static_rest_its_number():
    frame("N,L,6", "N,L,3,2", [0, 0, 3, 2]).rewrites(
        "s = Shape<end=2>(x) c = Concat<axis=0>(s, any, two) y = Reshape<allowzero=1>(x, c)",
        "y = Reshape(x, t)",
    )


def test_one_moved_size_becomes_minus_1():
    frame("N,6", "2,N,3", [2, -1, 3]).rewrites(
        "s = Shape<end=1>(x) c = Concat<axis=0>(two, s, any) y = Reshape(x, c)", "y = Reshape(x, t)"
    )


def test_minus_1_stays_where_the_original_fails_on_the_same_inputs():
    frame("N,L,6", "N,?", [0, -1]).rewrites(
        "s = Shape<end=1>(x) c = Concat<axis=0>(s, any) y = Reshape(x, c)", "y = Reshape(x, t)"
    )


def test_an_empty_batch_keeps_working():
    frame("N,L,2", "N,?", [0]).keeps(
        "n = Shape<end=1>(x) l = Shape<start=1,end=2>(x) d = Mul(l, two) "
        "c = Concat<axis=0>(n, d) y = Reshape(x, c)",
        because="-1 would fail beside an empty dimension",
    )


def test_two_moved_sizes_stay():
    frame("N,L", "1,N,L", [0]).keeps(
        "s = Shape(x) c = Concat<axis=0>(one, s) y = Reshape(x, c)",
        because="several sizes need the run",
    )


def test_expand_keeps_a_size_by_1():
    frame("N,1", "N,2", [1, 2], reshape_target_expand).rewrites(
        "s = Shape<end=1>(x) c = Concat<axis=0>(s, two) y = Expand(x, c)", "y = Expand(x, t)"
    )


def test_expand_to_a_new_dynamic_size_stays():
    frame("N,1", "N,N", [0], reshape_target_expand).keeps(
        "s = Shape<end=1>(x) y = Expand(x, s)", because="a new size needs the run"
    )


def test_allowzero_lets_an_empty_batch_pass_beside_minus_1():
    frame("N,L,6", "N,?", [0]).keeps(
        "s = Shape<end=1>(x) c = Concat<axis=0>(s, any) y = Reshape<allowzero=1>(x, c)",
        because="-1 would fail beside an empty dimension",
    )


def test_another_node_proves_that_a_size_is_positive():
    graphs = Frame(
        reshape_target,
        "(float[N,L,2] x) => (float[N,?] y, float[L,2] first)",
        f"{NUMBERS}, int64 zero = {{0}}, int64[2] t = {{0, -1}}",
    )
    graphs.rewrites(
        "first = Gather(x, zero) n = Shape<end=1>(x) l = Shape<start=1,end=2>(x) d = Mul(l, two) "
        "c = Concat<axis=0>(n, d) y = Reshape(x, c)",
        "first = Gather(x, zero) y = Reshape(x, t)",
    )
