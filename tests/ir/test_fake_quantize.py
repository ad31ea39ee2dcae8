"""FakeQuantize in the IR: inference, validation, the store, and the refusal to export it."""

import pytest
from fake_quantized import graph

from graphmill.formats.onnx import to_proto
from graphmill.ir import DType, ModelError
from graphmill.ir.store import Store
from graphmill.ir.validation import find_faults
from graphmill.runtime.kernels import has_kernel

TEXT = """g (float[2,3] x) => (int8[2,3] y) <double lo = {-128}, double hi = {127}>
    { a = FQ<levels=256>(x, lo, hi, lo, hi) y = FQ<levels=256, to=3>(a, lo, hi, lo, hi) }"""


def test_it_is_typed_valid_and_stored_without_an_import(tmp_path):
    store = Store(tmp_path)
    digest = store.put_graph(graph(TEXT))
    model = Store(tmp_path).get_graph(digest)
    types = [(node.output.dtype, node.output.shape) for node in model.nodes()]
    assert types == [(DType.FLOAT, (2, 3)), (DType.INT8, (2, 3))]
    assert all(map(has_kernel, model.nodes()))
    assert (find_faults(model), list(model.header.opsets)) == ([], [""])
    assert store.put_graph(model) == digest


def test_validation_knows_its_signature():
    model = graph(TEXT)
    first, second = model.nodes()
    first.set_attr("levels", None)
    second.set_input(1, model.inputs[0])
    faults = " ".join(find_faults(model))
    assert 'lacks the attribute "levels"' in faults
    assert 'gives tensor(float) as "il"' in faults


def test_export_refuses_it():
    with pytest.raises(ModelError, match="is a FakeQuantize, which ONNX does not have"):
        to_proto(graph(TEXT))
