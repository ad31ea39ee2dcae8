"""Folding within the growth budget, and within bounded time and memory."""

import pytest

from graphmill.ir.store import Store
from graphmill.passes import Manager, PassContext
from graphmill.passes.folding.constant_folding import ConstantFolding
from graphmill.testing import assert_rewrites, assert_unchanged, parse_model

GROWS = "the model would grow"


@pytest.mark.parametrize(("mode", "because"), [("full", GROWS), ("shape", None)])
@pytest.mark.parametrize("node", ["ConstantOfShape(size)", "Expand(one, size)", "Tile(one, size)"])
def test_a_blowup_stays(node, mode, because):
    text = f"""g () => (float[1024,1024] y) <int64[2] size = {{1024, 1024}}, float[1,1] one> {{
        y = {node}
    }}"""
    assert_unchanged(ConstantFolding, text, because=because, mode=mode)


def test_a_large_fill_stays_even_within_the_budget():
    text = "g () => (float[{0}] y) <int64[1] size = {{{0}}}> {{ y = ConstantOfShape(size) }}"
    rich = {"context": PassContext(max_growth=1e6)}
    assert_unchanged(ConstantFolding, text.format(2000), because="a large fill", **rich)
    after = "g () => (float[500] y) <float[500] y> {}"
    assert_rewrites(ConstantFolding, before=text.format(500), after=after, **rich)


def test_a_large_value_may_pass_through_a_region():
    assert_rewrites(
        ConstantFolding,
        before="""g () => (float y) <int64[2] size = {512, 512}, float half = {0.5}> {
            wide = Expand(half, size)
            y = ReduceSum<keepdims = 0>(wide)
        }""",
        after="g () => (float y) <float y = {131072}> {}",
    )


def test_a_slice_of_a_mask_folds_and_the_mask_stays_for_its_other_user():
    constants = "int64[2] size = {100, 100}, float[100] row, int64 i = {3}"
    model = assert_rewrites(
        ConstantFolding,
        before=f"""g (float[100] x) => (float[100,100] y, float[100] z) <{constants}> {{
            wide = Expand(row, size)
            mask = Trilu(wide)
            y = Add(x, mask)
            z = Gather(mask, i)
        }}""",
        after=f"""g (float[100] x) => (float[100,100] y, float[100] z)
            <{constants}, float[100] z> {{
            wide = Expand(row, size)
            mask = Trilu(wide)
            y = Add(x, mask)
        }}""",
        context=PassContext(max_growth=1),
    )
    assert model.header.growth_spent == 400 - 8  # The index is freed.


def test_weights_fold_up_to_the_node_that_blows_them_up():
    assert_rewrites(
        ConstantFolding,
        before="""g () => (float[50,100] y) <int64[2] size = {50, 1}, float[100] w> {
            v = Neg(w)
            y = Expand(v, size)
        }""",
        after="""g () => (float[50,100] y) <int64[2] size = {50, 1}, float[100] v> {
            y = Expand(v, size)
        }""",
    )


@pytest.mark.parametrize("node", ["Transpose(w)", "Reshape(w, size)"])
def test_a_tied_weight_frees_nothing(node):
    assert_unchanged(
        ConstantFolding,
        f"""g (int64[N] ids) => (float[N,30] y) <float[30,8] w, int64[2] size = {{8, 30}}> {{
            x = Gather(w, ids)
            t = {node}
            y = MatMul(x, t)
        }}""",
        because=GROWS,
    )


def test_equal_results_count_once():
    model = assert_rewrites(
        ConstantFolding,
        before="""g (float[N,8] x) => (float[N,30] y) <float[30,8] w> {
            s = Transpose(w)
            t = Transpose<perm = [1, 0]>(w)
            a = MatMul(x, s)
            b = MatMul(x, t)
            y = Add(a, b)
        }""",
        after="""g (float[N,8] x) => (float[N,30] y) <float[8,30] t> {
            a = MatMul(x, t)
            b = MatMul(x, t)
            y = Add(a, b)
        }""",
    )
    assert len(model.initializers) == 1
    assert model.header.growth_spent == 0


def test_different_results_of_one_weight_count_each():
    assert_unchanged(
        ConstantFolding,
        "g () => (float[100] a, float[100] b) <float[100] w> { a = Neg(w) b = Abs(w) }",
        because=GROWS,
    )


def test_an_identity_of_a_shared_weight_costs_nothing():
    model = assert_rewrites(
        ConstantFolding,
        before="""g (float[100] x) => (float[100] y) <float[100] w> {
            v = Identity(w)
            y = Sum(x, v, w)
        }""",
        after="g (float[100] x) => (float[100] y) <float[100] w> { y = Sum(x, w, w) }",
    )
    assert len(model.initializers) == 1


def test_a_view_shares_its_bytes():
    model = parse_model("g () => (float[4,200] y) <float[4,2,100] w> { y = Flatten(w) }")
    [weight] = model.initializers
    assert ConstantFolding().run_on_model(model)
    assert model.outputs[0].tensor.payload is weight.tensor.payload


def test_the_budget_goes_to_the_fold_that_removes_most_nodes():
    outputs = "(float[100] a, float[100] b, float[100] c)"
    start = f"g (float[100] x) => {outputs} <float[100] v, float[100] w"
    assert_rewrites(
        ConstantFolding,
        before=start + "> { a = Neg(v) t = Neg(w) b = Exp(t) c = Sum(x, v, w) }",
        after=start + ", float[100] b> { a = Neg(v) c = Sum(x, v, w) }",
        context=PassContext(max_growth=0.6),
    )


@pytest.mark.parametrize(
    ("size", "nodes", "because"),
    [
        ("1, 1, 1000000, 1000000", "z = Identity(wide)", "too large to compute"),
        ("1, 1, 1000, 1000", "z = Conv<pads = [500, 500, 500, 500]>(wide, wide)", "too slow"),
        ("1, 1, 900, 900", 'z = Einsum<equation = "abij,abkl,abmn->ab">(wide, wide, wide)', "slow"),
        ("1, 1, 1000, 1500", "z = NonZero(wide)", "too large to compute"),
    ],
)
def test_a_tiny_file_cannot_exhaust_the_machine(size, nodes, because):
    model = parse_model(f"""g () => (float y) <float one = {{1}}, int64[4] size = {{{size}}}> {{
        wide = Expand(one, size)
        {nodes}
        real = Cast<to = 1>(z)
        y = ReduceSum<keepdims = 0>(real)
    }}""")
    manager, context = Manager(), PassContext()
    manager.register_pass(ConstantFolding)
    manager.run_passes(model, context)
    assert any(because in reason for reason in context.recorder.declined["constant-folding"])
    assert model.outputs[0].producer is not None


def test_repeated_strings_count_by_their_length():
    model = parse_model(f"""g () => (string[N] y)
        <string[1] text = {{"{"x" * 10_000}"}}, int64[1] n = {{100000}}> {{ y = Tile(text, n) }}""")
    assert not ConstantFolding().run_on_model(model)


def test_a_result_that_is_computed_and_declined_leaves_no_trace(tmp_path):
    model = parse_model("g () => (int64[2,N] y) <float[20,20] w> { y = NonZero(w) }")
    store = Store(tmp_path)
    digest = store.put_graph(model)
    assert not ConstantFolding().run_on_model(model)
    assert store.put_graph(model) == digest
