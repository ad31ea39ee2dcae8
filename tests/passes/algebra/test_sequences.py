import numpy as np
import pytest
from graph_text import Frame, scalars
from single_pass import run_pass

from graphmill.passes.algebra.sequences import eliminate_sequence, eliminate_sequence_split
from graphmill.testing import parse_model

NUMBERS = scalars("int64", minus=-1, zero=0, one=1, two=2, three=3)
PAIR = "n = Neg(x) s = SequenceConstruct(x, n)"


def listed(output="float[N,2]", opset=18):
    samples = [{"x": np.arange(6, dtype=np.float32).reshape(3, 2), "i": np.array(1)}]
    signature = f"(float[N,2] x, int64 i) => ({output} y)"
    constants = f"{NUMBERS}, bool no = {{0}}"
    return Frame(eliminate_sequence, signature, constants, opset=opset, samples=samples)


def never_run(nodes):
    """Nodes that would fail, in a branch that is not taken."""
    return f"""y = If(no) <then_branch = a () => (float[?,?] t) {{ {nodes} }},
                           else_branch = b () => (float[?,?] e) {{ e = Neg(x) }}>"""


@pytest.mark.parametrize(
    ("nodes", "after"),
    [
        ("y = SequenceAt(s, one)", "y = Neg(x)"),
        ("y = SequenceAt(s, minus)", "y = Neg(x)"),
        ("a = Abs(x) t = SequenceInsert(s, a) y = SequenceAt(t, two)", "y = Abs(x)"),
        ("a = Abs(x) t = SequenceInsert(s, a, minus) y = SequenceAt(t, one)", "y = Abs(x)"),
        ("t = SequenceErase(s, zero) y = SequenceAt(t, zero)", "y = Neg(x)"),
        ("t = SequenceErase(s) y = SequenceAt(t, minus)", "y = Identity(x)"),
    ],
)
def test_item_is_read_directly(nodes, after):
    listed().rewrites(f"{PAIR} {nodes}", after)


def test_length_is_a_constant():
    listed("int64").rewrites(f"{PAIR} k = SequenceLength(s) y = Neg(k)", "y = Neg(two)")


def test_appended_items_are_concatenated():
    listed("float[N,4]").rewrites(
        """n = Neg(x) a = SequenceEmpty() b = SequenceInsert(a, x) c = SequenceInsert(b, n)
           y = ConcatFromSequence<axis = 1>(c)""",
        "n = Neg(x) y = Concat<axis = 1>(x, n)",
    )


def test_items_are_stacked():
    listed("float[N,2,2]", 11).rewrites(
        f"{PAIR} y = ConcatFromSequence<axis = -1, new_axis = 1>(s)",
        """n = Neg(x) a = Unsqueeze<axes = [-1]>(x) b = Unsqueeze<axes = [-1]>(n)
           y = Concat<axis = -1>(a, b)""",
    )


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        (f"{PAIR} y = SequenceAt(s, i)", "the position is unknown"),
        (f"{PAIR} t = SequenceErase(s, i) y = SequenceAt(t, zero)", "the position is unknown"),
        (
            "s = SplitToSequence(x) t = SequenceInsert(s, x) y = SequenceAt(t, minus)",
            "the length is unknown",
        ),
        (never_run(f"{PAIR} t = SequenceAt(s, two)"), "the position is out of range"),
        (
            never_run("s = SequenceEmpty() t = ConcatFromSequence<axis = 0>(s)"),
            "the sequence is empty",
        ),
    ],
)
def test_sequence_stays(nodes, reason):
    listed("float[?,?]").keeps(nodes, because=reason)


def splitting(rank, opset=12):
    output = "int64" if rank is None else f"float[{','.join('?' * rank)}]"
    vectors = ", ".join(f"int64[1] v{number} = {{{number}}}" for number in range(4))
    constants = f"{NUMBERS}, {vectors}, int64[2] uneven = {{1, 2}}"
    signature = f"(float[N,3] x) => ({output} y)"
    return Frame(eliminate_sequence_split, signature, constants, opset=opset)


