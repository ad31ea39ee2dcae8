import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from single_pass import run_pass

from graphmill.formats.onnx import to_proto
from graphmill.ir.tables import graph_digest
from graphmill.passes import (
    EnumerateNodes,
    Hash,
    InitNodeInfo,
    MergeEqualNodes,
    PostconditionError,
    ResolveNameCollisions,
    Validate,
)
from graphmill.testing import assert_unchanged, parse_model

BRANCHES = """g (float[2] x, bool c) => (float[2] y) <float k = {2}> {
    [n] s = Mul(x, k)
    [n] y = If(c) <
        then_branch = t () => (float[2] r) { [n] r = Relu(s) },
        else_branch = e () => (float[2] r) { r = Neg(s) }>
}"""


def test_nodes_without_provenance_become_their_own_source():
    model = parse_model(BRANCHES)
    for node in model.walk():
        node.sources = ("kept",) if node.op == "Mul" else ()
    assert run_pass(InitNodeInfo, model, spare=lambda node: node.op == "If").changed
    assert [node.sources for node in model.walk()] == [("kept",), (), ("Neg -> r",), ("n",)]
    assert run_pass(InitNodeInfo, model).fired == {"init-node-info": 1}
    assert not run_pass(InitNodeInfo, model).changed


def test_a_merged_node_lists_all_its_sources():
    model = parse_model(
        "g (float[2] x) => (float[2] y) { [p] a = Relu(x)  [q] b = Relu(x)  y = Add(a, b) }"
    )
    run_pass(InitNodeInfo, model)
    run_pass(MergeEqualNodes, model)
    assert model.nodes()[0].sources == ("p", "q")


def test_a_captured_producer_comes_before_the_body():
    model = parse_model(BRANCHES)
    model.remove(producer := model.nodes()[0])
    model.insert(producer)
    assert run_pass(EnumerateNodes, model).changed
    numbered = [(node.marks["index"], node.op) for node in model.walk()]
    assert numbered == [(0, "Mul"), (1, "If"), (2, "Neg"), (3, "Relu")]
    assert not run_pass(EnumerateNodes, model).changed


def test_a_model_with_two_nodes_of_one_name_loads():
    model = parse_model(BRANCHES)
    assert run_pass(ResolveNameCollisions, model).fired == {"resolve-name-collisions": 3}
    names = [(node.name, node.output.name) for node in model.walk()]
    assert names == [("n", "s"), ("n_2", "y"), ("", "r"), ("n_3", "r_2")]
    session = onnxruntime.InferenceSession(to_proto(model).SerializeToString())
    assert session.run(None, {"x": [1.0, -1.0], "c": np.array(True)})[0].tolist() == [2, 0]
    assert not run_pass(ResolveNameCollisions, model).changed


def test_the_interface_keeps_its_names():
    model = parse_model(BRANCHES)
    model.nodes()[0].output.name = "y"
    run_pass(ResolveNameCollisions, model)
    assert [node.output.name for node in model.nodes()] == ["y_2", "y"]


@pytest.mark.parametrize("kind", [EnumerateNodes, ResolveNameCollisions])
def test_the_callback_spares_nodes(kind):
    assert not run_pass(kind, parse_model(BRANCHES), spare=lambda node: True).changed


def test_validate_accepts_a_sound_model():
    assert_unchanged(Validate, BRANCHES.replace("[n]", ""))


def test_validate_names_every_fault():
    model = parse_model(
        """g (float[2] x, int64[2] i) => (float[2] y) {
            [p] a = Relu(x)  [q] b = Neg(a)  [clash] y = Add(b, i)
        }"""
    )
    model.nodes()[0].set_input(0, model.nodes()[1].output)
    with pytest.raises(PostconditionError, match=r'"clash" mixes.*cycle runs through "p", "q"'):
        run_pass(Validate, model)


def digest(text, **options):
    return run_pass(Hash, parse_model(text), **options).results["hash"]


def test_the_hash_is_the_caches_and_equal_across_processes():
    script = (
        "import sys; from graphmill.ir.tables import graph_digest;"
        "from graphmill.testing import parse_model; print(graph_digest(parse_model(sys.argv[1])))"
    )
    other = subprocess.check_output([sys.executable, "-c", script, BRANCHES], text=True)
    assert digest(BRANCHES) == graph_digest(parse_model(BRANCHES)) == other.strip()


def test_the_hash_sees_one_bit_and_can_ignore_names():
    renamed, nudged = BRANCHES.replace("[n]", "[m]"), BRANCHES.replace("{2}", "{2.0000002}")
    assert digest(renamed) != digest(BRANCHES)
    assert digest(renamed, names=False) == digest(BRANCHES, names=False)
    assert digest(nudged, names=False) != digest(BRANCHES, names=False)
