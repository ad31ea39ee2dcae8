"""Random shape arithmetic: each run that the source accepts, empty ones too, keeps its result."""

import itertools
import random

import numpy as np
import onnxruntime
import pytest
from inferred import inferred

from graphmill.formats.onnx import to_proto
from graphmill.passes import Manager
from graphmill.passes.common import MOCTransformations

NUMBERS = "int64[1] rest = {-1}, int64[1] one = {1}, int64[1] two = {2}, float half = {0.5}"


def random_graph(rng):
    tensors, sizes, lines = ["x", "z"], ["one", "two"], []
    for index in range(rng.randint(3, 6)):
        a, b, axis = tensors[-1], rng.choice(tensors), rng.choice([-1, -2])
        lines.append(
            f"s{index} = Shape({rng.choice(tensors)}) i{index} = Constant<value_ints = [{axis}]>()"
        )
        lines.append(f"d{index} = Gather(s{index}, i{index})")
        lines.append(f"e{index} = {rng.choice(['Add', 'Mul'])}(d{index}, {rng.choice(sizes)})")
        sizes += [f"d{index}", f"d{index}", f"e{index}"]
        entries = rng.choices(sizes, k=rng.randint(1, 2))
        choice = rng.randrange(5)
        entries.insert(rng.randint(0, len(entries)), "rest" if choice == 0 else rng.choice(sizes))
        lines.append(f"t{index} = Concat<axis = 0>({', '.join(entries)})")
        # A computed 0 is outside the promise where it copies a size, or stands beside -1.
        guard = f"p{index} = ReduceProd(t{index}) g{index} = Div(p{index}, p{index})"
        lines.append(
            [
                f"{guard} u{index} = Mul(t{index}, g{index}) v{index} = Reshape({a}, u{index})"
                if rng.random() < 0.2
                else f"c{index} = Concat<axis = 0>(rest, one) v{index} = Reshape({a}, c{index})",
                f"v{index} = Reshape<allowzero = 1>({a}, t{index})",
                f"w{index} = Expand({b}, t{index}) "
                f"v{index} = Sub({rng.choice([a, 'half'])}, w{index})",
                f"w{index} = ConstantOfShape(t{index}) v{index} = Max({a}, w{index})",
                f"w{index} = Transpose({b}) v{index} = MatMul({a}, w{index})",
            ][choice]
        )
        tensors.append(f"v{index}")
    nodes = "\n".join([*lines, f"y = Neg({tensors[-1]})"])
    return f"g (float[n, m] x, float[n, m] z) => (float y) <{NUMBERS}> {{ {nodes} }}"


def session(model):
    proto = to_proto(model)
    del proto.graph.value_info[:]
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    # Buffer reuse trusts equal names of dimensions, which these runs make untrue on purpose.
    options.enable_mem_reuse = False
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def compare(text):
    """The number of runs that the source accepts."""
    model = inferred(text)
    try:
        source = session(model)
    except Exception:
        return 0
    manager = Manager()
    manager.register_pass(MOCTransformations)
    manager.run_passes(model)
    result, runs = None, 0
    for sizes in itertools.product(range(3), repeat=4):
        shapes = {"x": sizes[:2], "z": sizes[2:]}
        feeds = {k: np.arange(np.prod(s), dtype="f").reshape(s) - 1 for k, s in shapes.items()}
        try:
            [expected] = source.run(None, feeds)
        except Exception:
            continue
        result = result or session(model)
        np.testing.assert_array_equal(result.run(None, feeds)[0], expected, text, strict=True)
        runs += 1
    return runs


@pytest.mark.parametrize("graphs", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_accepted_runs_keep_their_results(graphs):
    assert sum(compare(random_graph(random.Random(seed))) for seed in range(graphs)) > graphs
