from graph_text import Frame

from graphmill.passes.linear.pointwise import matmul_to_conv

CONSTANTS = """float[3,4] w, float[4] b, float[6,4] grid, float[4,3,1] line, float[4,3,1,1] square,
    int64[3] flat = {0, 3, 6}, int64[4] image = {0, 4, 2, 3}, int64[4] turned = {0, 4, 3, 2}"""
IMAGE = Frame(matmul_to_conv, "(float[N,3,2,3] x) => (float[N,4,?,?] y)", CONSTANTS)


def signal(length=6, dtype="float"):
    signature = f"({dtype}[N,3,{length}] x) => (float[?,?,?] y)"
    return Frame(matmul_to_conv, signature, CONSTANTS + ", float scale = {0.5}")


def layer(x="x", y="y", bias="b", back="0, 2, 1"):
    return f"""t = Transpose<perm = [0, 2, 1]>({x}) p = MatMul(t, w) s = Add({bias}, p)
        {y} = Transpose<perm = [{back}]>(s) """


def test_a_layer_between_transposes_is_a_conv():
    signal().rewrites(layer(), "y = Conv(x, line, b)")
    IMAGE.rewrites(
        "t = Transpose<perm = [0, 2, 3, 1]>(x) p = MatMul(t, w) y = Transpose<perm = [0,3,1,2]>(p)",
        "y = Conv(x, square)",
    )


def test_flattened_pixels_are_taken_as_they_were():
    nodes = "f = Reshape(x, flat) " + layer("f", "r")
    IMAGE.rewrites(nodes + "y = Reshape(r, image)", "y = Conv(x, square, b)")
    IMAGE.rewrites(
        nodes + "y = Reshape(r, turned)",
        "f = Reshape(x, flat) r = Conv(f, line, b) y = Reshape(r, turned)",
    )


def test_the_image_may_have_any_size():
    frame = Frame(
        matmul_to_conv,
        "(float[N,3,H,W] x) => (float[N,4,H,W] y)",
        CONSTANTS + ", float[3,3,1,1] first, int64[3] rest = {0, 3, -1}, int64[2] lead = {0, 4}",
    )
    target = "size = Shape<start = 2>(x) to = Concat<axis = 0>(lead, size) y = Reshape(r, to)"
    frame.rewrites(
        "c = Conv(x, first) f = Reshape(c, rest) " + layer("f", "r") + target,
        "c = Conv(x, first) y = Conv(c, square, b)",
    )


def test_near_misses():
    signal().keeps(layer(back="1, 2, 0"), "the product is not over the channels")
    signal().keeps(layer(bias="grid"), "constant is not per channel")
    signal("L").keeps(layer(), "the result may be empty")
    dequantized = "d = DequantizeLinear(x, scale) " + layer("d")
    signal(dtype="int8").keeps(dequantized, "the product is quantized")
