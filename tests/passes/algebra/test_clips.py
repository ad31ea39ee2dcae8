from itertools import product

import pytest
from graph_text import Frame, edge_values, scalars

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Manager
from graphmill.passes.algebra.clips import merge_clips
from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing import parse_proto


def clips(dtype="float", opset=18):
    constants = scalars(dtype, minus=-1, zero=0, one=1, two=2, six=6)
    samples = [{"x": x} for x in edge_values(dtype)]
    signature = f"({dtype}[N] x) => ({dtype}[N] y)"
    return Frame(merge_clips, signature, constants, opset=opset, samples=samples)


@pytest.mark.parametrize("dtype", ["float", "float16", "double", "int32"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("t = Relu(x) y = Min(six, t)", "y = Clip(x, zero, six)"),
        ("t = Clip(x, minus, six) y = Relu(t)", "y = Clip(x, zero, six)"),
        ("t = Clip(x, minus, two) y = Clip(t, one, six)", "y = Clip(x, one, two)"),
        ("t = Relu(x) y = Max(t, minus)", "y = Relu(x)"),
        ("t = Max(x, minus) y = Relu(t)", "y = Relu(x)"),
        ("t = Relu(x) y = Clip(t, one, six)", "y = Clip(x, one, six)"),
        ("t = Min(x, one) y = Min(t, six)", "y = Min(x, one)"),
        ("t = Clip(x, minus, one) y = Clip(t, two, six)", "y = Clip(x, two, two)"),
        ("t = Min(x, one) y = Max(t, two)", "y = Clip(x, two, two)"),
        ("t = Clip(x, six, one) y = Max(t, two)", "y = Clip(x, two, two)"),
    ],
)
def test_two_clamps_are_one(before, after, dtype):
    clips(dtype).rewrites(before, after)


def test_bounds_are_attributes_in_old_opsets():
    before = "t = Clip<min = -1.0, max = 6.0>(x) y = Relu(t)"
    clips(opset=7).rewrites(before, "y = Clip<min = 0.0, max = 6.0>(x)")


@pytest.mark.parametrize(
    ("dtype", "opset"), [("float", 11), ("float16", 11), ("float16", 12), ("double", 13)]
)
def test_every_pair_keeps_infinities_and_nan(dtype, opset):
    frame = clips(dtype, opset)
    clamps = [
        "Relu(_)",
        "Clip(_)",
        "Clip(_, minus)",
        "Clip(_, , two)",
        "Min(_, six)",
        "Max(_, one)",
    ]
    manager = Manager()
    manager.register_pass(merge_clips)
    for first, second in product(clamps, repeat=2):
        nodes = f"t = {first.replace('_', 'x')} y = {second.replace('_', 't')}"
        source = parse_proto(frame.text(nodes), opset=opset)
        model = from_proto(source)
        manager.run_passes(model)
        verdict = verify_protos(source, to_proto(model), Settings(), frame.options["samples"])
        assert (len(model.nodes()), verdict.outcome) == (1, Outcome.EQUAL), nodes


def test_large_integer_bounds_are_exact():
    constants = scalars("int64", low=2**62 + 1, high=2**62 + 3)
    frame = Frame(merge_clips, "(int64[N] x) => (int64[N] y)", constants)
    frame.rewrites("t = Max(x, low) y = Min(t, high)", "y = Clip(x, low, high)")


VECTORS = Frame(
    merge_clips,
    "(float[N,2] x, float bound) => (float[N,2] y, float bound)",
    """float[2] a = {-1, 0.5}, float[2] b = {0, -inf}, float[2] most = {0, 0.5},
       float[2] least = {-1, -inf}, float none = {nan}""",
)


def test_vectors_of_one_operator_merge():
    VECTORS.rewrites("t = Max(x, a) y = Max(b, t)", "y = Max(x, most)")
    VECTORS.rewrites("t = Min(x, a) y = Min(t, b)", "y = Min(x, least)")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("t = Max(x, b) y = Min(t, a)", "Clip needs scalars"),
        ("t = Relu(x) y = Clip(t, bound)", "a bound is not constant"),
        ("t = Relu(x) y = Min(t, bound)", "b is not a constant"),
        ("t = Relu(x) y = Min(t, none)", "a bound is NaN"),
    ],
)
def test_clamps_stay(nodes, reason):
    VECTORS.keeps(nodes, because=reason)


def test_bound_that_adds_an_axis_stays():
    frame = Frame(merge_clips, "(float[N] x) => (float[1,N] y)", "float[1,1] c = {6}")
    frame.keeps("t = Relu(x) y = Min(t, c)", because="Clip needs scalars")


def test_old_opsets_have_no_clip_of_doubles():
    nodes = "t = Relu(x) y = Min(t, six)"
    clips("double", 11).keeps(nodes, because="the runtime has no kernel for this type")


def test_clamps_of_unknown_type_stay():
    frame = clips()
    frame.head = f'<ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]> {frame.head}'
    nodes = "f = com.microsoft.Gelu(x) t = Relu(f) y = Clip(t)"
    frame.keeps(nodes, because="element type is unknown")
