import numpy as np
import onnx
import pytest
from lowered import lower, run

from graphmill.formats.onnx import to_proto
from graphmill.ir import DType
from graphmill.ir.builder import Builder
from graphmill.passes import PassRefused
from graphmill.passes.low_precision.lowering.edits import supersede
from graphmill.passes.low_precision.toolkit.limits import Limits
from graphmill.testing import parse_model


def lowered(limits, levels, *, opset=18, to=None, data="x", blocks=(0, 0), **options):
    """The operators of a FakeQuantize, once its results are checked against the definition."""
    model = parse_model(
        f"""g (float[2,32] x) => ({to or "float"}[2,32] y, float[2,32] source) <float[2,32] w> {{
            y = Cast<to = {int(to or 1)}>({data})
            source = Identity({data})
        }}""",
        opset=opset,
    )
    cast, m = model.nodes()[0], Builder(model)
    arrays = [np.asarray(limit, np.float64) for limit in limits]
    supersede(m, [cast], Limits(*arrays, levels, *blocks).stage(m, cast.inputs[0], to=to))
    lower(model, **options)
    onnx.checker.check_model(proto := to_proto(model), full_check=True)
    outputs = run(proto, optimize=True)
    il, ih, ol, oh = (np.repeat(a, blocks[1], 1) if blocks[1] else a for a in arrays)
    x, width = outputs["source"], np.where(il == ih, 1, ih - il)
    share = np.where(il == ih, x > il, (np.clip(x, il, ih) - il) / width)
    expected = ol + np.rint(share * (levels - 1)) * (oh - ol) / (levels - 1)
    np.testing.assert_allclose(outputs["y"], expected, atol=1e-5)
    return [node for node in model.nodes() if node.op != "Identity"]


def ops(*arguments, **options):
    return " ".join(
        node.op.removesuffix("uantizeLinear") for node in lowered(*arguments, **options)
    )


def test_on_the_grid():
    assert ops([-1.28, 1.27] * 2, 256) == "Q Deq"
    assert ops([[[0], [-1]], [[2.55], [4.1]]] * 2, 256) == "Q Deq"
    assert ops([0, 2.55, -2, 3.1], 256) == "Q Deq"


def test_fewer_levels_need_a_clip():
    assert ops([-1, 0.5] * 2, 16) == "Q Clip Deq"
    assert ops([-1, 0.5] * 2, 16, opset=11) == "Max Min Q Deq"
    assert ops([-1, 1] * 2, 1001, opset=21).count("Q") == 1


def test_symmetric_levels_have_no_zero_point():
    quantizer = lowered([-1.27, 1.27] * 2, 255, symmetric=True)[0]
    assert (quantizer.output.dtype, quantizer.inputs[2].fill()) == (DType.INT8, 0)


@pytest.mark.parametrize(
    ("limits", "levels", "opset"),
    [
        ([-1, 1, -1, 1], 256, 18),
        ([0.3, 0.3, -1, 1], 2, 18),
        ([[[0], [-1]], [[2.55], [4.1]]] * 2, 256, 12),
    ],
)
def test_off_the_grid_the_formula_is_written(limits, levels, opset):
    written = ops(limits, levels, opset=opset).split()
    assert "Round" in written
    assert "Q" not in written


def test_an_opset_without_rounding_is_refused():
    with pytest.raises(PassRefused, match="needs opset 11"):
        ops([-1, 1, -1, 1], 256, opset=10)


def test_quantizers():
    assert ops([-1.28, 1.27, -128, 127], 256, to=DType.INT8) == "Q"
    assert ops([-1, 1, 0, 255], 256, to=DType.UINT8).endswith("Round Cast")


def test_constants_become_integers():
    [view] = lowered([-1.27, 1.27] * 2, 255, data="w")
    assert view.inputs[0].dtype is DType.INT8
    low = np.array([[-0.8, -0.4], [-0.3, 0]])
    [view] = lowered([low, low + 1.5] * 2, 16, data="w", blocks=(1, 16), opset=21)
    assert (view.inputs[0].dtype, view.attrs["block_size"]) == (DType.UINT4, 16)
