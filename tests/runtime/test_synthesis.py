import numpy as np
import pytest
from text_models import noise, parse

from graphmill.formats.onnx import from_proto
from graphmill.runtime.comparison import is_telling
from graphmill.runtime.errors import RunError
from graphmill.runtime.samples import synthesize
from graphmill.runtime.session import open_session


def accepted(text, **weights):
    """The two samples that synthesis finds with onnxruntime as the judge."""
    model = parse(text, **weights)
    session = open_session(model.SerializeToString())

    def trial(sample):
        try:
            return float(all(map(is_telling, session.run(sample).values())))
        except RunError:
            return None

    first, second = synthesize(from_proto(model, infer=False), 0, trial)
    assert trial(first) == trial(second) == 1
    return first, second


def guessed(text, seed=0, **weights):
    """The first guesses, which no run has corrected."""
    return synthesize(from_proto(parse(text, **weights), infer=False), seed)


def test_dimensions_differ_from_each_other_and_between_samples():
    first, second = accepted("g (float[N,H,W] x) => (float[N,H,W] y) { y = Relu(x) }")
    assert len(set(first["x"].shape)) == len(set(second["x"].shape)) == 3
    assert all(a != b for a, b in zip(first["x"].shape, second["x"].shape, strict=True))


def test_the_seed_decides_the_values():
    text = "g (float[9] x) => (float[9] y) { y = Relu(x) }"
    one, again, other = (guessed(text, seed)[0]["x"].tolist() for seed in (1, 1, -1))
    assert one == again != other


def test_even_a_scalar_has_both_signs():
    first, second = guessed("g (float x) => (float y) { y = Relu(x) }")
    assert first["x"] > 0 > second["x"]


def test_equal_names_get_other_sizes_where_the_model_allows():
    _, free = accepted("g (float[L] a, float[L] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }")
    assert free["a"].shape != free["b"].shape
    first, second = accepted("g (float[L] a, float[L] b) => (float[L] y) { y = Add(a, b) }")
    assert first["a"].shape != second["a"].shape == second["b"].shape


def test_untried_samples_follow_the_names():
    text = "g (float[N,L] a, float[N,L] b) => (float[N,L] y) { y = Add(a, b) }"
    assert all(sample["a"].shape == sample["b"].shape for sample in guessed(text))


@pytest.mark.parametrize("dims", [("A,B", "C,D"), ("?,?", "?,?"), ("N,L", "L2")])
def test_other_names_get_equal_sizes_where_the_model_needs(dims):
    text = f"g (float[{dims[0]}] a, float[{dims[1]}] b) => (float[?,?] y) {{ y = Add(a, b) }}"
    first, second = accepted(text)
    assert first["a"].shape != second["a"].shape and min(first["b"].shape) > 1


@pytest.mark.parametrize("total", ["total", '"past + new"'])
def test_a_dimension_that_is_a_sum(total):
    text = f"""g (float[N,new] x, float[N,{total}] mask, float[N,past] cache) => (float[N,?] y) {{
        all = Concat<axis = 1>(cache, x)
        y = Mul(all, mask)
    }}"""
    for sample in accepted(text):
        assert sample["mask"].shape[1] == sample["x"].shape[1] + sample["cache"].shape[1]


def test_images_are_multiples_of_the_total_stride():
    text = """g (float[N,1,H,W] x) => (float[N,1,H,W] y) <float[4] scales = {1, 1, 32, 32}> {
        a = MaxPool<kernel_shape = [1, 1], strides = [4, 4]>(x)
        b = MaxPool<kernel_shape = [1, 1], strides = [8, 8]>(a)
        up = Resize(b, , scales)
        y = Add(x, up)
    }"""
    for sample in accepted(text):
        assert all(size % 32 == 0 and size > 32 for size in sample["x"].shape[2:])


def test_larger_sizes_when_small_ones_are_rejected():
    text = "g (float[N,1,T] x) => (float[N,1,?] y) { y = Conv(x, w) }"
    assert all(s["x"].shape[2] >= 400 for s in accepted(text, w=noise(1, 1, 400)))


def test_a_size_that_only_a_weight_tells():
    text = "g (float[N,K] x) => (float[N,3] y) { y = MatMul(x, w) }"
    first, second = accepted(text, w=noise(37, 3))
    assert first["x"].shape != second["x"].shape