COLUMNS = "s = SplitToSequence<axis = -1>(x)"
SQUEEZED = "s = SplitToSequence<axis = 1, keepdims = 0>(x)"
CHUNKS = "s = SplitToSequence<axis = 1>(x, two)"
UNEVEN = "s = SplitToSequence<axis = 1, keepdims = 0>(x, uneven)"


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("split", "rank", "after"),
    [
        (COLUMNS, 2, "Slice(x, v2, v3, v1)"),
        (SQUEEZED, 1, "Gather<axis = 1>(x, two)"),
        (CHUNKS, 2, "Slice(x, v2, v3, v1)"),
        (UNEVEN, 2, "Slice(x, v1, v3, v1)"),
    ],
)
def test_piece_is_cut_out(split, rank, after, opset):
    splitting(rank, opset=opset).rewrites(f"{split} y = SequenceAt(s, minus)", f"y = {after}")


@pytest.mark.parametrize(("split", "count"), [(COLUMNS, "three"), (CHUNKS, "two"), (UNEVEN, "two")])
def test_pieces_are_counted(split, count):
    splitting(None).rewrites(f"{split} k = SequenceLength(s) y = Neg(k)", f"y = Neg({count})")


@pytest.mark.parametrize(
    ("split", "settings", "rank", "after"),
    [
        (CHUNKS, "axis = -1", 2, "y = Identity(x)"),
        (SQUEEZED, "axis = -1, new_axis = 1", 2, "y = Identity(x)"),
        (SQUEEZED, "axis = 0, new_axis = 1", 2, "y = Transpose<perm = [1, 0]>(x)"),
        (
            COLUMNS,
            "axis = 0",
            2,
            "a, b, c = Split<axis = 1, split = [1, 1, 1]>(x) y = Concat<axis = 0>(a, b, c)",
        ),
        (
            SQUEEZED,
            "axis = -1",
            1,
            """a, b, c = Split<axis = 1, split = [1, 1, 1]>(x) t = Concat<axis = 0>(a, b, c)
               y = Squeeze<axes = [1]>(t)""",
        ),
        (
            COLUMNS,
            "axis = -2, new_axis = 1",
            3,
            """u = Unsqueeze<axes = [1]>(x) a, b, c = Split<axis = 2, split = [1, 1, 1]>(u)
               y = Concat<axis = 1>(a, b, c)""",
        ),
    ],
)
def test_pieces_are_joined(split, settings, rank, after):
    splitting(rank).rewrites(f"{split} y = ConcatFromSequence<{settings}>(s)", after)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("s = SplitToSequence(x) k = SequenceLength(s)", "the length is unknown"),
        (
            "s = SplitToSequence<keepdims = 0>(x, one) k = SequenceLength(s)",
            "keepdims is ambiguous",
        ),
        ("q = Squeeze(x) s = SplitToSequence(q) k = SequenceLength(s)", "the rank is unknown"),
    ],
)
def test_split_stays(nodes, reason):
    splitting(None).keeps(f"{nodes} y = Neg(k)", because=reason)


def test_no_pieces_are_not_joined():
    signature = "(float[N,2] x, float[2,0] empty) => (float[?,?] y)"
    nodes = never_run("s = SplitToSequence<axis = 1>(empty) t = ConcatFromSequence<axis = 0>(s)")
    frame = Frame(eliminate_sequence_split, signature, "bool no = {0}")
    frame.keeps(nodes, because="the sequence is empty")


def test_an_empty_piece_is_not_stacked_with_others():
    frame = Frame(eliminate_sequence_split, "(float[1] x) => (float[?,?] y)", "int64[2] n = {0, 1}")
    nodes = "s = SplitToSequence(x, n) y = ConcatFromSequence<axis = 0, new_axis = 1>(s)"
    # The runtime leaves a part of this result unwritten, so there is nothing to compare.
    record = run_pass(eliminate_sequence_split, parse_model(frame.text(nodes)))
    assert list(record.declined["eliminate-sequence-split"]) == ["the pieces differ in size"]


def test_an_ambiguous_keepdims_gives_no_rank():
    nodes = "s = SplitToSequence<keepdims = 0>(x, one) y = SequenceAt(s, one)"
    model = parse_model(splitting(1).text(nodes))
    assert model.nodes()[0].output.type.shape is None


def test_rows_of_strings_are_not_gathered():
    """onnxruntime would copy only the first string of each."""
    frame = Frame(eliminate_sequence_split, "(string[2,2] x) => (string[2] y)", NUMBERS)
    nodes = "s = SplitToSequence<axis = {}, keepdims = 0>(x) y = SequenceAt(s, one)"
    frame.keeps(nodes.format(0), because="the runtime has no kernel for this type")
    frame.rewrites(nodes.format(1), "y = Gather<axis = 1>(x, one)")
