import numpy as np
import onnx
import pytest
from plain_runs import run_plainly
from single_pass import operators, run_pass

from graphmill.formats.onnx import from_proto, to_proto
from graphmill.passes import Manager
from graphmill.passes.common import CommonOptimizations
from graphmill.passes.decompositions.layout import decompose_layout
from graphmill.testing import parse_model, parse_proto

CONSTANTS = "<int64 k = {-1}, int64[5] t = {2, 1, 1, 4, 1}>"


@pytest.mark.parametrize("declared", ["2,8,{},6", "N,8,{},6", "N,C,H,W"])
@pytest.mark.parametrize(
    ("node", "height", "rank"),
    [
        ("DepthToSpace<blocksize=2>(x)", 4, 4),
        ('DepthToSpace<blocksize=2, mode="CRD">(x)', 4, 4),
        ("SpaceToDepth<blocksize=2>(x)", 4, 4),
        ("Flatten<axis=-2>(x)", 4, 2),
        ("Flatten<axis=0>(x)", 4, 2),
        ("Flatten<axis=2>(x)", 0, 2),
        ("Expand(x, t)", 1, 5),
        ("Expand(x, t)", 4, 5),
        ("Trilu(x)", 4, 4),
        ("Trilu<upper=0>(x, k)", 4, 4),
    ],
)
def test_the_operator_goes_and_its_result_stays(node, height, rank, declared):
    head = f"g (float[{declared.format(height)}] x) => (float[{','.join('?' * rank)}] y)"
    source = parse_proto(f"{head} {CONSTANTS} {{ y = {node} }}")
    model = from_proto(source)
    assert run_pass(decompose_layout, model).changed
    assert source.graph.node[0].op_type not in operators(model)
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    feeds = {"x": np.random.default_rng(0).random((2, 8, height, 6), np.float32)}
    np.testing.assert_array_equal(
        run_plainly(result, feeds)[0], run_plainly(source, feeds)[0], strict=True
    )


def test_a_boolean_triangle_needs_no_where():
    source = parse_proto("g (bool[N,M] x) => (bool[N,M] y) { y = Trilu(x) }")
    model = from_proto(source)
    run_pass(decompose_layout, model)
    x = np.ones((3, 4), bool)
    np.testing.assert_array_equal(run_plainly(to_proto(model), {"x": x})[0], np.triu(x))


def test_enabling_it_switches_off_the_inverse():
    model = parse_model(
        "g (float[1,4,2,3] x) => (float[1,1,4,6] y) { y = DepthToSpace<blocksize=2>(x) }"
    )
    manager = Manager()
    manager.register_pass(CommonOptimizations)
    manager.get_pass_config().enable("decompose-layout")
    manager.run_passes(model)
    assert operators(model) == ["Reshape", "Transpose", "Reshape"]
