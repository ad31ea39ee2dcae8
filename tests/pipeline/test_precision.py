import json

import numpy as np
import onnx
import pytest
from text_models import parse

import graphmill
from graphmill import ModelError, Options, Status, UsageError, optimize_model
from graphmill.pipeline.direct import build_directly
from graphmill.planning.plan import make_plan
from graphmill.planning.results import ZooResult
from graphmill.reports.summary import print_summary
from graphmill.reports.terminal import Terminal
from graphmill.runtime.accuracy import EXACT, Yardstick
from graphmill.runtime.session import open_session
from graphmill.runtime.subject import Subject
from graphmill.runtime.verdict import Settings

WIDTH = 64


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def branches(scales=(1, 1, 1)):
    """The error of each product counts as much as its scale."""
    text = f"""g (float[N,T,{WIDTH}] x) => (float[N,T,{WIDTH}] y) {{
        [first] a = MatMul(x, wa) [second] b = MatMul(x, wb) [third] c = MatMul(x, wc)
        p = Relu(a) q = Abs(b) r = LeakyRelu(c) y = Sum(p, q, r) }}"""
    weights = [normal(WIDTH, WIDTH, seed=seed) * scale for seed, scale in enumerate(scales)]
    return parse(text, **dict(zip(("wa", "wb", "wc"), weights, strict=True)))


def samples(count=12):
    return [{"x": normal(1, 16, WIDTH, seed=10 + number)} for number in range(count)]


def sqnr(model, other, feeds):
    sessions = [open_session(m.SerializeToString(), optimize=True) for m in (model, other)]
    want, got = (np.float64([s.run(sample)["y"] for sample in feeds]) for s in sessions)
    return 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())


def save(folder, model, calibration):
    (folder / "net.calibration").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "net.onnx")
    for number, sample in enumerate(calibration):
        np.savez(folder / "net.calibration" / f"{number:02}.npz", **sample)
    return folder / "net.onnx"


def build(source, **options):
    plan = make_plan(source, source.parent / "out" / source.name, Options(**options))
    return plan.settled[0] if plan.settled else build_directly(plan.stale[0], 1)


@pytest.mark.parametrize(
    ("precision", "size", "integer"),
    [
        ("int8", 0.4, True),
        ("int8-dynamic", 0.4, True),
        ("int8-weights", 0.4, False),
        ("int4-weights", 0.3, False),
        ("fp16", 0.55, False),
    ],
)
def test_each_precision_reports_what_was_measured(precision, size, integer):
    source = branches()
    model, result = optimize_model(source, precision=precision, calibration=iter(samples()))
    figures = result.low_precision
    assert (result.status, result.disabled_rules, figures.returned) == (Status.VERIFIED, [], [])
    assert figures.sqnr == pytest.approx(sqnr(source, model, samples()[3::4]), abs=0.01)
    assert (figures.samples, figures.held_out) == (3, precision != "fp16")
    assert figures.size < size
    assert figures.latency > 0
    assert [kernel.integer for kernel in figures.kernels] == [integer] * 3
    assert all(kernel.integer or kernel.reason for kernel in figures.kernels)


def test_the_budget_returns_the_one_layer_that_matters():
    source = branches((0.01, 1, 0.01))
    model, result = optimize_model(source, precision="int8-weights", min_sqnr=65)
    assert result.low_precision.returned == ["second"]
    assert sqnr(source, model, samples()) > 65
    reasons = {layer.name: layer.reason for layer in result.low_precision.layers}
    assert (reasons["first"], "budget" in reasons["second"]) == (None, True)
    assert any("1 of 3 layers went back to float" in line for line in result.warnings)
    assert any("synthesized" in line for line in result.warnings)


@pytest.mark.parametrize(("columns", "count"), [(2, 32), (512, 2)])
def test_a_model_with_few_outputs_is_measured_on_more_made_up_samples(columns, count):
    text = f"g (float[1,{WIDTH}] x) => (float[1,{columns}] y) {{ y = MatMul(x, w) }}"
    _, result = optimize_model(parse(text, w=normal(WIDTH, columns)), precision="int8-weights")
    assert result.low_precision.samples == count


