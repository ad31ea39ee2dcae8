from dataclasses import replace

import numpy as np
import onnx
import pytest
from text_models import noise, parse

from graphmill.formats.onnx import from_proto, write_model
from graphmill.ir import Tensor
from graphmill.ir.dtypes import DType
from graphmill.ir.tensor import Payload, Span
from graphmill.runtime.errors import ProviderError, SampleError
from graphmill.runtime.interface import Interface
from graphmill.runtime.verification import (
    Outcome,
    Relation,
    Settings,
    Subject,
    open_reference,
    verify,
    verify_protos,
)

UNARY = "g (float[N,4] x) => (float[N,4] y) <float c = {1.01}, float[1] v = {0}> { %s }"
RELU = UNARY % "y = Relu(x)"


def check(before, after, samples=(), **settings):
    return verify_protos(parse(before), parse(after), Settings(**settings), samples)


def save(path, text, **weights):
    onnx.save(parse(text, **weights), path)
    return path


def test_a_correct_rewrite_is_equal_and_its_error_is_measured():
    verdict = check(UNARY % "a = Mul(x, c) y = Div(a, c)", UNARY % "y = Identity(x)")
    assert (verdict.outcome, verdict.reason, verdict.warnings) == (Outcome.EQUAL, None, [])
    assert verdict.max_error == verdict.errors["y"] < 1e-6


def test_a_wrong_rewrite_gives_the_output_and_the_sample():
    sample = {"x": np.ones((1, 4))}
    verdict = check(UNARY % "y = Identity(x)", UNARY % "y = Mul(x, c)", [sample])
    assert verdict.outcome is Outcome.DIFFERENT
    assert verdict.reason == '"y" differs by 0.01 (limit 0.000501) on sample 1'
    assert verdict.failing_sample["x"].tolist() == [[1, 1, 1, 1]]
    assert verdict.max_error == pytest.approx(0.01)


def test_the_user_sets_the_tolerance():
    pair = UNARY % "y = Identity(x)", UNARY % "y = Mul(x, c)"
    assert check(*pair, rtol=0.02).outcome is check(*pair, atol=1).outcome is Outcome.EQUAL


BINARY = "g (float[N,L] x, int64[N,L] m, bool flag) => (float[?,?] y) <%s> { %s }"
CONSTANTS = "float one = {1}, int64[2] fixed = {2, 5}"
IF = """y = If(flag) <then_branch = t () => (float[?,?] a) { a = Neg(x) },
    else_branch = e () => (float[?,?] b) { b = Abs(x) }>"""


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("y = Relu(x)", "y = Identity(x)", "differs by"),
        ("y = Softmax<axis = 0>(x)", "y = Softmax<axis = 1>(x)", "differs by"),
        ("y = Identity(x)", "y = Transpose(x)", "is float[5,2], not float[2,5]"),
        ("y = Identity(x)", "y = Reshape(x, fixed)", "fails on synthesized sample 2"),
        ("r = Sqrt(x) y = Mul(r, r)", "y = Identity(x)", "instead of nan"),
        ("f = Cast<to = 1>(m) y = Sub(one, f)", "y = Sub(x, x)", "differs by 1"),
        (IF, "y = Neg(x)", "on synthesized sample 2"),
        ("y = Relu(x)", "y = Relu(m)", "fails ONNX's checker"),
        ("y = Relu(x)", "y = Relu(nothing)", "cannot be read"),
        ("y = Relu(x)", "y = local.Unknown(x)", "the result does not load"),
    ],
)
def test_wrong_rewrites_are_caught_on_synthesized_samples(before, after, reason):
    verdict = check(BINARY % (CONSTANTS, before), BINARY % (CONSTANTS, after))
    assert verdict.outcome is Outcome.DIFFERENT and reason in verdict.reason


def test_folding_a_default_is_caught():
    text = "g (float[2] x, float w) => (float[2] y) <float w = {1}> { y = %s }"
    assert check(text % "Mul(x, w)", text % "Identity(x)").outcome is Outcome.DIFFERENT


@pytest.mark.parametrize(
    ("interface", "reason"),
    [
        ("(float[N] x) => (float[?] y)", 'input "u" is gone'),
        ("(float[N] x, float u, float w) => (float[?] y)", 'input "w" is new'),
        ("(float u, float[N] x) => (float[?] y)", "the inputs are in another order"),
        ("(float[N] x, double u) => (float[?] y)", 'input "u" is double, not float'),
        ("(float[5] x, float u) => (float[?] y)", 'input "x" is float[5], not float[N]'),
        ("(float[N] x, float u) => (float[?] y)", 'input "u" has lost its default'),
        ("(float[N] x, float u = {1}) => (float[N] x)", 'output "y" is gone'),
        ("(float[N] x, float u = {1}) => (float[5] y)", '"y" is declared as float[5], but has'),
        ("(float[N] x, float u = {1}) => (float[N] y)", None),
    ],
)
def test_the_interface(interface, reason):
    before = "g (float[N] x, float u = {1}) => (float[?] y) { y = Neg(x) }"
    verdict = check(before, f"g {interface} {{ y = Neg(x) }}")
    assert verdict.outcome is (Outcome.DIFFERENT if reason else Outcome.EQUAL)
    assert (reason or "") in (verdict.reason or "")