def test_indices_stay_within_their_table_and_use_it():
    text = """g (int32[N,200] ids) => (float[?,4] y) <int64[1] flat = {-1}, int64 two = {2}> {
        row = Reshape(ids, flat)
        wide = Cast<to = 7>(row)
        shifted = Add(wide, two)
        y = Gather(table, shifted)
    }"""
    for sample in guessed(text, table=noise(30, 4)):
        assert (sample["ids"].min(), sample["ids"].max()) == (0, 27)


def test_masks_have_some_zeros_but_no_empty_row():
    text = """g (int64[N,L] mask, bool[N,L] flags) => (float[N,L] y) <float one = {1}> {
        real = Cast<to = 1>(mask)
        y = Sub(one, real)
    }"""
    for sample in guessed(text):
        for mask in sample.values():
            assert set(mask.ravel().tolist()) == {0, 1} and mask[:, 0].all()


def test_lengths_stay_within_the_sequences():
    text = """g (float[N,L] x, int64[N] lengths) => (bool[N,L] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] axes = {1}> {
        size = Shape<start = 1>(x)
        limit = Squeeze(size)
        steps = Range(zero, limit, one)
        column = Unsqueeze(lengths, axes)
        y = Less(steps, column)
    }"""
    for sample in guessed(text):
        assert sample["lengths"].min() > 0 and sample["lengths"].max() == sample["x"].shape[1]


def test_switches_take_both_branches():
    text = """g (int64 rate, bool flag) => (bool y) <int64 usual = {44100}> {
        same = Equal(rate, usual)
        y = Xor(same, flag)
    }"""
    first, second = guessed(text)
    assert first["rate"] == 44100 != second["rate"] and first["flag"] != second["flag"]


def test_settings_are_positive():
    text = """g (float[3] knobs) => (float y) <int64 one = {1}> { y = Gather(knobs, one) }"""
    assert all((sample["knobs"] > 0).all() for sample in guessed(text))


def test_inputs_that_are_parameters():
    accepted("""g (float[N,6] x, int64[1] k, int64[2] shape, int64[1] axes) => (float[?] y) {
        top, where = TopK(x, k)
        flat = Reshape(top, shape)
        y = ReduceSum<keepdims = 0>(flat, axes)
    }""")


def test_other_values_when_all_is_nan():
    first, _ = accepted("g (float[N] x) => (float[1] y) { roots = Sqrt(x) y = ReduceSum(roots) }")
    assert (first["x"] > 0).all()


def test_a_default_is_replaced_in_one_sample():
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 0}> { y = Mul(x, w) }"
    first, second = accepted(text)
    assert "w" not in first and (second["w"] != [1, 0]).all()


def test_a_default_that_cannot_be_replaced_stays():
    text = """g (float[4] x, int64[2] s) => (float[2,2] y) <int64[2] s = {2, 2}> {
        y = Reshape(x, s)
    }"""
    assert not any("s" in sample for sample in accepted(text))


@pytest.mark.parametrize(
    "dtype",
    [
        *("float16", "bfloat16", "double", "float8e5m2", "bool", "string", "int4", "uint4"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    ],
)
def test_element_types(dtype):
    first, _ = accepted(f"g ({dtype}[N,4] x) => (float[N,4] y) {{ y = Cast<to = 1>(x) }}")
    assert len(set(first["x"].ravel().tolist())) > 1


def test_sequences_optionals_and_unknown_ranks():
    first, second = accepted(
        """g (seq(float[N]) s, optional(float[2]) o, float[] x) => (float[?] y, bool z, float[] w) {
            y = ConcatFromSequence<axis = 0>(s)
            z = OptionalHasElement(o)
            w = Transpose<perm = [2, 0, 1]>(x)
        }"""
    )
    assert len(first["s"]) != len(second["s"]) and first["x"].ndim == 3
    assert isinstance(first["o"], np.ndarray) and second["o"] is None


def test_maps():
    first, _ = accepted("""g (map(string, float) m) => (float[1,2] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["0", "1"]>(m)
    }""")
    assert isinstance(first["m"], dict)


def test_the_search_ends():
    model = from_proto(parse("g (float[A,B,C] x, float[D,E] z) => (float[] y) { y = Add(x, z) }"))
    tried = []
    assert synthesize(model, 0, lambda sample: tried.append(None)) == []
    assert 20 < len(tried) < 200
