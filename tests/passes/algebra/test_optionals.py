import numpy as np
import pytest
from graph_text import Frame

from graphmill.passes.algebra.optionals import eliminate_optional

NOTHING = "o = Optional<type = float[2]>()"


@pytest.mark.parametrize(
    ("nodes", "answer", "opset"),
    [
        ("o = Optional(x) h = OptionalHasElement(o)", "yes", 15),
        (f"{NOTHING} h = OptionalHasElement(o)", "no", 15),
        ("h = OptionalHasElement(x)", "yes", 18),
        ("h = OptionalHasElement()", "no", 18),
    ],
)
def test_known_presence_is_a_constant(nodes, answer, opset):
    constants = "bool yes = {1}, bool no = {0}"
    frame = Frame(eliminate_optional, "(float[2] x) => (bool y)", constants, opset=opset)
    frame.rewrites(f"{nodes} y = Not(h)", f"y = Not({answer})")


@pytest.mark.parametrize(
    "nodes", ["o = Optional(x) t = OptionalGetElement(o)", "t = OptionalGetElement(x)"]
)
def test_present_element_is_read_directly(nodes):
    frame = Frame(eliminate_optional, "(float[N] x) => (float[N] y)")
    frame.rewrites(f"{nodes} y = Abs(t)", "y = Abs(x)")


def test_optional_input_stays():
    signature, samples = "(optional(float[2]) o) => (bool y)", [{"o": np.ones(2, np.float32)}]
    frame = Frame(eliminate_optional, signature, samples=samples)
    frame.keeps("y = OptionalHasElement(o)", because="the presence is unknown")


def test_read_of_an_absent_element_stays():
    Frame(eliminate_optional, "(float[2] x) => (float[2] y)", "bool no = {0}").keeps(
        f"""y = If(no) <
            then_branch = a () => (float[2] t) {{ {NOTHING} t = OptionalGetElement(o) }},
            else_branch = b () => (float[2] e) {{ e = Neg(x) }}>""",
        because="the element is absent",
    )
