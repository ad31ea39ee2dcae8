import pytest
from index_text import Inline

from graphmill.passes.control_flow.unroll_loops import UnrollTensorIterator

CONSTANTS = "bool yes = {1}, bool no = {0}, float[2] w = {2, 3}, float[0,2] none = {}"


def frame(signature="(float[2] x) => (float[2] y, float[?,2] z)", **options):
    return Inline(UnrollTensorIterator, signature, CONSTANTS, **options)


def loop(header, more="Identity(go)", step="Mul(state, w)", size="2"):
    return f"""y, z = Loop({header}, x) <body = step (int64 i, bool go, float[{size}] state)
        => (bool more, float[{size}] next, float[{size}] seen) {{
            more = {more}  next = {step}  seen = Neg(state)
        }}>"""


ONCE = "y = Mul(x, w)  n = Neg(x)  z = Unsqueeze(n, [0])"


def test_each_iteration_gets_a_copy():
    frame().rewrites(loop("#1, yes"), ONCE)
    frame().rewrites(loop("#9, yes", more="Identity(no)"), ONCE)
    frame().rewrites(
        loop('#3, ""'),
        """a = Mul(x, w)  b = Mul(a, w)  y = Mul(b, w)  c = Neg(x)  d = Neg(a)  e = Neg(b)
        f = Unsqueeze(c, [0])  g = Unsqueeze(d, [0])  h = Unsqueeze(e, [0])
        z = Concat<axis=0>(f, g, h)""",
    )


@pytest.mark.parametrize("header", ["#0, yes", "#5, no"])
def test_no_iterations_leave_the_state_and_an_empty_stack(header):
    frame("(float[2] x) => (float[?,2] all)").rewrites(
        loop(header) + "  u = Unsqueeze(y, [0])  all = Concat<axis=0>(u, z)",
        "u = Unsqueeze(x, [0])  all = Concat<axis=0>(u, none)",
    )


def test_the_counter_is_a_constant_and_weights_are_shared():
    frame("(float[2] x) => (float[2] y)").rewrites(
        """y = Loop(#2, yes, x) <body = step (int64 i, bool go, float[2] s)
            => (bool on, float[2] t) {
            on = Identity(go)  k = Constant<value = float[2] {2, 3}>()
            c = Gather(k, i)  t = Mul(s, c)
        }>""",
        "c = Gather(w, #0)  a = Mul(x, c)  d = Gather(w, #1)  y = Mul(a, d)",
    )


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (loop("#3, yes", more="Less(i, #1)"), "it may end early"),
        (loop('"", yes', more="Less(i, #1)"), "the number of iterations is unknown"),
        (loop("#33, yes"), "too many iterations"),
        (
            loop("#2, yes", step="RandomUniformLike<seed=1.0>(state)"),
            "copies of a random operator would repeat its numbers",
        ),
    ],
)
def test_loops_that_stay(nodes, reason):
    frame().keeps(nodes, reason)


def test_an_empty_stack_of_a_dynamic_size_stays():
    frame("(float[N] x) => (float[N] y, float[?,?] z)").keeps(
        loop("#0, yes", step="Abs(state)", size="N"), "the shape of an empty result is unknown"
    )


def test_the_default_pipeline_adds_no_nodes():
    frame(may_add_nodes=False).rewrites(loop("#1, yes"), ONCE)
    frame(may_add_nodes=False).keeps(loop("#2, yes"), "it would add nodes")


def test_a_scan_follows_its_axes_and_directions():
    frame("(float[3,2] x, float[3] s) => (float[3] y, float[3,2] z)").rewrites(
        """y, z = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = step (float[3] old, float[3] item) => (float[3] new, float[3] shown) {
                new = Sub(item, old)  shown = Neg(new)
            }>""",
        """a = Gather<axis=-1>(x, #1)  b = Sub(a, s)  c = Gather<axis=-1>(x, #0)  y = Sub(c, b)
        d = Neg(b)  e = Neg(y)  f = Unsqueeze(e, [1])  g = Unsqueeze(d, [1])
        z = Concat<axis=1>(f, g)""",
    )
