import numpy as np
import onnx
import pytest

import graphmill
from graphmill.testing import parse_proto

MASKED = parse_proto(
    """g (float[batch,length,4] x, float[batch,mask_length,1] mask) => (float[batch,length,4] y) {
        s = Shape(x) wide = Expand(mask, s) y = Mul(x, wide)
    }"""
)


def interface(model):
    return onnx.printer.to_text(model.graph).partition("\n")[0].rstrip(" {")


def sample(batch, length, mask_length):
    rng = np.random.default_rng(0)
    return {"x": rng.random((batch, length, 4)), "mask": rng.random((batch, mask_length, 1))}


@pytest.mark.parametrize(
    ("options", "x", "mask"),
    [
        ({"dim": "batch=1"}, "1,length,4", "1,mask_length,1"),
        ({"dim": {"length": 7, "mask_length": "length"}}, "batch,7,4", "batch,7,1"),
        ({"dim": ["length=mask_length", "mask_length=length"]}, "batch,length,4", "batch,length,1"),
        ({"input_shape": "x:37,?,4"}, "37,length,4", "batch,mask_length,1"),
        ({"input_shape": {"x": ["n", None, 4]}}, "n,length,4", "batch,mask_length,1"),
        ({"input_shape": "x:n,5,4", "dim": "batch=2"}, "2,5,4", "2,mask_length,1"),
        (
            {"passes": "set-input-shapes:shapes={x: [2, 3, 4]},dims={batch: 2}"},
            "2,3,4",
            "2,mask_length,1",
        ),
    ],
)
def test_sizes_are_set_and_verified_and_the_outputs_follow(options, x, mask):
    model, result = graphmill.optimize_model(MASKED, strict=True, **options)
    assert interface(model).startswith(f"g (float[{x}] x, float[{mask}] mask) => (float[")
    assert not result.warnings


def test_outputs_declare_what_follows_and_shapes_fold():
    model, result = graphmill.optimize_model(MASKED, dim=["batch=2", "length=5", "mask_length=5"])
    assert "=> (float[2,5,4] y)" in interface(model)
    assert "Shape" not in result.operators_after
    assert result.passes[-1].name == "declare-output-shapes"


def test_sizes_that_are_declared_equal_are_equal_in_inference_and_in_samples():
    source = parse_proto(
        """g (float[n] a, float[n] b) => (float[?] y, bool[1] same) {
            y = Concat<axis = 0>(a, b) p = Shape(a) q = Shape(b) same = Equal(p, q)
        }"""
    )
    assert "Equal" in graphmill.optimize_model(source)[1].operators_after
    _, result = graphmill.optimize_model(source, dim="n=n", strict=True)
    assert (result.operators_after, result.warnings) == ({"Concat": 1}, [])


def test_samples_that_fit_are_used_and_the_user_hears_of_the_others():
    samples = [sample(1, 3, 3), sample(2, 3, 1)]
    for dim, words in [
        ("batch=1", "only 1 of 2"),
        ("mask_length=length", "only 1 of 2"),
        ("batch=5", "synthesized"),
    ]:
        _, result = graphmill.optimize_model(MASKED, dim=dim, samples=samples, strict=True)
        [warning] = result.warnings
        assert words in warning
    assert not graphmill.optimize_model(MASKED, dim="length=3", samples=samples)[1].warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": "masc:1,2,1"}, 'no input "masc"; did you mean "mask"'),
        ({"input_shape": "pixels:1"}, 'it has "x", "mask"'),
        ({"dim": "bach=1"}, 'no input size named "bach"; did you mean "batch"'),
        ({"dim": "length=mask_lenght"}, 'did you mean "mask_length"'),
        ({"input_shape": "x:1,2"}, "give 3 sizes"),
        ({"input_shape": "x:1,2,5"}, "has fixed cannot change"),
        ({"input_shape": "x:1,2,?"}, "has fixed cannot change"),
        ({"input_shape": "x:1,2,4", "dim": "batch=2"}, 'while "batch" is 2'),
    ],
)
def test_unknown_names_and_conflicts_fail(options, message):
    with pytest.raises(graphmill.ModelError, match=message):
        graphmill.optimize_model(MASKED, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": "1,3"}, "write NAME:1,3,224,224"),
        ({"input_shape": "x:1,2.5"}, '"2.5" in "x:1,2.5" is neither'),
        ({"dim": "batch"}, "write NAME=SIZE"),
        ({"dim": "batch=-1"}, "is neither"),
        ({"dim": ["batch=1", "batch=2"]}, "two different values"),
        ({"verify": False, "strict": True}, "verification is off"),
    ],
)
def test_unreadable_requests_are_usage_errors(options, message):
    with pytest.raises(graphmill.UsageError, match=message):
        graphmill.optimize_model(MASKED, **options)


def test_a_name_may_hold_a_colon():
    source = parse_proto('g (float[N] "x:0") => (float[N] y) { y = Relu("x:0") }')
    assert "(float[3] y)" in interface(graphmill.optimize_model(source, input_shape="x:0:3")[0])


def test_in_a_folder_a_missing_name_is_a_warning_but_a_missing_cut_fails(tmp_path):
    (zoo := tmp_path / "zoo").mkdir()
    onnx.save(MASKED, zoo / "a.onnx")
    onnx.save(parse_proto("g (float[N] z) => (float[N] y) { y = Relu(z) }"), zoo / "b.onnx")
    options = graphmill.Options(direct=True, jobs=1, dim="batch=1", passes="simplify")
    a, b = graphmill.optimize(zoo, tmp_path / "out", options).models
    assert (a.status, a.warnings, b.status) == ("verified", [], "verified")
    assert b.warnings == ['the model has no input size named "batch"']
    a, b = graphmill.optimize(zoo, tmp_path / "out", options, outputs="wide").models
    assert (a.status, b.status) == ("verified", "failed")