def test_a_checker_fault_of_the_source_is_only_a_warning():
    model = parse(RELU)
    model.graph.name = ""
    verdict = verify_protos(model, model, Settings())
    assert verdict.outcome is Outcome.EQUAL and "as its source does" in verdict.warnings[0]


def test_the_result_must_load_with_optimizations_on_if_the_source_does():
    # onnxruntime fails when it fuses a Relu into a Clip of doubles.
    text = "g (double[N] x) => (double[N] y) <double low = {0}> { %s }"
    plain, fusable = text % "y = Relu(x)", text % "r = Relu(x) y = Clip(r, low)"
    assert "does not load with onnxruntime's optimizations on" in check(plain, fusable).reason
    verdict = check(fusable, fusable)
    assert verdict.outcome is Outcome.EQUAL and "nor does its source" in verdict.warnings[0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = local.Unknown(x)", "the source does not load"),
        ("i = Constant<value_ints = [99999]>() y = Gather<axis = 1>(x, i)", "rejects all"),
        ("zero = Sub(x, x) y = Div(zero, zero)", "only NaN, infinite or empty"),
    ],
)
def test_a_source_that_gives_nothing_to_compare(body, reason):
    text = f"g (float[N,L] x) => (float[?,?] y) {{ {body} }}"
    verdict = check(text, text)
    assert verdict.outcome is Outcome.NOT_COMPARED and reason in verdict.reason
    assert verdict.max_error is None


def test_given_samples_that_the_source_rejects():
    text = "g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { y = Gather(t, i) }"
    good, bad = {"i": np.array([1])}, {"i": np.array([7])}
    partly = check(text, text, [good, bad])
    assert partly.outcome is Outcome.EQUAL and "the source fails on sample 2" in partly.warnings[0]
    never = check(text, text, [bad])
    assert never.outcome is Outcome.NOT_COMPARED and "the source fails on sample 1" in never.reason
    with pytest.raises(SampleError, match='sample 1: "j" is not an input'):
        check(text, text, [{"j": np.array([1])}])


def test_an_unavailable_provider_is_not_blamed_on_the_model():
    with pytest.raises(ProviderError):
        check(RELU, RELU, provider="Abacus")


DRAWS = "g (float[N,8] x) => (float[N,8] y) <bool on = {1}, float half = {0.5}> { %s }"
TWO = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"
FUNCTION = """<domain: "local", opset_import: ["" : 21]>
    Draw (v) => (w) { w = RandomNormalLike(v) }"""


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (TWO, TWO, Outcome.EQUAL),
        (TWO, "p = RandomNormalLike(x) q = RandomNormalLike(x) y = Sub(p, q)", Outcome.EQUAL),
        (TWO, "b = RandomNormalLike(x) a = RandomNormalLike(x) y = Sub(a, b)", Outcome.EQUAL),
        ("dead = RandomNormalLike(x) y = Bernoulli(x)", "y = Bernoulli(x)", Outcome.EQUAL),
        ("y = Dropout(x, half, on)", "y = Dropout(x, half, on)", Outcome.EQUAL),
        ("a = local.Draw(x) b = local.Draw(x) y = Sub(a, b)", TWO, Outcome.EQUAL),
        (TWO, "a = RandomNormalLike(x) y = Sub(a, a)", Outcome.DIFFERENT),
        ("y = Dropout(x, half, on)", "y = Identity(x)", Outcome.DIFFERENT),
        ("y = RandomNormalLike<seed = 3.0>(x)", "y = RandomNormalLike(x)", Outcome.DIFFERENT),
    ],
)
def test_random_operators(before, after, outcome):
    verdict = check(DRAWS % before + FUNCTION, DRAWS % after + FUNCTION)
    assert verdict.outcome is outcome, verdict.reason


def test_rejected_samples_do_not_shift_the_random_numbers():
    text = """g (float[A] x, float[B] z) => (float[?] y) {
        r = RandomNormalLike(x) s = Add(r, z) y = Add(s, x)
    }"""
    assert check(text, text).outcome is Outcome.EQUAL


QUANTIZED = "g (float[N,256] x) => (float[N,256] y) <float s = {%s}, int8 z = {0}> { %s }"
ROUND = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"


def test_a_model_that_quantizes_is_judged_by_sqnr_unless_rtol_is_given():
    plain, fine = QUANTIZED % (1, "y = Identity(x)"), QUANTIZED % (0.04, ROUND)
    assert check(plain, fine).outcome is Outcome.EQUAL
    assert check(fine, QUANTIZED % (0.0401, ROUND)).outcome is Outcome.EQUAL
    assert "has an SQNR of" in check(plain, QUANTIZED % (2, ROUND)).reason
    assert "differs by" in check(plain, fine, rtol=1e-4).reason


