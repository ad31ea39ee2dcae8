"""Weights that are too large to hold fold a piece at a time."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest

from graphmill.ir import Tensor
from graphmill.ir.editing import substitute
from graphmill.ir.inference import infer_shapes
from graphmill.ir.store import Store
from graphmill.passes import Manager, PassContext
from graphmill.passes.folding import pieces
from graphmill.passes.folding.constant_folding import ConstantFolding
from graphmill.testing import parse_model


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(pieces, "CHUNK_BYTES", 96)
    monkeypatch.setattr(pieces, "_BLOCK_BYTES", 200)


def joined(parts):
    return np.concatenate([part.ravel() for part in parts])


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize("perm", list(permutations(range(3))))
@pytest.mark.parametrize("shape", [(5, 7, 11), (1, 3, 130), (130, 1, 2)])
def test_transposed_pieces_make_up_the_transpose(shape, perm):
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    result = joined(pieces.transposed(Tensor.of(array), perm))
    np.testing.assert_array_equal(result, array.transpose(perm).ravel())


@pytest.mark.usefixtures("tiny_chunks")
@pytest.mark.parametrize("other", ["float", "float[11]", "float[7,1]", "float[5,7,11]"])
def test_operand_pieces_broadcast(other):
    model = parse_model(f"g () => (float[5,7,11] y) <float[5,1,11] a, {other} b> {{ y=Sub(a, b) }}")
    [node] = model.nodes()
    a, b = node.operands
    shape = node.output.shape
    parts = pieces.operand_pieces(node, {a: a.tensor, b: b.tensor}, shape)
    result = joined(part[a].array() - part[b].array() for part in parts)
    np.testing.assert_array_equal(result, (a.array() - b.array()).ravel())


def test_a_large_weight_is_never_held_whole(tmp_path):
    weight = np.arange(3000 * 4000, dtype=np.float32).reshape(1, 3000, 4000)
    model = parse_model("""g () => (float[1,4000,3000] y) <float[1,1,1] w, float two = {2}> {
        scaled = Mul(w, two)
        y = Transpose<perm = [0, 2, 1]>(scaled)
    }""")
    context = PassContext(store=Store(tmp_path))
    small = model.nodes()[0].operands[0]
    substitute([(small, model.constant(context.spill(Tensor.of(weight))))], by="test")
    infer_shapes(model)
    manager = Manager()
    manager.register_pass(ConstantFolding)

    tracemalloc.start()
    manager.run_passes(model, context)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    np.testing.assert_array_equal(model.outputs[0].array(), (weight * 2).transpose(0, 2, 1))
    assert peak < weight.nbytes
