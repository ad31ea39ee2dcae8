"""Random settings and sizes, empty ones too: a type is never false where the runtime succeeds."""

import itertools
import random

import numpy as np
import pytest
from inferred import inferred

from fuzzing.soundness import DoesNotRun, Soundness

BOUNDS = [-(2**63), -(2**31), -9, -3, -2, -1, 0, 1, 2, 3, 9, 2**31 - 1, 2**40, 2**63 - 1]
SIZES = """
    n = Shape<end = 1>(x)
    m = Shape<start = 1, end = 2>(x)
"""


def check(text, shapes, opset=19):
    """Runs the graph on each shape of its input `x`, and returns how many runs succeeded."""
    try:
        soundness = Soundness(inferred(text, opset))
    except DoesNotRun:
        return 0
    runs = 0
    for shape in shapes:
        try:
            assert soundness.faults({"x": np.ones(shape, np.float32)}) == [], (text, shape)
            runs += 1
        except DoesNotRun:
            pass
    return runs


def constant(name, *numbers):
    return f"{name} = Constant<value_ints = {list(numbers)}>()\n"


def linear(name, rng):
    """Nodes that compute a * n + b * m + c."""
    a, b, c = rng.choice([-1, 0, 0, 1, 1, 2]), rng.choice([-1, 0, 0, 1]), rng.randint(-2, 2)
    return (
        constant(f"{name}a", a)
        + constant(f"{name}b", b)
        + constant(f"{name}c", c)
        + f"{name}n = Mul(n, {name}a) {name}m = Mul(m, {name}b)\n"
        + f"{name}s = Add({name}n, {name}m) {name} = Add({name}s, {name}c)\n"
    )


def on_matrices(body, largest=5, smallest=0):
    shapes = itertools.product(range(smallest, largest + 1), repeat=2)
    return check(f"g (float[n, m] x) => (float y) {{ {SIZES} {body} }}", shapes)


def slices(rng):
    body = constant("axis", 0) + constant("step", rng.choice([1, 1, 2, 3, -1, -2]))
    for name in "start", "end":
        body += linear(name, rng) if rng.random() < 0.5 else constant(name, rng.choice(BOUNDS))
    body += "once = Slice(x, start, end, axis, step) y = Slice(once, start, end, axis, step)"
    return on_matrices(body)


def static_slices(rng):
    body = constant("x5", 1, 2, 3, 4, 5) + constant("axis", 0)
    body += constant("step", rng.choice([1, 2, -1, -2, 2**63 - 1]))
    body += constant("start", rng.choice(BOUNDS)) + constant("end", rng.choice(BOUNDS))
    return on_matrices(body + "y = Slice(x5, start, end, axis, step)", largest=0)


def arithmetic(rng):
    names = ["n", "m", "p", "q", "k"]
    body = linear("p", rng) + linear("q", rng) + constant("k", rng.choice([-3, -2, 2, 3, 4]))
    for index in range(8):
        a, b = rng.choice(names), rng.choice(names)
        divisor = rng.choice(["k", "k", "positive"])
        body += rng.choice(
            [f"v{index} = {op}({a}, {b})" for op in ("Add", "Sub", "Mul", "Min", "Max")]
            + [f"v{index} = {op}({a}, {divisor})" for op in ("Div", "Div", "Mod", "Mod<fmod = 1>")]
            + [f"v{index} = {op}({a})" for op in ("Abs", "Neg")]
        )
        for op in "Equal", "Less", "GreaterOrEqual":
            body += f" {op}{index} = {op}(v{index}, {rng.choice(names)})\n"
        body += f"flag{index} = Cast<to = 9>(v{index})\n"
        names.append(f"v{index}")
    return on_matrices(constant("one", 1) + "positive = Add(m, one)" + body + "y = Identity(x)")


def reshapes(rng):
    entries = [rng.choice(["n", "m", "p", "nm", "minus", "zero", "two", "one"]) for _ in range(3)]
    body = linear("p", rng) + "nm = Mul(n, m)" + constant("minus", -1) + constant("zero", 0)
    body += constant("two", 2) + constant("one", 1)
    body += f"target = Concat<axis = 0>({', '.join(entries[: rng.randint(1, 3)])})"
    body += "guard = Div(n, p)"  # Nothing is promised for a computed 0, so fail such runs.
    return on_matrices(body + f"y = Reshape<allowzero = {rng.randint(0, 1)}>(x, target)", 6, 1)


def joins(rng):
    body = linear("p", rng) + linear("q", rng) + "pq = Concat<axis = 0>(p, q)"
    body += "other = ConstantOfShape(pq)" + constant("zero", 0) + constant("one", 1)
    return on_matrices(
        body
        + rng.choice(
            [
                # With rows but no columns, `other` would leave the result uninitialized.
                "guard = Div(n, q) y = Concat<axis = 0>(x, other)",
                "y = Add(x, other)",
                "y = Expand(x, pq)",
                "y = Tile(x, pq)",
                "y = MatMul(x, other)",
                "y = Squeeze(other)",
                "pads = Concat<axis = 0>(p, zero, q, one) y = Pad(x, pads)",
                "y, b = Split<num_outputs = 2>(other)",
                "y, b, c, d = Split<num_outputs = 4>(other)",
                "y, b = Split(x, pq)",
                "a = Squeeze(p) b = Squeeze(q) c = Constant<value_int = -2>() y = Range(a, b, c)",
                "a = Squeeze(p) b = Squeeze(q) c = Constant<value_int = 3>() y = Range(a, b, c)",
            ]
        )
    )


def windows(rng):
    op = rng.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
    kernel, stride = rng.randint(1, 4), rng.randint(1, 3)
    attrs = f"kernel_shape = [{kernel}], strides = [{stride}]"
    attrs += f", dilations = [{rng.choice([1, 1, 2])}]"
    if mode := rng.choice(["", "", "SAME_UPPER", "SAME_LOWER", "VALID"]):
        attrs += f', auto_pad = "{mode}"'
    else:
        attrs += f", pads = [{rng.randrange(kernel)}, {rng.randrange(kernel)}]"
    if op == "ConvTranspose":
        attrs += f", output_padding = [{rng.randrange(stride)}]"
    if "Pool" in op:
        attrs += f", ceil_mode = {rng.randint(0, 1)}"
    weights = f"<float[1, 1, {kernel}] w = {{{', '.join('1' * kernel)}}}>"
    body = f"{weights} {{ y = {op}<{attrs}>(x{'' if 'Pool' in op else ', w'}) }}"
    size = rng.randint(1, 9)
    runs = check(f"g (float[1, 1, {size}] x) => (float y) {body}", [(1, 1, size)])
    return runs + check(
        f"g (float[1, 1, n] x) => (float y) {body}", [(1, 1, n) for n in range(1, 12)]
    )


def resizes(rng):
    scales = [rng.choice([0.1, 0.25, 0.5, 0.6, 0.7, 1.0, 1.5, 2.0, 3.0]) for _ in range(2)]
    return on_matrices(f's = Constant<value_floats = {scales}>() y = Resize(x, "", s)', 10, 1)


GRAPHS = {
    slices: 20,
    static_slices: 20,
    arithmetic: 4,
    reshapes: 20,
    joins: 20,
    windows: 30,
    resizes: 2,
}


@pytest.mark.parametrize("effort", [1, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", GRAPHS)
def test_random_graphs(family, effort):
    runs = [family(random.Random(seed)) for seed in range(GRAPHS[family] * effort)]
    assert sum(map(bool, runs)) > len(runs) / 5