def test_layers_that_decide_the_size_of_an_output_are_the_first_suspects():
    text = f"""g (float[N,T,{WIDTH}] x) => (float[N,T,{WIDTH}] y, float[L] ticks)
        <float zero = {{0}}, float one = {{1}}> {{
        [timer] a = MatMul(x, wa) [loud] y = MatMul(x, wb)
        size = ReduceL1<keepdims = 0>(a) ticks = Range(zero, size, one) }}"""
    loud = normal(WIDTH, WIDTH, seed=1) ** 3  # Its outliers give it the larger error.
    source = parse(text, wa=normal(WIDTH, WIDTH) * 10, wb=loud)
    _, result = optimize_model(source, precision="int8-weights", calibration=samples())
    assert result.low_precision.returned == ["timer"]


def test_a_budget_that_nothing_meets_fails_with_the_figures():
    with pytest.raises(ModelError, match=r'"y" has an SQNR of \d+\.\d dB \(at least 120 needed'):
        optimize_model(branches(), precision="int8-weights", min_sqnr=120)


def test_the_budget_may_be_a_metric():
    source, feed = branches((0.01, 0.01, 1)), samples(1)[0]
    truth = open_session(source.SerializeToString()).run(feed)["y"]

    def closeness(run):
        return -np.abs(run(feed)["y"] - truth).max()

    _, result = optimize_model(source, precision="int8-weights", metric=closeness, max_drop=0.02)
    figures = result.low_precision
    assert figures.returned == ["third"]
    assert -0.02 < figures.metric_after < figures.metric_before


def test_nodes_stay_float_by_name_or_type():
    _, result = optimize_model(branches(), precision="int8-dynamic", keep_float="*ir*")
    assert [k.reason for k in result.low_precision.kernels if not k.integer] == ["excluded"] * 2
    with pytest.raises(ModelError, match="leaves nothing quantized: excluded, for 3 of 3 layers"):
        optimize_model(branches(), precision="int8-dynamic", keep_float="MatMul")


@pytest.mark.parametrize("name", ["MatMul", "*", "[a-z]*", "!", "]"])
def test_a_layer_goes_back_alone_whatever_its_name(name):
    source = branches((0.01, 1, 0.01))
    source.graph.node[1].name = name
    _, result = optimize_model(source, precision="int8-weights", min_sqnr=65)
    assert [layer.name for layer in result.low_precision.layers if not layer.quantized] == [name]
    assert not any("keeps nothing" in line for line in result.warnings)


@pytest.mark.parametrize("precision", ["int8", "int8-weights", "fp16"])
def test_a_fused_layer_answers_to_its_parts_and_a_typo_gets_a_warning(precision):
    text = f"""g (float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{
        [product] a = MatMul(x, w) [bias] b = Add(a, c) r = Relu(b) [last] y = MatMul(r, v) }}"""
    source = parse(text, w=normal(WIDTH, WIDTH), v=normal(WIDTH, WIDTH, seed=1), c=normal(WIDTH))
    feeds = [{"x": sample["x"][0]} for sample in samples()]
    _, result = optimize_model(
        source, precision=precision, calibration=feeds, keep_float=("product", "lats")
    )
    assert [layer.name for layer in result.low_precision.layers if layer.quantized] == ["last"]
    [warning] = [line for line in result.warnings if "keeps nothing float" in line]
    assert warning.startswith('"lats" is no name')


def test_a_layer_without_its_first_output_goes_by_the_next():
    text = f"""g (float[N,T,{WIDTH}] x) => (float[1,T,8] y) {{
        "", y = LSTM<hidden_size = 8>(x, w, r) }}"""
    source = parse(text, w=normal(1, 32, WIDTH) / 8, r=normal(1, 32, 8))
    _, result = optimize_model(source, precision="int8-weights", calibration=samples())
    assert [layer.name for layer in result.low_precision.layers] == ["y"]


