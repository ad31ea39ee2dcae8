"""If and While."""

import numpy as np
import pytest
from circle_files import Op, Subgraph, T, check_model, file_refusal, model_file

BRANCHES = {"then_subgraph_index": 1, "else_subgraph_index": 2}
LOOP = {"cond_subgraph_index": 1, "body_subgraph_index": 2}


def branches(condition=None, second="float32"):
    c, x, y, z = condition or T((1,), "bool"), T((3,)), T((3,)), T((3,))
    a, b, e = T((3,)), T((3,)), T((3,), second)
    return (
        Subgraph([Op("IF", [c, x], [y, z], BRANCHES)], [c, x], [y, z]),
        Subgraph([Op("ADD", [a, np.float32([1, 2, 3])], [b], {})], [a], [b, a]),
        Subgraph([], [e], [e, np.float32([7, 8, 9])]),
    )


@pytest.mark.parametrize("taken", [True, False])
def test_branches_capture_their_inputs_and_may_return_them_or_constants(taken):
    check_model(
        *branches(),
        feeds=[[taken], [1, 1, 1]],
        expected=lambda c, x: [x + np.float32([1, 2, 3]), x] if taken else [x, [7, 8, 9]],
    )


@pytest.mark.parametrize("taken", [True, False])
def test_if_takes_the_branch_that_litert_takes(taken):
    def branch(name):
        x, y = T((3,)), T((3,))
        return Subgraph([Op(name, [x], [y])], [x], [y])

    c, x, y = T((1,), "bool"), T((3,)), T((3,))
    main = Subgraph([Op("IF", [c, x], [y], BRANCHES)], [c, x], [y])
    check_model(main, branch("NEG"), branch("EXP"), feeds=[[taken], [1, 2, 3]])


def test_variables_in_a_branch_are_refused():
    main, first, second = branches()
    first.operators[0].inputs[1] = T((3,), variable=True)
    assert "subgraph 1 uses variables" in file_refusal(model_file(main, first, second))


def test_if_needs_one_bool_and_branches_that_fit():
    message = file_refusal(model_file(*branches(T((2,), "bool"), "int32")))
    assert "input 0 must be one bool" in message
    assert 'the "else" branch takes (int32); it must be (float)' in message


def loop(step, carried=lambda: T((2,)), count=()):
    def pair():
        return [T(count, "int32"), carried()]

    given, taken, tested, before, after = (pair() for _ in range(5))
    goes_on = T(count, "bool")
    return (
        Subgraph([Op("WHILE", given, taken, LOOP)], given, taken),
        Subgraph([Op("LESS", [tested[0], np.int32(3)], [goes_on])], tested, [goes_on]),
        Subgraph(
            [Op("ADD", [before[0], np.int32(1)], [after[0]], {}), step(before[1], after[1])],
            before,
            after,
        ),
    )


def double(x, y):
    return Op("ADD", [x, x], [y], {})


@pytest.mark.parametrize("count", [(), (1,)])
@pytest.mark.parametrize("start", [0, 2, 5])
def test_while_tests_before_each_trip(start, count):
    check_model(*loop(double, count=count), feeds=[np.full(count, start), [1, -2]])


def test_a_carried_shape_can_grow():
    graphs = loop(
        lambda x, y: Op("CONCATENATION", [x, x], [y], {"axis": 0}),
        lambda: T((1,), signature=(-1,)),
    )
    check_model(*graphs, feeds=[0, [1, 2]], expected=lambda i, x: [3, np.tile(x, 8)])


def test_while_carries_quantized_values_as_they_are():
    graphs = loop(double, lambda: T((2,), "int8", scale=0.5, zero_point=3))
    check_model(*graphs, feeds=[0, [4, 1]], steps=0)


def test_variables_in_a_body_are_refused():
    graphs = loop(lambda x, y: Op("ADD", [x, T((2,), variable=True)], [y], {}))
    assert "subgraph 2 uses variables" in file_refusal(model_file(*graphs))


def test_faults_inside_a_body_are_listed():
    message = file_refusal(model_file(*loop(lambda x, y: Op("Mystery", [x], [y]))))
    assert 'subgraph 2, operator 1 (CUSTOM "Mystery")' in message


def nested(depth, width):
    def level(below):
        c, outputs = T((), "bool"), [T((), "bool") for _ in range(width)]
        options = dict.fromkeys(BRANCHES, below)
        return Subgraph([Op("IF", [c, c], [y], options) for y in outputs], [c], outputs[:1])

    leaf = T((), "bool")
    return *(level(index + 1) for index in range(depth)), Subgraph([], [leaf], [leaf])


def test_control_flow_nests():
    check_model(*nested(3, 1), feeds=[True], expected=lambda c: c)


def test_a_small_file_cannot_ask_for_an_endless_model():
    assert "expand to" in file_refusal(model_file(*nested(12, 3)))
