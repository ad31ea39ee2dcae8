import numpy as np
import pytest
from pruned_networks import assert_same_results, network, prune, weight_shapes
from single_pass import run_pass

from graphmill import optimize_model
from graphmill.formats.onnx import from_proto
from graphmill.ir import ModelError
from graphmill.passes import PassSpecError, Pruning, ShrinkWeights

TWO = """g (float[N,3,6,6] x) => (float[N,2,2,2] y) <float[16,3,3,3] w, float[16] b,
    float[2,16,3,3] v> { c = Conv(x, w, b)  r = Relu(c)  y = Conv(r, v) }"""
DEAD = [0, 5, 6, 15]
SHRUNK = [(12, 3, 3, 3), (2, 12, 3, 3)]


@pytest.mark.parametrize("passes", ["pruning", "pruning:shrink=false,shrink-weights"])
def test_both_convolutions_shrink(passes):
    model, result = optimize_model(network(TWO, w=DEAD), passes=passes)
    assert (result.status, result.disabled_rules, result.warnings) == ("verified", [], [])
    assert weight_shapes(from_proto(model)) == SHRUNK


def test_group_and_target_follow():
    text = """g (float[1,1,3,3] x) => (float[1,2] y) <float[3,1,1,1] w, float[3,1,2,2] d,
        int64[2] flat = {1, 12}, float[12,2] v> {
        c = Conv(x, w)  e = Conv<group = 3>(c, d)  f = Reshape(e, flat)  y = MatMul(f, v) }"""
    _, depthwise, reshape, _ = prune(network(text, w=1), "shrink-weights")[0].nodes()
    assert (depthwise.attrs["group"], reshape.ints("shape")) == (2, (1, 8))


def test_marks_carry_the_threshold():
    source = network(TWO, fill=1e-7, w=DEAD)
    model = from_proto(source)
    run_pass(Pruning, model, shrink=False, threshold=1e-6)
    assert model.nodes()[0].output.marks["pruning_mask"]["channels"] == DEAD
    report = run_pass(ShrinkWeights, model).results["shrink-weights"]
    assert (report["filters"], report["lossy"], weight_shapes(model)) == (4, True, SHRUNK)
    assert_same_results(source, model)


def test_a_loss_must_fit_the_tolerance():
    source, passes = network(TWO, fill=0.01, w=DEAD), "pruning:threshold=0.02"
    with pytest.raises(ModelError, match="differs"):
        optimize_model(source, passes=passes)
    _, result = optimize_model(source, passes=passes, rtol=0.2)
    assert result.status == "verified"
    assert "lossy" in result.warnings[0]
    with pytest.raises(PassSpecError, match="0 or more"):
        run_pass(Pruning, from_proto(source), threshold=-1)


def test_finding_nothing_is_a_result():
    _, result = optimize_model(network(TWO), passes="pruning")
    assert result.status == "verified"
    assert result.warnings == ["pruning found no dead channel that can go"]


def test_the_callback_spares_a_reader():
    record = prune(network(TWO, w=DEAD), spare=lambda node: node.output.name == "y")[1]
    assert "the callback spares the node" in record.declined["pruning"]


def test_a_shared_weight_is_copied():
    text = TWO.replace(" y)", " y, float[N,16,4,4] z)").replace("r = ", "z = Conv(x, w, b)  r = ")
    assert weight_shapes(prune(network(text, w=DEAD))[0]) == [SHRUNK[0], (16, 3, 3, 3), SHRUNK[1]]


def random_network(seed):
    rng = np.random.default_rng(seed)
    values, nodes, constants, dead = ["x"], [], [], {}
    for n in range(10):
        a, b = values[-1], rng.choice(values[1:] or values)
        pads = "pads = [1, 1, 1, 1]"
        shape, line = [
            ("4,4,1,1", f"Conv({a}, w{n}, b{n})"),
            ("4,4,3,3", f"Conv<{pads}>({b}, w{n})"),
            ("4,1,3,3", f"Conv<{pads}, group = 4>({a}, w{n}, b{n})"),
            ("4,8,1,1", f"Conv(j{n}, w{n}, b{n})"),
            ("4,4,1,1", f"ConvTranspose({a}, w{n})"),
            ("4,1,1", f"Add({a}, w{n})"),
            ("4,4", f"MatMul({a}, w{n})"),
            *(("4", f"{op}({a}, {b})") for op in ("Add", "Mul")),
            *(("4", f"{op}({a})") for op in ("Relu", "Tanh", "Transpose<perm = [0, 3, 2, 1]>")),
        ][rng.integers(12) if 0 < n < 9 else 0]
        nodes += [f"j{n} = Concat<axis = 1>({a}, {b})"] * (f"j{n}" in line) + [f"v{n} = {line}"]
        constants += [f"float[{shape}] w{n}", f"float[4] b{n}"]
        dead |= {f"w{n}": rng.random(4) < 0.5, f"b{n}": rng.random(4) < 0.6}
        values.append(f"v{n}")
    head = f"g (float[N,4,4,4] x) => (float[N,4,4,4] v9) <{', '.join(constants)}>"
    return network(f"{head} {{ {'  '.join(nodes)} }}", **dead)


def test_random_networks_keep_their_results():
    assert sum(prune(random_network(seed))[1].changed for seed in range(30)) > 15
