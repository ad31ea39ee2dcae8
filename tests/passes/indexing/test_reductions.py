import pytest
from index_text import Inline

from graphmill.passes.indexing.reductions import concat_reduce, merge_reduces, reduce_view


def frame(rule, rank, dtype="float", **options):
    return Inline(rule, f"({dtype}[N,3,4] x) => ({dtype}[{','.join('?' * rank)}] y)", **options)


def test_a_view_becomes_keepdims():
    dropped = "r = ReduceSum<keepdims=0>(x, [1])  "
    kept = "y = ReduceSum<keepdims=1>(x, [1])"
    frame(reduce_view, 3).rewrites(dropped + "y = Unsqueeze(r, [1])", kept)
    frame(reduce_view, 3).rewrites(dropped + "y = Reshape(r, [-1,1,4])", kept)
    frame(reduce_view, 3).keeps(dropped + "y = Unsqueeze(r, [2])", "not exactly the reduced axes")
    frame(reduce_view, 2, "int64", opset=11).rewrites(
        "r = ArgMax<axis=-1>(x)  y = Squeeze<axes=[2]>(r)", "y = ArgMax<axis=-1, keepdims=0>(x)"
    )


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Prod", "L1", "L2", "LogSumExp", "Max"])
def test_like_reductions_merge(kind):
    frame(merge_reduces, 1, "int32" if kind == "Max" else "float").rewrites(
        f"r = Reduce{kind}<keepdims=0>(x, [1])  y = Reduce{kind}<keepdims=0>(r, [1])",
        f"y = Reduce{kind}<keepdims=0>(x, [1,2])",
    )


@pytest.mark.parametrize(
    ("dtype", "first", "second", "reason"),
    [
        ("float", "Sum", "Mean", "the reductions differ"),
        ("int32", "Mean", "Mean", "integers would round differently"),
        ("float", "Max", "Max", "a NaN could come or go"),
        ("float", "Sum", "Sum", "only some of the axes are kept"),
    ],
)
def test_reductions_that_stay_apart(dtype, first, second, reason):
    frame(merge_reduces, 2, dtype).keeps(
        f"r = Reduce{first}(x, [1])  y = Reduce{second}<keepdims=0>(r, [2])", reason
    )


def test_no_axes_may_mean_none():
    frame(merge_reduces, 3).keeps(
        "r = ReduceSum<noop_with_empty_axes=1>(x)  y = ReduceSum(r, [1])", "the axes are unknown"
    )


def test_the_extreme_of_a_stack():
    stack = """n = Neg(x)  a = Unsqueeze(x, [0])  b = Unsqueeze(n, [0])  c = Concat<axis=0>(a, b)
        y = ReduceMax<keepdims=0>(c, [0])"""
    frame(concat_reduce, 3, "int32").rewrites(stack, "n = Neg(x)  y = Max(x, n)")
    frame(concat_reduce, 3, ignore_nan=True).rewrites(stack, "n = Neg(x)  y = Max(x, n)")
    frame(concat_reduce, 3).keeps(stack, "a NaN could come or go")
    frame(concat_reduce, 3, "int32").keeps(
        "c = Concat<axis=1>(x, x)  y = ReduceMin(c, [1])",
        "not single elements of the only reduced axis",
    )
