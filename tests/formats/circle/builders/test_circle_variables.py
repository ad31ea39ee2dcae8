"""Resource variables as states."""

import numpy as np
import pytest
from circle_files import (
    Op,
    Subgraph,
    T,
    check_model,
    file_refusal,
    imported,
    model_file,
    refusal,
)

from graphmill.ir.state import StatePair, read_pairs, state_faults

ONCE = Op("CALL_ONCE", [], [], {"init_subgraph_index": 1})


def handle(name="total"):
    tensor = T((), "resource")
    return tensor, Op("VAR_HANDLE", [], [tensor], {"container": "", "shared_name": name})


def initializer(first):
    h, make = handle()
    return Subgraph([make, Op("ASSIGN_VARIABLE", [h, first], [])], [], [])


def accumulator(new=lambda: T((2,)), start=(ONCE,)):
    (h, make), (again, make_again) = handle(), handle()
    x, old, total, reread = new(), new(), new(), new()
    operators = [
        *start,
        make,
        make_again,
        Op("READ_VARIABLE", [h], [old]),
        Op("ADD", [old, x], [total], {}),
        Op("ASSIGN_VARIABLE", [again, total], []),
        Op("READ_VARIABLE", [h], [reread]),
    ]
    return Subgraph(operators, [x], [old, reread])


@pytest.mark.parametrize(("first", "init"), [([0, 0], "zeros"), ([1, 2], "default")])
def test_a_variable_is_known_by_name_and_lasts_between_calls(first, init):
    graphs = accumulator(), initializer(np.float32(first))
    check_model(*graphs, calls=3)
    model = imported(model_file(*graphs))
    assert read_pairs(model) == [StatePair("total", "total_next", init, (2,))]
    assert (model.inputs[-1].name, model.outputs[-1].name) == ("total", "total_next")
    assert not state_faults(model)


def test_a_quantized_variable_starts_from_its_stored_integers():
    def new(data=None):
        return T((2,), "int8", scale=0.5, zero_point=-128, data=data)

    graphs = accumulator(new), initializer(new([-128, -128]))
    check_model(*graphs, feeds=[[-120, -100]], calls=3, steps=0)


def test_a_variable_can_grow():
    h, make = handle()
    x, old, new = T((1,)), T((1,), signature=(-1,)), T((1,), signature=(-1,))
    operators = [
        ONCE,
        make,
        Op("READ_VARIABLE", [h], [old]),
        Op("CONCATENATION", [old, x], [new], {"axis": 0}),
        Op("ASSIGN_VARIABLE", [h, new], []),
    ]
    lengths = iter([1, 2, 3])
    check_model(
        Subgraph(operators, [x], [new]),
        initializer(np.float32([5])),
        feeds=[[1]],
        calls=3,
        expected=lambda x: np.float32([5] + [1] * next(lengths)),
    )


def test_an_assignment_needs_no_call_once():
    (h, make), x, y = handle(), T((2,)), T((2,))
    operators = [make, Op("ASSIGN_VARIABLE", [h, x], []), Op("READ_VARIABLE", [h], [y])]
    check_model(Subgraph(operators, [x], [y]), calls=2)


def test_a_read_needs_a_value():
    assert "is read before it is assigned" in file_refusal(model_file(accumulator(start=())))


def test_a_variable_keeps_its_type():
    content = model_file(accumulator(), initializer(np.int32([1, 2])))
    assert '"total" holds int32, not float' in file_refusal(content)


def test_call_once_may_only_assign_constants():
    computed = T((2,))
    init = initializer(computed)
    init.operators.insert(0, Op("ADD", [np.float32([1, 2])] * 2, [computed], {}))
    assert "does more than assign constants" in file_refusal(model_file(accumulator(), init))


def test_call_once_comes_before_other_assignments():
    content = model_file(accumulator(start=(ONCE, ONCE)), initializer(np.float32([1, 2])))
    assert "was assigned before" in file_refusal(content)


def test_a_handle_comes_from_var_handle_and_goes_nowhere_else():
    assert "must come from a VAR_HANDLE" in refusal("READ_VARIABLE", [T((), "resource")], [T(())])
    assert "cannot take" in refusal("ADD", [T((), "resource"), T(())], [T(())])
    assert "must have type RESOURCE" in refusal("VAR_HANDLE", [], [T(())])
    assert "cannot be an input or an output" in refusal("VAR_HANDLE", [], [T((), "resource")])


def test_a_variable_cannot_outgrow_the_shape_that_the_file_gives_it():
    main = accumulator()
    main.inputs[0].shape = (3, 2)
    assert "changes its shape" in file_refusal(model_file(main, initializer(np.float32([1, 2]))))
