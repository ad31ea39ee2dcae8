"""The passes that users look for under OpenVINO's class names: each is there, and is tested."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_quantized import run
from single_pass import operators, run_pass

from graphmill import optimize_model
from graphmill.formats.onnx import to_proto
from graphmill.passes import MarkPrecisionSensitiveDivides, PassRefused, find_pass
from graphmill.testing import parse_model, parse_proto

ROOT = Path(__file__).parents[2]
# The class, the name, and the tests of what the pass promises.
TABLE = """
CommonOptimizations common-optimizations conv_batchnorm_identity_relu_gives_two_nodes
ConvertOpSet1ToLegacy convert-to-legacy an_encoder_layer_runs_at_opset_11
    convert_to_legacy_names_all_that_it_refuses
ConvertOpSet2ToOpSet1 lower-to-opset13 newer_operators_are_written_out
ConvertOpSet3ToOpSet2 lower-to-opset17 newer_operators_are_written_out
ConvertPrecision convert-precision with_int32_the_target_of_a_reshape_stays_int64
FixRtInfo fix-rt-info a_shape_that_is_not_proved_goes a_no_fold_node_survives_folding
GenerateMappingFile generate-mapping-file conv_and_batchnorm_map_to_one_node
GroupedStridedSliceOptimizer grouped-strided-slice-optimizer disjoint_slices_become_a_split
    slices_that_are_no_split
InitNodeInfo init-node-info a_merged_node_lists_all_its_sources a_fused_node_lists_all_its_sources
MOCTransformations moc-transformations without_use_shapes_a_static_shape_stays
MimicSetBatchSize mimic-set-batch-size merged_heads_follow_the_batch
POTTransformations pot-transformations the_weights_of_an_lstm_feed_matmuls
Pruning pruning both_convolutions_shrink
ReverseInputChannelsFusion reverse-input-channels-fusion a_permutation_moves_into_the_weights
SetBatchSize set-batch-size a_batch_equals_single_runs
SharedShapeOf shared-shape-of equal_shapes_are_read_once
SharedSqueeze shared-squeeze squeezes_merge_however_their_axes_are_written
SharedStridedSliceEraser shared-strided-slice-eraser slices_are_shared_if_their_clamped_bounds_agree
ShrinkWeights shrink-weights group_and_target_follow
SmartReshape smart-reshape a_pooled_classifier_of_224_pixels_is_verified_at_320
StridedSliceOptimization strided-slice-optimization all_three_cases_end_as_one_split
UnrollIf unroll-if nested_ifs_with_clashing_names_vanish
UnrollTensorIterator unroll-tensor-iterator each_iteration_gets_a_copy loops_that_stay
    no_iterations_leave_the_state_and_an_empty_stack
UselessStridedSliceEraser useless-strided-slice-eraser a_slice_of_everything_goes other_slices_stay
AlignQuantizationIntervals align-quantization-intervals concatenated_intervals_have_one_hull
AlignQuantizationParameters align-quantization-parameters a_concat_before_a_conv_is_aligned
LowPrecision low-precision every_layer_runs_on_integers
MarkupAvgPoolPrecisionPreserved markup-avg-pool-precision-preserved
    an_average_pool_before_a_conv_is_preserved
MarkupCanBeQuantized markup-can-be-quantized unfit_nodes_are_disabled
MarkupOptimizations markup-optimizations only_marks_change_and_saving_changes_none
MarkupPrecisions markup-precisions ports_get_the_default_types
MarkupQuantizationGranularity markup-quantization-granularity granularity
PropagatePrecisions propagate-precisions a_restriction_reaches_every_quantizer_before_it
PropagateSharedValue propagate-shared-value a_value_is_shared_across_the_tables
AssignRegisters assign-registers a_chain_of_ten_relus_needs_two_buffers
EnumerateNodes enumerate-nodes a_captured_producer_comes_before_the_body
ChangePlaceholderTypes change-placeholder-types token_ids_become_int32_unless_told_otherwise
ConstantFolding constant-folding constants_shapes_and_integer_arithmetic_fold a_blowup_stays
    only_full_folding_adds_floats
ConvertCompressedOnlyToLegacy convert-compressed-only-to-legacy no_weight_cast_is_left
ConvertFP32ToFP16 convert-fp32-to-fp16 the_size_halves an_overflowing_sum_stays_finite
FindBatch find-batch a_time_major_batch_is_axis_1
GraphRewrite graph-rewrite chained_rules_finish_in_one_call
Hash hash the_hash_is_the_caches_and_equal_across_processes
    the_hash_sees_one_bit_and_can_ignore_names
