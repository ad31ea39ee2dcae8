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
