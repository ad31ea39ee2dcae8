"""int8-weights, int4-weights and int8-dynamic, judged on onnxruntime's optimized kernels."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from single_pass import operators, run_pass

from graphmill.formats.onnx import from_proto, write_model
from graphmill.passes import CommonOptimizations, Manager, PassContext, find_pass
from graphmill.passes.quantization.layers import Layer, find_heads, find_layers
from graphmill.testing import parse_model, parse_proto

INT8, INT4, DYNAMIC = map(
    find_pass, ["quantize-int8-weights", "quantize-int4-weights", "quantize-int8-dynamic"]
)
LEAST_DB = {INT8: 38, INT4: 16, DYNAMIC: 32}
ALL = pytest.mark.parametrize("kind", LEAST_DB)

ENCODER = """g (int64[B,S] ids) => (float[B,2] y)
    <float[50,128] table, float[128,64] w1, float[64] b1, float[64,32] w2, float[2,32] w3,
     float[2] b3, int64 first = {0}> {
    [embed] e = Gather(table, ids)
    [up] p = MatMul(e, w1)  h = Add(b1, p)
    [down] t = MatMul(h, w2)
    c = Gather<axis = 1>(t, first)
    [head] y = Gemm<transB = 1>(c, w3, b3)
}"""
TIED = """g (int64[B,S] ids) => (float[B,S,50] y) <float[50,128] table> {
    [embed] e = Gather(table, ids)  t = Transpose(table)  [logits] y = MatMul(e, t) }"""
SHARED = """g (float[B,S,64] x) => (float[B,S,64] y) <float[64,64] w> {
    [one] h = MatMul(x, w)  [two] y = MatMul(h, w) }"""
LINEAR = "g (float[B,S,64] x) => (float[B,S,32] y) <float[64,32] w> { [only] y = MatMul(x, w) }"
BRANCHES = """g (float[B,S,64] x) => (float[B,S,32] y) <float[64,32] outer, float zero = {0}> {
    sum = ReduceSum<keepdims = 0>(x)  c = Greater(sum, zero)
    y = If(c) <then_branch = a () => (float[B,S,32] p) { p = MatMul(x, outer) },
               else_branch = b () => (float[B,S,32] q) <float[64,32] own> { q = MatMul(x, own) }>
}"""
FORMS = {
    "encoder": ENCODER,
    "tied": TIED,
    "shared": SHARED,
    "branches": BRANCHES,
    "shared by branches": BRANCHES.replace("<float[64,32] own>", "").replace("own", "outer"),
    "loop": """g (float[S,64] x) => (float[S,64] y) <float[64,64] w, int64 n = {2}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[S,64] h) => (bool d, float[S,64] o) {
            d = Identity(c)  p = MatMul(h, w)  o = Add(p, h) }> }""",
    "recurrent": """g (float[S,B,64] x) => (float[S,1,B,8] y) <float[1,24,64] w, float[1,24,8] r> {
        small = Constant<value = float {0.1}>()  z = Mul(x, small)
        y = GRU<hidden_size = 8>(z, w, r) }""",
    "vector": "g (float[64] x) => (float[5] y) <float[64,5] w> { y = MatMul(x, w) }",
    "odd": "g (float[S,67] x) => (float[S,5] y) <float[67,5] w> { y = MatMul(x, w) }",
    "ragged": "g (float[S,70] x) => (float[S,5] y) <float[70,5] w> { y = MatMul(x, w) }",
    "gemm": """g (float[64,S] x) => (float[S,8] y) <float[8,64] w, float[1,8] b> {
        y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = -2.0>(x, w, b) }""",
    "computed bias": """g (float[S,64] x) => (float[S,64] y) <float[64,64] v, float[64,64] w> {
        h = Gemm(x, v)  y = Gemm<beta = 2.0>(x, w, h) }""",
    "both ways": """g (float[S,64] x) => (float[S,64] y) <float[64,32] w> {
        h = Gemm(x, w)  y = Gemm<transB = 1>(h, w) }""",
    "convs": """g (float[B,16,S,6] x) => (float[B,6,?,?] y)
        <float[32,16,3,2] a, float[32] bias, float[32,1,3,3] b, float[64,32,1,1] c,
         float[6,32,2,2] d> {
        p = Conv<pads = [1, 1, 1, 0]>(x, a, bias)  q = Conv<group = 32, pads = [1, 1, 1, 1]>(p, b)
        r = Conv(q, c)  y = Conv<group = 2, strides = [2, 2]>(r, d) }""",
    "transposed conv": """g (float[B,16,S] x) => (float[B,16,?] y) <float[16,16,4] w> {
        y = ConvTranspose(x, w) }""",
    "slice": """g (float[4,64] x) => (float[4,64] y) <float[32,64] w, int64[1] a = {0},
        int64[1] b = {4}> { p = Slice(w, a, b)  y = Add(x, p) }""",
}


def feeds(proto, seed, sizes=(2, 9)):
    [port] = proto.graph.input
    named = dict(zip("BS", sizes, strict=True))
    shape = [named.get(dim.dim_param, dim.dim_value) for dim in port.type.tensor_type.shape.dim]
    rng = np.random.default_rng(seed)
    if port.name == "ids":
        return {"ids": rng.integers(-50, 50, shape)}
    return {"x": (rng.standard_normal(shape) + (-1) ** seed * 0.3).astype(np.float32)}


def session(model, saved=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.optimized_model_filepath = str(saved or "")
    return onnxruntime.InferenceSession(model, options)


class Result:
    def __init__(self, kind, source, folder, samples=(), opset=17, **options):
        self.source = parse_proto(source, opset=opset) if isinstance(source, str) else source
        if isinstance(samples, int):
            samples = [feeds(self.source, seed) for seed in range(samples)]
        self.model, context, manager = (
            from_proto(self.source),
            PassContext(samples=samples),
            Manager(),
        )
        manager.register_pass(kind, **options)
        self.record = context.recorder.record(manager.run_passes(self.model, context))
        self.layers = {entry["name"]: entry for entry in self.record.results["layers"]}
        write_model(self.model, path := folder / "result.onnx")
        onnx.checker.check_model(path, full_check=True)
        self.size = path.stat().st_size / self.source.ByteSize()
        self.session = session(path, folder / "executed.onnx")
        self.executed = Counter(n.op_type for n in onnx.load(folder / "executed.onnx").graph.node)

    def sqnr(self, samples=None):
        samples = samples or [feeds(self.source, seed) for seed in range(100, 108)]
        reference = session(self.source.SerializeToString())
        exact, got = (
            np.stack([each.run(None, sample)[0] for sample in samples])
            for each in (reference, self.session)
        )
        return 10 * np.log10(np.square(exact).sum() / np.square(exact - got).sum())

    def constants(self, dtype):
        values = [value for graph in self.model.graphs() for value in graph.initializers]
        return [value for value in values if str(value.dtype) == dtype]


@ALL
@pytest.mark.parametrize("samples", [pytest.param(0, marks=pytest.mark.slow), 4])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_compressed_and_stays_accurate(kind, form, samples, tmp_path):
    result = Result(kind, FORMS[form], tmp_path, samples)
    assert LEAST_DB[kind] < result.sqnr() < 70
    assert all(entry["quantized"] and entry["noise"] > 0 for entry in result.layers.values())
    assert max((value.size for value in result.constants("float")), default=0) <= 256
    assert not result.executed["DequantizeLinear"]
    assert not run_pass(kind, result.model).changed


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [(INT8, "MatMul"), (INT4, "MatMulNBits"), (DYNAMIC, "DynamicQuantizeMatMul")],
)
@pytest.mark.parametrize("samples", [0, 4])
def test_the_runtime_takes_the_intended_kernels(kind, kernel, samples, tmp_path):
    result = Result(kind, ENCODER, tmp_path, samples)
    assert (result.executed[kernel], result.executed["Gemm"]) == (2, 1)
    assert result.executed["Cast"] == 2  # Those of the table's rows; the others are folded.
    assert {"embed", "up", "down", "head"} <= {node.name for node in result.model.nodes()}


@pytest.mark.parametrize("shape", ["S", "1,7"])
@pytest.mark.parametrize("addend", ["b", "x"])
def test_int4_stays_fused_where_the_runtime_makes_a_gemm(shape, addend, tmp_path):
    text = f"""g (float[{shape},64] x) => (float[{shape},64] y) <float[64,64] w, float[64] b> {{
        p = MatMul(x, w)  y = Add(p, {addend}) }}"""
    result = Result(INT4, text, tmp_path)
    assert (result.executed["MatMulNBits"], result.executed["DequantizeLinear"]) == (1, 0)


@ALL
def test_the_default_pipeline_keeps_the_weights_compressed(kind, tmp_path):
    model = Result(kind, ENCODER, tmp_path).model
    run_pass(CommonOptimizations, model)
    write_model(model, tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").stat().st_size < 1.1 * (
        tmp_path / "result.onnx"
    ).stat().st_size


@ALL
@pytest.mark.parametrize("text", [TIED, SHARED], ids=["tied", "shared"])
def test_weights_with_several_readers_are_stored_once(kind, text, tmp_path):
    assert Result(kind, text, tmp_path).size < 0.4


@pytest.mark.parametrize("text", [ENCODER, TIED, SHARED], ids=["encoder", "tied", "shared"])
def test_dynamic_weights_cannot_saturate(text, tmp_path):
    Result(DYNAMIC, text, tmp_path, samples=4)
    graph = onnx.load(tmp_path / "executed.onnx").graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    kernels = [node for node in graph.node if node.op_type == "DynamicQuantizeMatMul"]
    assert kernels
    for integers in (arrays[node.input[1]].astype(int) for node in kernels):
        assert np.abs(integers[::2] + integers[1::2]).max() <= 128


def test_samples_let_dynamic_survive_outlying_channels(tmp_path):
    source = parse_proto(LINEAR)
    sizes = np.where(np.arange(64) == 5, 100, 1).astype(np.float32)
    weights = onnx.numpy_helper.to_array(source.graph.initializer[0]) / sizes[:, None]
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    samples = [{"x": feeds(source, seed)["x"] * sizes} for seed in range(12)]
    without, smoothed = (
        Result(DYNAMIC, source, tmp_path, given).sqnr(samples[8:]) for given in ((), samples[:8])
    )
    assert smoothed > max(35, without + 10)


def test_without_samples_one_large_row_coarsens_no_other(tmp_path):
    result = Result(DYNAMIC, LINEAR, tmp_path)
    x = feeds(result.source, 0)["x"]
    x[0, 1] = 0
    [calm] = result.session.run(None, {"x": x})
    x[0, 0] *= 1e4
    [y] = result.session.run(None, {"x": x})
    np.testing.assert_allclose(y[1], calm[1], atol=0.02)
    assert not y[0, 1].any()


@pytest.mark.parametrize("kind", [INT8, INT4])
@pytest.mark.parametrize("group", [1, 2])
def test_samples_improve_a_conv(kind, group, tmp_path):
    text = f"""g (float[B,32,S,6] x) => (float[B,8,?,?] y) <float[8,{32 // group},3,2] w> {{
        y = Conv<group = {group}>(x, w) }}"""
    source, rng = parse_proto(text), np.random.default_rng(0)
    mean = 9 * rng.standard_normal((32, 1, 1))
    common = 3 * rng.standard_normal((32, 1, 1)) * (group == 1)
    samples = [feeds(source, seed)["x"] for seed in range(16)]
    samples = [{"x": (x + x[:, :1] * common + mean).astype(np.float32)} for x in samples]
    without, fitted = (
        Result(kind, source, tmp_path, given).sqnr(samples[12:]) for given in ((), samples[:12])
    )
    assert fitted > without + 14


@ALL
def test_an_empty_input_gives_an_empty_output(kind, tmp_path):
    result = Result(kind, TIED, tmp_path)
    assert result.session.run(None, feeds(result.source, 0, (2, 0)))[0].shape == (2, 0, 50)


def test_a_large_table_takes_four_bits_and_a_head_eight(tmp_path):
    result = Result(INT4, ENCODER.replace("float[50,", "float[100,"), tmp_path)
    assert result.sqnr() > 16
    assert max(value.size for value in result.constants("uint8")) == 100 * 64
    assert result.layers["head"]["reason"] == "8 bits: a classifier head"


@pytest.mark.parametrize(
    ("kind", "form", "before", "after"),
    [(INT4, "encoder", 11, 21), (INT4, "convs", 11, 11), (DYNAMIC, "encoder", 9, 11),
     (INT8, "encoder", 7, 7)],
)  # fmt: skip
def test_the_opset_is_raised_only_where_it_must_be(kind, form, before, after, tmp_path):
    result = Result(kind, FORMS[form], tmp_path, opset=before)
    assert result.model.header.opset == after
    said = any(f"raised from {before} to {after}" in note for note in result.record.notes)
    assert said == (before != after)


@ALL
def test_excluded_nodes_keep_their_weights(kind, tmp_path):
    result = Result(kind, ENCODER, tmp_path, exclude=("u*", "Gather"))
    left = {name for name, entry in result.layers.items() if entry["reason"] == "excluded"}
    assert left == {"embed", "up"}
    assert {"table", "w1"} <= {value.name for value in result.constants("float")}


@ALL
def test_one_protected_reader_keeps_shared_weights_in_float(kind):
    model = parse_model(SHARED)
    model.nodes()[0].marks["keep_precision"] = True
    record = run_pass(kind, model)
    assert not record.changed
    assert "shared with a node that stays" in record.results["layers"][1]["reason"]


@ALL
@pytest.mark.parametrize(
    "values", [np.tri(50, 128), np.arange(6400).reshape(50, 128), np.full((50, 128), -np.inf)]
)
def test_masks_and_tables_of_whole_numbers_stay_exact(kind, values):
    source = parse_proto("g (int64[S] i) => (float[S,128] y) { y = Gather(table, i) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), "table"))
    assert not run_pass(kind, from_proto(source)).changed


@ALL
@pytest.mark.parametrize(
    ("constants", "nodes", "reason"),
    [
        ("<float[2,2] w = {1, 2, 3, inf}>", "y = MatMul(x, w)", "its weights are not finite"),
        ("<float[2,2] w>", "p = MatMul(x, w)  y = Add(p, w)", "its weights have other uses"),
        ("", "y = MatMul(x, x)", "it has no constant float32 weights"),
    ],
)
def test_a_product_that_stays_says_why(kind, constants, nodes, reason):
    model = parse_model(f"g (float[2,2] x) => (float[2,2] y) {constants} {{ {nodes} }}")
    record = run_pass(kind, model)
    assert [entry["reason"] for entry in record.results["layers"]] == [reason]
    assert not record.changed
    assert "MatMul" in operators(model)


def test_a_convs_matrix_runs_through_the_channels_first():
    model = parse_model("""g (float[1,2,5] x) => (float[1,1,3] y)
        <float[1,2,3] w = {1, 2, 3, 4, 5, 6}> { y = Conv(x, w) }""")
    layer = Layer.of(model.nodes()[0])
    assert layer.matrix().ravel().tolist() == [1, 4, 2, 5, 3, 6]
    np.testing.assert_array_equal(layer.operand(layer.matrix()), layer.weight.array())


@pytest.mark.parametrize(("form", "heads"), [("encoder", ["head"]), ("both ways", [])])
def test_only_a_model_with_heavier_layers_has_a_head(form, heads, tmp_path):
    model = Result(INT8, FORMS[form], tmp_path, exclude=("*",)).model
    assert [node.name for node in find_heads(model, find_layers(model))] == heads


@pytest.mark.parametrize(("pooling", "heads"), [("Gather", 1), ("Flatten", 0)])
def test_a_head_has_a_row_for_each_sample_whatever_its_batch_is_called(pooling, heads):
    rows = {"Gather": "Gather<axis = 1>(h, first)", "Flatten": "Flatten<axis = 2>(h)"}[pooling]
    model = parse_model(f"""g (float[B,S,8] x, float[C,S,1] mask) => (float[?,2] y)
        <float[8,8] w, float[8,2] v, int64 first = {{0}}> {{
        p = MatMul(x, w)  h = Mul(p, mask)  r = {rows}  y = Gemm(r, v) }}""")
    assert len(find_heads(model, find_layers(model))) == heads
