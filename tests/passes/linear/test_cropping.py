import pytest
from graph_text import Frame

from graphmill.passes.linear.cropping import conv_crop


def frame(start, end, axis=2, step=1, length=12):
    bounds = {"start": start, "end": end, "axis": axis, "step": step}
    constants = ", ".join(f"int64[1] {name} = {{{n}}}" for name, n in bounds.items())
    signature = f"(float[N,2,{length}] x) => (float[N,?,?] y)"
    return Frame(conv_crop, signature, constants + ", float[2,2,4] w, float[2] b")


def cropped(conv):
    return f"c = {conv}(x, w, b) y = Slice(c, start, end, axis, step)"


@pytest.mark.parametrize(
    ("op", "stride", "start", "end", "pads"),
    [
        ("Conv", 1, 0, -3, "3, 0"),
        ("Conv", 1, 2, 99, "1, 3"),
        ("Conv", 2, 1, -1, "1, 1"),
        ("ConvTranspose", 2, 1, -2, "4, 5"),
    ],
)
def test_a_trimmed_border_becomes_padding(op, stride, start, end, pads):
    frame(start, end).rewrites(
        cropped(f"{op}<pads = [3, 3], strides = [{stride}]>"),
        f"y = {op}<pads = [{pads}], strides = [{stride}]>(x, w, b)",
    )


def test_a_dynamic_length_must_be_known_to_remain():
    conv = cropped("Conv<pads = [3, 3]>")
    frame(0, -2, length="L").rewrites(conv, "y = Conv<pads = [3, 1]>(x, w, b)")
    frame(0, -3, length="L").keeps(conv, "the result may be empty")


def test_other_slices_stay():
    conv = cropped("Conv<pads = [3, 3]>")
    for other in frame(0, 1, axis=1), frame(0, -1, step=2), frame(0, 2, length="L"):
        other.keeps(conv, "the Slice does not trim a spatial border")
    frame(4, 99).keeps(conv, "more is trimmed than was padded")
    frame(1, 99).keeps(cropped('Conv<auto_pad = "SAME_UPPER">'), "the padding is not explicit")
