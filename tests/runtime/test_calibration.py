import numpy as np
import pytest
from text_models import parse

from graphmill.formats.onnx import from_proto
from graphmill.ir.store import graph_digest
from graphmill.runtime import calibration
from graphmill.runtime.calibration import Request, collect
from graphmill.runtime.errors import RunError, SampleError
from graphmill.runtime.samples.calibration import calibration_series, hold_out, spool, stored_in
from graphmill.runtime.samples.series import Series, digest_of
from graphmill.runtime.session import open_session


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def shifted():
    text = "g (float[N,4] x) => (float[N,4] y) { t = Add(x, b) y = Relu(t) }"
    model = from_proto(parse(text, b=np.float32([0, 1, -1, 1000])))
    return model, model.nodes()[0].output


SAMPLES = [{"x": normal(rows, 4, seed=rows) * rows} for rows in (1, 3, 0, 700, 20)]
SHIFTED = np.concatenate([sample["x"] for sample in SAMPLES]) + np.float32([0, 1, -1, 1000])


def test_streamed_statistics_are_those_of_all_samples_together():
    model, t = shifted()
    digest = graph_digest(model)
    seen = collect(model, {t: Request(axis=-1, histogram=True, covariance=True)}, SAMPLES)[t]
    assert seen.count == seen.rows == len(SHIFTED)
    np.testing.assert_array_equal([seen.minimum, seen.maximum], [SHIFTED.min(0), SHIFTED.max(0)])
    np.testing.assert_allclose(seen.mean, SHIFTED.mean(0, dtype=float), atol=1e-2)
    np.testing.assert_allclose(seen.variance, SHIFTED.var(0, dtype=float), rtol=1e-4)
    np.testing.assert_allclose(seen.positive, (SHIFTED > 0).mean(0))
    np.testing.assert_allclose(seen.covariance, np.cov(SHIFTED.T, bias=True), rtol=1e-3, atol=1)
    counts, _ = np.histogram(SHIFTED, len(seen.histogram), (-seen.bound, seen.bound))
    np.testing.assert_array_equal(seen.histogram, counts)
    assert graph_digest(model) == digest


