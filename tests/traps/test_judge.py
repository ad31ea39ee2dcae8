"""The judge of the traps can fail, and verification agrees with it."""

from dataclasses import replace

import onnx
import pytest
from trap_files import TRAPS, Expect, load_trap
from trap_judge import Fault, judge

from graphmill.runtime.verification import Outcome, Settings, verify_protos

PATHS = {path.stem: path for path in TRAPS}


def test_the_traps_are_found():
    assert len(TRAPS) >= 48


@pytest.mark.parametrize("name", PATHS)
def test_a_copy_is_correct(name):
    trap = load_trap(PATHS[name])
    judge(trap, trap.model)
    for samples in (trap.samples, ()):
        verdict = verify_protos(trap.model, trap.model, Settings(), samples)
        assert verdict.outcome is Outcome.EQUAL, verdict.reason


def bypass(model, op_type, nth, source=None):
    """A copy in which a node only hands on a value, by default its first input."""
    wrong = onnx.ModelProto.FromString(model.SerializeToString())
    node = [node for node in wrong.graph.node if node.op_type == op_type][nth]
    node.CopyFrom(onnx.helper.make_node("Identity", [source or node.input[0]], node.output))
    return wrong


@pytest.mark.parametrize(
    ("name", "op_type", "nth", "source"),
    [
        ("clip_chain", "Clip", 0, None),
        ("conv_bn_tapped", "BatchNormalization", 0, None),
        ("dims_same_name", "Shape", 1, "size_a"),
        ("expand_broadcast", "Expand", 0, None),
        ("integer_div_mod", "Mod", 0, None),
        ("pad_maxpool", "Pad", 0, None),
        ("random_operators", "RandomNormalLike", 1, "first"),
        ("slice_negative_step", "Slice", 0, None),
        ("softmax_opset11", "Softmax", 0, None),
    ],
)
def test_both_reject_a_wrong_rewrite(name, op_type, nth, source):
    trap = load_trap(PATHS[name])
    wrong = bypass(trap.model, op_type, nth, source)
    with pytest.raises(Fault):
        judge(trap, wrong)
    assert verify_protos(trap.model, wrong, Settings(), trap.samples).outcome is Outcome.DIFFERENT


def test_lost_metadata_is_a_fault():
    trap = load_trap(PATHS["metadata_kept"])
    bare = load_trap(PATHS["metadata_kept"]).model
    del bare.metadata_props[:]
    with pytest.raises(Fault, match="changed: metadata"):
        judge(trap, bare)


def test_growth_is_a_fault():
    trap = load_trap(PATHS["constant_blowup"])
    with pytest.raises(Fault, match="bloated"):
        judge(replace(trap, expect=Expect(max_bytes=10)), trap.model)
