"""Tiny files that ask for too much are refused, or are published as unverified."""

import greedy_models as greedy
import numpy as np
import onnx
import pytest

import graphmill
from graphmill.formats.onnx import from_proto
from graphmill.formats.reading import read_source
from graphmill.formats.stream import archive_chunks
from graphmill.ir import ModelError, limits
from graphmill.passes import PassContext, Step
from graphmill.runtime import allowance, verification


def typed(declared):
    return greedy.parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


RANK_DOUBLES = greedy.chain("{b} = Gather({a}, {a})", 60, "1,1", "int64")
REFUSED = {
    "functions expand to more than": greedy.calling(40, 2),
    "expand to more than": greedy.passing_graphs(25),
    "call each other more than 64 deep": greedy.calling(65, 1),
    "30 levels of subgraphs": greedy.nested_loops(31),
    "nested too deeply": greedy.nested_loops(400),
    "16 of types": typed("seq(" * 17 + "float" + ")" * 17),
    '"x" has 65 dimensions': typed(f"float[{','.join('1' * 65)}]"),
    "computes a value with more than 64 dimensions": RANK_DOUBLES,
    "sparse tensors stand for more than 256 MiB": greedy.sparse([greedy.HUGE]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_model_past_a_limit_is_refused_in_memory_and_as_a_file(cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        graphmill.optimize_model(REFUSED[cause])
    path = tmp_path / "model.onnx"
    path.write_bytes(REFUSED[cause].SerializeToString())
    with pytest.raises(ModelError, match=cause):
        read_source(path)
    with pytest.raises(ModelError, match=cause):
        verification.verify(path, path, verification.Settings())


@pytest.mark.parametrize(
    "model", [greedy.calling(64, 1), greedy.nested_loops(30), greedy.sparse([1000])]
)
def test_a_model_at_a_limit_is_verified(model):
    assert graphmill.optimize_model(model)[1].status == "verified"


def test_too_many_nodes_are_refused_in_each_format(tmp_path, monkeypatch):
    model = greedy.chain("{b} = Sin({a})", 10)
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "model.gmill").write_bytes(b"".join(archive_chunks(from_proto(model))))
    monkeypatch.setattr(limits, "MAX_NODES", 10)
    for path in tmp_path / "model.onnx", tmp_path / "model.gmill":
        with pytest.raises(ModelError, match="more than 10 nodes"):
            read_source(path)
    with pytest.raises(ModelError, match="more than 10 nodes"):
        from_proto(model)


@pytest.mark.parametrize("name", greedy.HUNGRY)
def test_a_huge_tensor_is_never_made(name):
    optimized, result = graphmill.optimize_model(greedy.HUNGRY[name])
    assert result.status == "unverified"
    assert "is not run to its end" in result.reason or "would require more" in result.reason
    assert optimized.ByteSize() < 1000


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(allowance, "_LEAST_SECONDS", 0.1)


@pytest.mark.parametrize("name", greedy.ENDLESS)
def test_an_endless_loop_is_stopped(name, impatient):
    _, result = graphmill.optimize_model(greedy.ENDLESS[name])
    assert result.status == "unverified"
    assert "is not run to its end: it takes more than" in result.reason


def test_an_endless_loop_is_stopped_on_real_samples_and_in_calibration(impatient):
    model, sample = greedy.ENDLESS["loop"], {"x": np.ones(1, np.float32)}
    assert "takes more than" in graphmill.optimize_model(model, samples=sample)[1].reason
    with pytest.raises(ModelError, match="takes more than"):
        graphmill.optimize_model(model, precision="fp16", calibration=[sample] * 4, strict=True)


def test_a_result_that_asks_for_too_much_differs():
    modest = greedy.summed("big = Sin(x)")
    verdict = verification.verify_protos(modest, greedy.HUNGRY["Expand"], verification.Settings())
    assert verdict.outcome is verification.Outcome.DIFFERENT
    assert "MiB of memory" in verdict.reason


SQUARING = "{b}c = Flatten<axis = 2>({b}p) {b}r = Flatten<axis = 0>({b}p) {b} = Mul({b}c, {b}r)"
SWELLING = {
    "sizes square": greedy.chain("{b}p = Sin({a})" + SQUARING, 40, "2,3"),
    "polynomials square": greedy.chain(
        "{b}p = Pad({a}, pads)" + SQUARING, 40, constants="int64[4] pads = {1, 1, 1, 1}"
    ),
    "inputs double": greedy.chain("{b} = Concat<axis = 0>({a}, {a})", 40),
    "a norm's scale": greedy.parse(f"""g (float[1,{greedy.HUGE}] x) => (float[1,?] y)
        <int64[1] last = {{-1}}, float tiny = {{0.001}}> {{
        mean = ReduceMean(x, last) d = Sub(x, mean) square = Mul(d, d)
        variance = ReduceMean(square, last) sum = Add(variance, tiny) root = Sqrt(sum)
        y = Div(d, root)
    }}"""),
    "blocks of pixels": greedy.parse(f"""g (float[1,{greedy.HUGE},2,2] x) => (float[1,?,1,1] y)
        <int64[6] split = {{1, {greedy.HUGE}, 1, 2, 1, 2}}, int64[4] flat = {{1, -1, 1, 1}}> {{
        a = Reshape(x, split) b = Transpose<perm = [0, 3, 5, 1, 2, 4]>(a) y = Reshape(b, flat)
    }}"""),
}


@pytest.mark.parametrize("name", SWELLING)
def test_rules_and_inference_keep_a_tiny_model_tiny(name):
    model = SWELLING[name]
    assert graphmill.optimize_model(model, verify=False)[0].ByteSize() < model.ByteSize() + 10_000


def test_a_long_sequence_is_not_listed():
    model = greedy.parse(f"""g (float[{greedy.HUGE}] x) => (int64 y)
        {{ pieces = SplitToSequence(x) y = SequenceLength(pieces) }}""")
    rules = graphmill.optimize_model(model, verify=False)[1].rules
    assert rules["eliminate-sequence-split"].declined[0].reason == "the sequence is too long"


def test_unrolling_stops_at_the_limit_of_nodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 300)
    model = from_proto(greedy.nested_loops(6, trips=8))
    record = Step(name="unroll-tensor-iterator").run(model, PassContext())
    assert "the model would have too many nodes" in record.declined["unroll-tensor-iterator"]
    assert 50 < len(list(model.walk())) <= 300