LowLatency2 low-latency2 calls_on_pieces_equal_one_on_the_whole
MOCLegacyTransformations moc-legacy-transformations bytes_and_their_cast_become_a_float_input
MakeStateful make-stateful an_accumulator_counts_and_starts_again
MarkPrecisionSensitiveDivides mark-precision-sensitive-divides a_marked_div_survives_decompose_div
MarkPrecisionSensitiveSubgraphs mark-precision-sensitive-subgraphs a_size_of_2049_survives
ResolveNameCollisions resolve-name-collisions a_model_with_two_nodes_of_one_name_loads
Serialize serialize save_and_load_keeps_the_hash
StreamSerialize stream-serialize a_round_trip_through_a_pipe_keeps_the_hash
Validate validate validate_names_every_fault
VisualizeTree visualize-tree each_node_appears_once_with_its_details names_stay_text
"""
ROWS = [line.split() for line in TABLE.replace("\n ", " ").strip().splitlines()]
CONV_BLOCK = """g (float[N,3,8,8] x) => (float[N,2,6,6] y)
    <float[2,3,3,3] w, float[2] scale, float[2] shift, float[2] mean, float[2] var = {1, 4}> {
    [conv] c = Conv(x, w)  [norm] n = BatchNormalization(c, scale, shift, mean, var)
    i = Identity(n)  y = Relu(i)
}"""


def python(*arguments, cwd=ROOT):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def test_all_are_listed():
    entries = json.loads(python("-m", "graphmill", "passes", "--json").stdout)
    wanted = {(class_name, name) for class_name, name, *_ in ROWS}
    missing = wanted - {(entry["class"], entry["name"]) for entry in entries}
    assert (len(wanted), missing) == (53, set())
    assert all(find_pass(class_name) is find_pass(name) for class_name, name in wanted)


def test_each_has_its_example_and_its_tests():
    assert all((ROOT / "examples" / "passes" / f"{row[1]}.onnxtxt").exists() for row in ROWS)
    text = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert not [name for _, name, *tests in ROWS if not tests]
    assert not [test for row in ROWS for test in row[2:] if f"def test_{test}(" not in text]


@pytest.mark.slow
def test_each_builds_its_example_from_a_manifest(tmp_path):
    assert python("-m", "docgen", "--zoo", tmp_path / "zoo").returncode == 0
    command = ["-m", "graphmill", "optimize", "zoo/zoo.yaml", "out", "--direct", "--json"]
    models = json.loads(python(*command, cwd=tmp_path).stdout)["models"]
    built = {Path(m["name"]).stem: (m["status"], m["disabled_rules"]) for m in models}
    assert not {name: end for name, end in built.items() if end != ("verified", [])}
    assert not {name for _, name, *_ in ROWS} - built.keys()


def test_conv_batchnorm_identity_relu_gives_two_nodes():
    proto, result = optimize_model(parse_proto(CONV_BLOCK), passes="common-optimizations")
    assert [node.op_type for node in proto.graph.node] == ["Conv", "Relu"]
    assert (result.status, result.disabled_rules) == ("verified", [])


def test_a_fused_node_lists_all_its_sources():
    model = parse_model(CONV_BLOCK)
    for node in model.nodes():
        node.sources = ()
    assert run_pass(find_pass("init-node-info"), model).changed
    run_pass(find_pass("conv-batchnorm"), model)
    assert model.nodes()[0].sources == ("conv", "norm")


@pytest.mark.parametrize(("mode", "left"), [("full", ["Mul"]), ("shape", ["Add", "Mul"])])
def test_only_full_folding_adds_floats(mode, left):
    text = "g (float[N] x) => (float[N] y) <float a, float b> { c = Add(a, b)  y = Mul(x, c) }"
    source = parse_proto(text)
    proto, result = optimize_model(source, passes=f"constant-folding:mode={mode}")
    assert [node.op_type for node in proto.graph.node] == left
    assert (result.status, result.disabled_rules) == ("verified", [])


def test_a_marked_div_survives_decompose_div():
    text = """g (float[N] x) => (float[?,?] y) <float k = {41}, int64[1] rest = {-1}> {
        s = Shape(x)  n = Cast<to = 1>(s)  d = Div(n, k)  f = Floor(d)  rows = Cast<to = 7>(f)
        target = Concat<axis = 0>(rows, rest)  scaled = Div(x, k)  y = Reshape(scaled, target)
    }"""
    model = parse_model(text)
    run_pass(MarkPrecisionSensitiveDivides, model)
    run_pass(find_pass("decompose-div"), model)
    assert [op for op in operators(model) if op in ("Div", "Mul")] == ["Div", "Mul"]
    [y] = run(to_proto(model), {"x": np.full(82, 41, np.float32)})
    np.testing.assert_allclose(y, np.ones((2, 41)), 1e-6)


def test_an_operator_without_a_legacy_form_is_refused_by_name():
    text = """g (float[1,1,4,4] x, float[1,2,2,2] grid) => (float[1,1,2,2] y)
        { [warp] y = GridSample(x, grid) }"""
    with pytest.raises(PassRefused, match="warp"):
        run_pass(find_pass("convert-to-legacy"), parse_model(text, opset=20))