def test_fp16_ranks_first_the_layer_whose_terms_cancel():
    text = f"""g (float[N,T,{WIDTH}] x) => (float[N,T,{WIDTH}] y) {{
        [plain] a = MatMul(x, v) r = Abs(a) s = Add(r, offset) t = Abs(s)
        [cancelling] b = MatMul(t, w) u = Abs(b) [last] y = MatMul(u, z) }}"""
    v, w, z = (normal(WIDTH, WIDTH, seed=seed) / 8 for seed in range(3))
    source = parse(text, v=v, w=w - w.mean(axis=0), z=z, offset=np.float32(100))
    asked = {"precision": "fp16", "calibration": samples()}
    figures = optimize_model(source, **asked)[1].low_precision
    noise = {layer.name: layer.noise for layer in figures.layers}
    assert noise["cancelling"] > 1000 * max(noise["plain"], noise["last"])
    assert -10 * np.log10(noise["cancelling"]) == pytest.approx(figures.sqnr, abs=10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", ["int8", "int8-dynamic", "fp16"])
@pytest.mark.parametrize("factor", [np.inf, 1e25])
def test_infinite_weights_and_huge_activations_raise_no_numpy_warning(precision, factor):
    text = f"""g (float[N,T,{WIDTH}] x) => (float[N,T,{WIDTH}] y, float[N,T,{WIDTH}] z) {{
        a = MatMul(x, w) r = Abs(a) z = MatMul(r, u) y = MatMul(x, v) }}"""
    w, u, v = (normal(WIDTH, WIDTH, seed=seed) for seed in range(3))
    w[1, 1] = factor
    source = parse(text, w=w, u=abs(u) + 1, v=v)
    figures = optimize_model(source, precision=precision, calibration=samples())[1].low_precision
    assert figures.sqnr > 30
    assert np.isfinite([layer.noise for layer in figures.layers]).all()


@pytest.mark.parametrize("place", [0, 7], ids=["calibrating", "held out"])
def test_a_sample_that_the_model_rejects_is_named(place):
    text = f"g (int64[T] x) => (float[T,{WIDTH}] y) {{ e = Gather(table, x) y = MatMul(e, w) }}"
    source = parse(text, table=normal(32, WIDTH), w=normal(WIDTH, WIDTH))
    feeds = [{"x": np.arange(32) + (number == place)} for number in range(8)]
    with pytest.raises(ModelError, match=f"^calibration sample {place + 1}: the model does not"):
        optimize_model(source, precision="int8", calibration=feeds)


def test_a_metric_is_never_dropped_in_silence():
    def outcome(metric, max_drop=1e9):
        return optimize_model(
            branches(), precision="int8-weights", metric=metric, max_drop=max_drop
        )

    _, result = outcome(lambda run: run({"x": np.ones((1, 1, WIDTH))})["y"].sum())
    assert result.low_precision.metric_after is not None
    with pytest.raises(ModelError, match=r'metric fails on the float model.*"z" is not an input'):
        outcome(lambda run: run({"z": 1}))
    with pytest.raises(ModelError, match="the metric gives nan"):
        outcome(lambda run: np.nan)
    with pytest.raises(ModelError, match="raise max_drop"):
        outcome(lambda run: 1, max_drop=-1)


def test_a_budget_without_verification_gets_a_warning():
    _, result = optimize_model(branches(), precision="int8-weights", min_sqnr=90, verify=False)
    assert result.warnings == ["--min-sqnr is not checked, since the accuracy is not measured"]


def test_the_results_of_other_precisions_are_recognized():
    half, _ = optimize_model(branches(), precision="fp16")
    assert optimize_model(half, precision="fp16")[1].warnings == ["the model is float16 already"]
    with pytest.raises(ModelError, match="computes in float16; convert it with") as raised:
        optimize_model(half, precision="int8-dynamic")
    advised = str(raised.value).split("'")[1]
    small, result = optimize_model(half, precision="int8-weights", passes=advised)
    assert result.low_precision.sqnr > 35
    _, result = optimize_model(small, precision="int4-weights")
    assert result.warnings == ["the model is quantized already, so int4-weights is not applied"]


@pytest.mark.parametrize(("fill", "holds"), [(-3e38, True), (0, False), (np.inf, False)])
def test_a_mask_in_an_output_must_stay_one(tmp_path, fill, holds):
    def masked(value):
        text = "g (float[2] x) => (float[2] y) { y = Where(keep, x, fill) }"
        model = parse(text, keep=np.array([True, False]), fill=np.float32(value))
        onnx.save(model, path := tmp_path / f"{value}.onnx")
        return Subject.read(path)

    yardstick = Yardstick(masked(-np.inf), [{"x": normal(2)}], Settings())
    assert yardstick.measure(masked(fill)).sqnr == (EXACT if holds else -np.inf)


def test_int8_needs_samples_and_warns_of_very_few():
    with pytest.raises(ModelError, match=r"put \.npz files in model\.calibration/"):
        optimize_model(branches(), precision="int8", samples=samples(2))
    _, result = optimize_model(branches(), precision="int8", calibration=samples(2))
    assert not result.low_precision.held_out
    assert any("very few calibration samples" in line for line in result.warnings)


@pytest.mark.parametrize("form", ["qdq", "qoperator", "integer"])
def test_a_gemm_that_adds_more_than_a_bias_runs_on_integers(form):
    text = f"""g (float[16,{WIDTH}] x) => (float[16,{WIDTH}] y) {{
        a = Gemm<beta = 2.0>(x, w, by_row) r = Abs(a)
        y = Gemm<alpha = 0.1, beta = 3.0>(r, v, x) }}"""
    w, v = normal(2, WIDTH, WIDTH)
    source = parse(text, w=w, v=v, by_row=normal(16, 1))
    feeds = [{"x": sample["x"][0]} for sample in samples()]
    asked = {"precision": "int8", "calibration": feeds, "form": form}
    model, result = optimize_model(source, **asked)
    assert [kernel.integer for kernel in result.low_precision.kernels] == [True, True]
    assert sqnr(source, model, feeds) > 30
    model, result = optimize_model(source, keep_float="y", **asked)
    assert [layer.name for layer in result.low_precision.layers if layer.quantized] == ["a"]
    assert sqnr(source, model, feeds) > 30


def test_the_options_of_int8_reach_its_passes():
    asked = {"precision": "int8", "calibration": samples(), "verify": False}
    model, _ = optimize_model(branches(), symmetric=True, **asked)
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    points = [constants[n.input[2]] for n in model.graph.node if n.op_type == "QuantizeLinear"]
    assert {(point.dtype.name, int(point)) for point in points} == {("int8", 0)}
    _, result = optimize_model(branches(), form="integer", calibration_method="mse", **asked)
    assert (result.operators_after["MatMulInteger"], result.low_precision.sqnr) == (3, None)


def test_a_quantized_model_is_not_quantized_twice():
    once, _ = optimize_model(branches(), precision="int8", calibration=samples())
    twice, result = optimize_model(once, precision="int8", form="integer", samples=samples(2))
    assert result.low_precision.sqnr > 60
    assert result.operators_after["MatMulInteger"] == 3
    same, result = optimize_model(twice, precision="int4-weights")
    assert same == optimize_model(twice)[0]
    assert result.warnings == ["the model is quantized already, so int4-weights is not applied"]


@pytest.mark.parametrize("options", [{"keep_float": "*"}, {"min_sqnr": 190}])
def test_fp16_publishes_the_float_model_if_nothing_can_be_converted(options):
    model, result = optimize_model(branches(), precision="fp16", **options)
    assert model == optimize_model(branches())[0]
    assert (result.status, result.low_precision) == (Status.VERIFIED, None)
    assert "stays float32" in result.warnings[-1]


def test_a_model_that_does_not_run_is_quantized_but_unverified():
    source = branches()
    source.graph.node[3].domain = "local"
    _, result = optimize_model(source, precision="int8-weights")
    assert (result.status, result.low_precision.sqnr) == (Status.UNVERIFIED, None)


def test_calibration_files_are_part_of_the_record(tmp_path, capsys):
    source = save(tmp_path, branches(), samples())
    first = build(source, precision="int8-dynamic", keep_float="third")
    assert first.bytes_after == (tmp_path / "out/net.onnx").stat().st_size
    moved = (tmp_path / "net.calibration").rename(tmp_path / "moved")
    asked = {"precision": "int8-dynamic", "keep_float": "third", "calibration": moved}
    again = build(source, **asked)
    assert (again.status, again.low_precision) == (Status.UP_TO_DATE, first.low_precision)
    np.savez(moved / "03.npz", x=np.full((1, 2, WIDTH), np.nan))
    assert build(source, **asked).reason.startswith('moved/03.npz: "x" holds NaN')

    print_summary(Terminal(), ZooResult(models=[first]))
    printed = capsys.readouterr().out
    assert f"{first.low_precision.sqnr:.1f} dB" in printed
    assert "2 of 3\nfloat: net.onnx: third: excluded" in printed
    assert json.loads(first.model_dump_json())["low_precision"]["precision"] == "int8-dynamic"


def test_one_folder_may_hold_the_samples_of_each_model(tmp_path):
    save(tmp_path / "data/nlp", branches(), samples(2))
    np.savez(tmp_path / "data/shared.npz", **samples(1)[0])
    for folder in ("nlp", "vision"):
        save(tmp_path / "zoo" / folder, branches(), samples(3))

    def found(**options):
        jobs = make_plan(tmp_path / "zoo", tmp_path / "out", Options(**options)).stale
        return {job.name: len(job.calibration) for job in jobs}

    assert found() == {"nlp/net.onnx": 0, "vision/net.onnx": 0}
    assert found(precision="int8") == {"nlp/net.onnx": 3, "vision/net.onnx": 3}
    shared = found(precision="int8", calibration=tmp_path / "data")
    assert shared == {"nlp/net.onnx": 2, "vision/net.onnx": 1}


def test_external_data_is_that_of_the_last_trial(tmp_path):
    source = tmp_path / "net.onnx"
    onnx.save(branches((0.01, 1, 0.01)), source, save_as_external_data=True, location="net.data")
    result = build(source, precision="int8-weights", min_sqnr=65)
    files = sorted((tmp_path / "out").glob("net*"))
    assert [file.name for file in files] == ["net.data", "net.onnx"]
    assert result.bytes_after == sum(file.stat().st_size for file in files)
    assert sqnr(onnx.load(source), onnx.load(files[1]), samples()) > 65


def test_random_operators_and_cuts_do_not_disturb_the_measurement():
    text = f"""g (float[N,T,{WIDTH}] raw) => (float[N,T,{WIDTH}] y, int64[N,T,1] label) {{
        x = Abs(raw) r = RandomNormalLike(x) s = Add(x, r) y = MatMul(s, w)
        label = ArgMax<axis = 2>(y) }}"""
    source = parse(text, w=normal(WIDTH, WIDTH))
    _, result = optimize_model(source, precision="int8-weights", inputs="x", calibration=samples())
    assert (result.status, result.low_precision.sqnr > 35) == (Status.VERIFIED, True)


@pytest.mark.slow
def test_tasks_give_the_same_bytes_and_a_new_budget_repeats_no_pass(tmp_path):
    source = save(tmp_path, branches((0.01, 1, 0.01)), samples())
    asked = {"precision": "int8", "min_sqnr": 55, "cache_dir": tmp_path / "cache"}
    for name in ("direct", "tasks"):
        [result] = graphmill.optimize(
            source, tmp_path / name, direct=name == "direct", **asked
        ).models
        assert result.low_precision.returned == ["second"]
    assert (tmp_path / "direct").read_bytes() == (tmp_path / "tasks").read_bytes()
    [result] = graphmill.optimize(source, tmp_path / "tasks", **asked | {"min_sqnr": 10}).models
    assert result.low_precision.returned == []
    assert all(step.cached for step in result.passes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int7"}, "precision is int7"),
        ({"min_sqnr": 0}, "no effect without a precision"),
        ({"calibration": [{}]}, "no effect without a precision"),
        ({"precision": "fp16", "symmetric": True}, "only to the precision int8"),
        ({"precision": "fp16", "keep": "a"}, "tensors that are to be kept"),
        ({"precision": "fp16", "calibration": "nowhere"}, "nowhere, which is no folder"),
        ({"precision": "fp16", "metric": len}, "give both"),
        ({"precision": "int8-weights", "disable": "quantize-int8-weights"}, "which is disabled"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        optimize_model(branches(), **options)
