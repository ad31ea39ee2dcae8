import json

import numpy as np
import onnx
import pytest

import graphmill
from graphmill import ModelError, StatefulRunner
from graphmill.passes.state import pairing
from graphmill.testing import parse_proto

ADDER = """g (float[N,1] x, float[N,1] s) => (float[N,1] y, float[N,1] s_out) {
    s_out = Add(s, x)  y = Identity(s_out) }"""
CACHE = """g (float[B,L] x, float[B,T] mask, float[B,P] k) => (float[B,1] y, float[B,?] kN)
    <int64[1] last = {1}> {
    kN = Concat<axis = 1>(k, x)  seen = Mul(kN, mask)  y = ReduceSum(seen, last) }"""
TWO = """g (float[N,1] x, float[N,1] a, float[N,1] b)
    => (float[N,1] y, float[N,1] aN, float[N,1] bN) {
    aN = Add(a, x)  mid = Mul(a, x)  bN = Add(b, mid)  y = Neg(bN) }"""
ONE = np.ones((1, 1), np.float32)


def build(model, passes="make-stateful", **options):
    model = parse_proto(model) if isinstance(model, str) else model
    made, result = graphmill.optimize_model(model, passes=passes, **options)
    assert (result.status, result.disabled_rules) == ("verified", [])
    return made


def pairs_of(model):
    [text] = [entry.value for entry in model.metadata_props if entry.key == "graphmill.state"]
    return json.loads(text)["pairs"]


@pytest.fixture(scope="module")
def adder():
    return build(ADDER)


def test_an_accumulator_counts_and_starts_again(adder, tmp_path):
    assert pairs_of(adder) == [
        {"input": "s", "output": "s_out", "init": "zeros", "shape": ["N", 1]}
    ]
    onnx.save(adder, tmp_path / "adder.onnx")
    runner = StatefulRunner(tmp_path / "adder.onnx")
    assert [runner.run({"x": ONE})["y"].item() for _ in range(3)] == [1, 2, 3]
    runner.reset()
    assert runner.run({"x": ONE}) == {"y": 1}


def test_states_are_copied_and_a_failed_call_changes_nothing(adder):
    runner = StatefulRunner(adder)
    assert runner.get_state() == {}
    runner.run({"x": ONE})["y"][:] = 9
    saved = runner.get_state()
    runner.get_state()["s"][:] = 9
    for feeds in ({}, {"x": ONE.astype(int)}, {"x": ONE, "s": ONE}):
        with pytest.raises(ModelError):
            runner.run(feeds)
    for state in ({"t": ONE}, {"s": ONE.astype(int)}, {"s": ONE[0]}):
        with pytest.raises(ModelError, match="state"):
            runner.set_state(state)
    assert runner.run({"x": ONE})["y"] == 2
    runner.set_state(saved)
    assert runner.run({"x": ONE})["y"] == 2


def test_a_cache_starts_empty():
    sample = {n: np.ones((2, size), np.float32) for n, size in (("x", 3), ("mask", 7), ("k", 4))}
    made = build(CACHE, samples=sample)
    assert pairs_of(made)[0]["shape"] == ["B", 0]
    runner = StatefulRunner(made)
    sums = [runner.run({"x": ONE, "mask": np.ones((1, n), np.float32)})["y"] for n in (1, 2, 3)]
    assert sums == [1, 2, 3]
    with pytest.raises(ModelError, match='axis 1 of state "k" grows'):
        build(made, dim={"P": 4})


def test_a_default_is_the_initial_state():
    model = parse_proto(ADDER.replace("N", "1"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(5 * ONE, "s"))
    runner = StatefulRunner(build(model, "make-stateful,common-optimizations"))
    assert [runner.run({"x": ONE})["y"] for _ in range(2)] == [6, 7]


def test_shapes_give_what_no_input_tells():
    text = ADDER.replace("N", "?")
    with pytest.raises(ModelError, match="no other input tells its axis 0"):
        build(text)
    assert pairs_of(build(text, "make-stateful:shapes={s: [1, 1]}"))[0]["shape"] == [1, 1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ADDER.replace("s_out", "z"), "", "no input and output have the names"),
        (ADDER, ":pairs={ss: y}", 'no input "ss"; did you mean "s"'),
        (ADDER, ":pairs={s: sout}", 'no output "sout"'),
        (TWO, ":pairs={a: y, b: y}", '"y" belongs to 2 states'),
        (ADDER, ":shapes={x: [1]}", 'no state "x"'),
        (ADDER, ":shapes={s: [1, 2]}", r"cannot start as float\[1,2\]"),
        (ADDER, ":shapes={s: [M, 1]}", '"M", which no other input has'),
        ("g (float[2] s) => (int32[2] sN) { sN = Cast<to = 6>(s) }", "", "cannot take"),
        ("g (float[2] s) => (float[?] sN) { sN = Concat<axis = 0>(s, s) }", "", "cannot take"),
        ("g (float[2] s) => (float[2,1] sN) { sN = Flatten(s) }", "", "cannot take"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(ModelError, match=message):
        build(text, "make-stateful" + options)


def test_a_wrong_pair_is_caught(monkeypatch):
    write = pairing.write_pairs

    def crossed(model, pairs):
        a, b = pairs
        write(model, [pairing.replace(a, output=b.output), pairing.replace(b, output=a.output)])

    monkeypatch.setattr(pairing, "write_pairs", crossed)
    with pytest.raises(ModelError, match='does not feed "aN" back to "a"'):
        build(TWO)


@pytest.mark.parametrize("options", [{"dim": {"N": 3}}, {"input_shape": {"x": [3, 1]}}])
def test_fixed_sizes_reach_the_pairs(adder, options):
    assert pairs_of(build(adder, None, **options))[0]["shape"] == [3, 1]


def test_a_cut_keeps_the_states_that_it_reads():
    for made in (
        build(build(TWO), None, outputs=["mid"]),
        build(TWO, "make-stateful,cut-graph:outputs=mid"),
    ):
        assert [port.name for port in made.graph.output] == ["mid", "aN"]
        assert [pair["input"] for pair in pairs_of(made)] == ["a"]


PAIR = {"input": "s", "output": "s_out", "init": "zeros", "shape": [1, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged: it is not JSON"),
        ([], "damaged: it has no version"),
        ({"version": 2}, "version 2.*upgrade graphmill"),
        ({"version": 1}, "no list of pairs"),
        ({"version": 1, "pairs": [{}]}, "pair 1 needs"),
        ({"version": 1, "pairs": [PAIR | {"init": "ones"}]}, "the init of pair 1"),
        ({"version": 1, "pairs": [PAIR | {"shape": [-1, 1]}]}, "the shape of pair 1"),
        ({"version": 1, "pairs": [PAIR | {"output": "z"}]}, '"z", which the model lacks'),
        ({"version": 1, "pairs": [PAIR | {"init": "default"}]}, "but has none"),
    ],
)
def test_bad_metadata_is_named(content, message):
    model = parse_proto(ADDER)
    text = content if isinstance(content, str) else json.dumps(content)
    model.metadata_props.add(key="graphmill.state", value=text)
    for use in (StatefulRunner, graphmill.optimize_model):
        with pytest.raises(ModelError, match=message):
            use(model)


def test_a_runner_needs_states():
    with pytest.raises(ModelError, match="lists no states"):
        StatefulRunner(parse_proto(ADDER))