def test_quantized_weights_alone_do_not_widen_the_tolerance():
    text = """g (float[4] x) => (float[4] y) <float s = {%s}, float[4] w = {1, 2, 3, 4}> {
        q = QuantizeLinear(w, s) d = DequantizeLinear(q, s) y = Mul(x, d)
    }"""
    assert check(text % 0.1, text % 0.101).outcome is Outcome.DIFFERENT


def test_sequences_maps_and_text_survive_the_cache(tmp_path):
    model = save(
        tmp_path / "m.onnx",
        """g (float[N,2] x, string[2] t)
            => (seq(float[?,2]) s, seq(map(int64, float)) m, string[2] u, optional(float[2]) o) {
            s = SplitToSequence(x)
            m = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x)
            u = Identity(t)
            o = Optional<type = float[2]>()
        }""",
    )
    for _ in range(2):
        verdict = verify(model, model, Settings(), cache=tmp_path / "c", source_digest="d")
        assert verdict.outcome is Outcome.EQUAL, verdict.reason
    assert len(list((tmp_path / "c").iterdir())) == 1


def test_the_cache(tmp_path):
    relu, neg = save(tmp_path / "a.onnx", RELU), save(tmp_path / "b.onnx", UNARY % "y = Neg(x)")
    np.savez(sample := tmp_path / "0.npz", x=noise(2, 4))
    cache = tmp_path / "cache"

    def is_hit(digest="d", seed=0):
        """A hit shows in that Relu's outputs stand in for those of Neg."""
        options = {"samples": [sample], "cache": cache, "source_digest": digest}
        return verify(neg, relu, Settings(seed=seed), **options).outcome is Outcome.EQUAL

    verify(relu, relu, Settings(), samples=[sample], cache=cache, source_digest="d")
    [entry] = cache.iterdir()
    whole = entry.read_bytes()
    assert is_hit()
    assert not is_hit(digest="other") and not is_hit(digest=None) and not is_hit(seed=1)
    for damaged in (b"", whole[:-40], whole.replace(noise(2, 4).tobytes()[:4], b"\0\0\0\0")):
        entry.write_bytes(damaged)
        assert not is_hit()
    entry.write_bytes(whole)
    np.savez(sample, x=noise(3, 4))
    assert not is_hit()


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path):
    model = save(tmp_path / "m.onnx", RELU)
    assert verify(model, model, Settings(), cache=model, source_digest="d").outcome is Outcome.EQUAL


def test_one_reference_checks_several_results_and_takes_a_relation(tmp_path):
    class Renamed(Relation):
        def interface(self, before):
            inputs, outputs = before.inputs[0], before.outputs[0]
            return Interface((replace(inputs, name="input"),), (replace(outputs, name="output"),))

        def feed(self, sample, outputs):
            return {"input": sample["x"]}

        def expected(self, outputs):
            return {"output": outputs["y"]}

    def subject(text):
        return Subject.read(save(tmp_path / "result.onnx", text))

    reference = open_reference(source := save(tmp_path / "source.onnx", RELU), Settings())
    assert reference.check(subject(RELU)).outcome is Outcome.EQUAL
    source.unlink()
    assert reference.check(subject(UNARY % "y = Abs(x)")).outcome is Outcome.DIFFERENT
    renamed = "g (float[N,4] input) => (float[N,4] output) { output = Relu(input) }"
    reference = open_reference(save(source, RELU), Settings(), relation=Renamed())
    assert reference.check(subject(renamed)).outcome is Outcome.EQUAL


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_are_judged_as_serialized(tmp_path, external):
    def write(name, weight, outputs=1100):
        text = f"g (float[N,1024] x) => (float[N,{outputs}] y) {{ y = MatMul(x, w) }}"
        path = tmp_path / f"{name}.onnx"
        onnx.save(parse(text, w=weight), path, save_as_external_data=external, location=name)
        return path

    weight = noise(1024, 1100)
    source = write("source", weight)
    assert verify(source, write("copy", weight), Settings()).outcome is Outcome.EQUAL
    assert "checker" in verify(source, write("invalid", weight, 7), Settings()).reason
    weight[-1, -1] += 50
    assert "differs by" in verify(source, write("wrong", weight), Settings()).reason
    cut = tmp_path / ("copy" if external else "copy.onnx")
    cut.write_bytes(cut.read_bytes()[:-999])
    assert "cannot be read" in verify(source, tmp_path / "copy.onnx", Settings()).reason


@pytest.mark.slow
def test_a_model_over_2_gib(tmp_path):
    rows, size = 600_000, 600_000 * 1024 * 4
    with (zeros := tmp_path / "zeros").open("wb") as file:
        file.truncate(size)
    text = "g (int64[N] i) => (float[N,1024] y) <float t = {0}> { r = Gather(t, i) y = Cos(r) }"
    model = from_proto(parse(text), infer=False)
    table = model.constant(Tensor(DType.FLOAT, (rows, 1024), Payload(Span(zeros, 0, size))))
    model.nodes()[0].set_input(0, table)
    files = write_model(model, tmp_path / "model.onnx")
    verdict = verify(files[-1], files[-1], Settings())
    files[0].unlink()
    assert (verdict.outcome, verdict.warnings) == (Outcome.EQUAL, [])
