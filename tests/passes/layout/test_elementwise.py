from graph_text import Frame

from graphmill.passes.layout.elementwise import views_around_elementwise

LISTS = "int64[3] s = {-1, 2, 6}, int64[2] t = {-1, 12}, int64[3] u = {-1, 3, 4}"


def frame(constants="", x="float[N,12] x", y="float[?,?] y"):
    return Frame(views_around_elementwise, f"({x}) => ({y})", f"{LISTS}{constants}")


def test_inverse_views_cancel_around_an_activation():
    frame(", float h = {0.5}").rewrites(
        "a = Reshape(x, s) b = Sigmoid(a) c = Mul(a, b) d = Mul(c, h) y = Reshape(d, t)",
        "b = Sigmoid(x) c = Mul(x, b) y = Mul(c, h)",
    )


def test_other_views_become_one():
    frame(y="float[?,?,?] y").rewrites(
        "a = Reshape(x, s) b = Relu(a) y = Reshape(b, u)", "a = Reshape(x, u) y = Relu(a)"
    )


def test_a_constant_is_viewed_alike():
    frame(", float[2,6] c, float[12] d").rewrites(
        "a = Reshape(x, s) b = Add(a, c) y = Reshape(b, t)", "y = Add(x, d)"
    )


def test_a_constant_for_each_channel_follows_a_squeeze():
    g = frame(
        ", int64[1] i = {3}, float[3,1,1] c, float[3,1] d", "float[N,3,S] x", "float[?,?,?] y"
    )
    g.rewrites("a = Unsqueeze(x, i) b = Mul(a, c) y = Squeeze(b, i)", "y = Mul(x, d)")


def test_a_constant_that_the_view_would_repeat_stays():
    frame(", float[6] c").keeps(
        "a = Reshape(x, s) b = Add(a, c) y = Reshape(b, t)",
        "an operand would broadcast differently",
    )


def test_a_view_that_has_another_user_stays():
    frame(y="float[?,?] y, float[?,?,?] a").keeps(
        "a = Reshape(x, s) b = Relu(a) y = Reshape(b, t)", "no view would go"
    )


def test_no_view_goes_after_a_dequantization():
    frame(", float k = {0.5}", "float[1,12] x, int8[1,2,6] q").keeps(
        "a = Reshape(x, s) z = DequantizeLinear(q, k) b = Add(a, z) y = Reshape(b, t)",
        "an operand is dequantized",
    )