@pytest.mark.parametrize(
    ("attributes", "groups"),
    [
        ("pads = [1, 0, 2, 1], strides = [2, 1]", 1),
        ("dilations = [2, 1], group = 2", 2),
        ('auto_pad = "SAME_LOWER", strides = [2, 1]', 1),
        ('auto_pad = "SAME_UPPER", strides = [1, 3]', 1),
    ],
)
def test_patches_predict_the_mean_and_variance_of_a_convolution(attributes, groups):
    weights = normal(groups, 4 // groups, 3, 2)
    text = f"g (float[2,4,8,7] x) => (float[2,C,H,W] y) {{ y = Conv<{attributes}>(x, w) }}"
    proto = parse(text, w=weights)
    model = from_proto(proto)
    [conv], samples = model.nodes(), [{"x": normal(2, 4, 8, 7, seed=n) + 1} for n in range(3)]
    seen = collect(model, {conv: Request(axis=1, covariance=True, window=conv)}, samples)[conv]
    session = open_session(proto.SerializeToString())
    y = np.concatenate([session.run(sample)["y"] for sample in samples])
    w = weights.reshape(groups, -1)
    covariance = seen.covariance.reshape(groups, w.shape[1], -1)
    np.testing.assert_allclose((seen.row_mean * w).sum(1), y.mean((0, 2, 3)), atol=1e-4)
    variance = np.einsum("gi,gij,gj->g", w, covariance, w)
    np.testing.assert_allclose(variance, y.var((0, 2, 3)), rtol=1e-4)


def test_ranges_cut_an_outlier_unless_they_are_min_max():
    model, _ = shifted()
    x, values = model.inputs[0], normal(100_000, 4)
    values[0, 0] = 20
    seen = collect(model, {x: Request(histogram=True)}, [{"x": values}])[x]
    assert seen.range("minmax") == (values.min(), 20)
    assert 4 < seen.range("percentile")[1] < 4.6
    assert 4 < seen.range("mse")[1] < 19


def test_masks_overflow_nothing():
    model, _ = shifted()
    x, lowest = model.inputs[0], np.finfo(np.float32).min
    samples = [{"x": np.float32([[lowest, 1, 2, 3]])}, {"x": np.float32([[-np.inf, 1, 2, 3]])}]
    assert np.isfinite(collect(model, {x: Request()}, samples[:1])[x].variance).all()
    seen = collect(model, {x: Request(histogram=True)}, samples)[x]
    assert (seen.minimum, seen.histogram.sum()) == (-np.inf, 7)


class Counted(Series):
    def __init__(self, samples):
        digests = [digest_of([sample]) for sample in samples]
        super().__init__([sample.copy for sample in samples], digests, labels=digests)
        self.rounds = 0

    def __iter__(self):
        self.rounds += 1
        return super().__iter__()


def test_statistics_are_collected_once_and_again_after_damage(tmp_path):
    samples = Counted(SAMPLES)

    def covariance(series):
        model, t = shifted()
        return collect(model, {t: Request(axis=1, covariance=True)}, series, tmp_path)[t].covariance

    first = covariance(samples)
    np.testing.assert_array_equal(covariance(samples), first)
    assert samples.rounds == 1
    for suffix in ("npy", "npz"):
        [entry] = tmp_path.glob(f"*.{suffix}")
        entry.write_bytes(entry.read_bytes()[:-8] + b"damaged!" * (suffix == "npy"))
        np.testing.assert_array_equal(covariance(samples), first)
    assert samples.rounds == 3
    assert not np.array_equal(covariance(samples[:2]), first)


def test_covariances_beyond_the_memory_limit_wait_for_another_round(monkeypatch):
    monkeypatch.setattr(calibration, "_COVARIANCE_BYTES", 150)
    (model, _), samples = shifted(), Counted(SAMPLES)
    values = [model.inputs[0], *(node.output for node in model.nodes())]
    seen = collect(model, dict.fromkeys(values, Request(axis=1, covariance=True)), samples)
    assert (list(seen), samples.rounds) == (values, 2)


def test_what_no_run_shows_has_no_statistics():
    text = """g (float[N,4] x, bool c) => (float[N,4] y) { y = If(c) <
        then_branch = a () => (float[N,4] p) { p = Relu(x) },
        else_branch = b () => (float[N,4] q) { q = Neg(x) }> }"""
    model = from_proto(parse(text))
    requests = {node.output: Request() for node in model.walk()}
    assert list(collect(model, requests, [SAMPLES[0] | {"c": np.array(True)}])) == model.outputs
    assert collect(model, requests, []) == {}
    with pytest.raises(RunError, match="does not run on its calibration samples"):
        collect(model, requests, SAMPLES)


def test_random_operators_draw_alike_each_time():
    model = from_proto(parse("g (float[N,4] x) => (float[N,4] y) { y = RandomNormalLike(x) }"))
    y = model.outputs[0]
    assert len({collect(model, {y: Request()}, SAMPLES)[y].mean.item() for _ in range(2)}) == 1
    assert "seed" not in y.producer.attrs


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": normal(1, 4)}, '"z" is not an input; the model takes "x"'),
        ({"x": normal(1, 5)}, r'"x" has the shape \[1,5\], but the model takes float\[N,4\]'),
        ({"x": np.full((1, 4), 1e300)}, '"x" holds float64 values that do not fit'),
        ({"x": np.full((1, 4), np.nan)}, '"x" holds NaN'),
    ],
)
def test_a_bad_sample_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "3.npz", **arrays)
    with pytest.raises(SampleError, match=f"/3.npz: {message}"):
        calibration_series(stored_in([tmp_path / "3.npz"]), shifted()[0])


def test_an_iterable_may_reuse_its_buffer_and_be_of_a_wider_type(tmp_path):
    def samples():
        buffer = np.zeros((1, 4))
        for number in range(9):
            buffer[:] = number
            yield {"x": buffer}

    calibrating, held = hold_out(calibration_series(spool(samples(), tmp_path), shifted()[0]))
    assert [sample["x"][0, 0] for sample in held] == [3, 8]
    assert [sample["x"][0, 0] for sample in calibrating] == [0, 1, 2, 4, 5, 6, 7]
    assert held[0]["x"].dtype == np.float32
