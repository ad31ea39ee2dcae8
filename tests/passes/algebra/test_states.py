import pytest
from graph_text import Frame

from graphmill.passes.algebra.states import eliminate_zero_state


def frame(gates):
    constants = f"""float[1,{gates},3] w, float[1,{gates},1] r, float[1,2,1] zeros = {{0, 0}},
        int64[3] both = {{2, 2, 1}}"""
    signature = "(float[T,2,3] x, float[1,2,1] state) => (float[1,2,1] y)"
    return Frame(eliminate_zero_state, signature, constants, opset=14)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_constant_state_of_zeros_goes(op, gates):
    layer = f"all, y = {op}<hidden_size = 1>"
    frame(gates).rewrites(f"{layer}(x, w, r, , , zeros)", f"{layer}(x, w, r)")
    frame(gates).keeps(f"{layer}(x, w, r, , , state)", "no state is known to be zero")


def test_a_part_of_a_fill_goes_and_the_other_state_stays():
    layer = "h, c = Split<axis = 0>(f) all, y = LSTM<hidden_size = 1>(x, w, r, , , h, state)"
    frame(4).rewrites(
        "f = ConstantOfShape(both) " + layer,
        "all, y = LSTM<hidden_size = 1>(x, w, r, , , , state)",
    )
    ones = "f = ConstantOfShape<value = float[1] {1}>(both) "
    frame(4).keeps(ones + layer, "no state is known to be zero")
