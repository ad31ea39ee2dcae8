import pytest
from zoo_results import built, failed, port, run

from graphmill.reports.zoo.overview import Overview


def changes(before, after, **fields):
    found = Overview(run(*after, **fields), run(*before)).changes
    return [(change.kind, change.model, *change.details) for change in found]


def test_a_changed_interface_comes_first():
    before = [built("a"), built("b"), failed("c"), built("d"), built("z")]
    ports = [port("x", 1, None), port("mask", 1)]
    after = [failed("a"), built("b"), built("c"), built("e"), built("z", interface_after=ports)]
    assert changes(before, after) == [
        (
            "interface",
            "z",
            'input "x": float32[N, 3] → float32[1, ?]',
            'input "mask" is new: float32[1]',
            'output "y" is gone',
        ),
        ("broke", "a"),
        ("gone", "d"),
        ("mended", "c"),
        ("new", "e"),
    ]


def test_the_order_of_inputs_is_part_of_the_interface():
    ports = [port("x"), port("mask")]
    assert changes([built(interface_after=ports)], [built(interface_after=ports[::-1])]) == [
        ("interface", "a.onnx", "the inputs are in another order")
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"nodes_after": 500}, ("better", "nodes 600 → 500")),
        ({"bytes_after": 8_800_000}, ("worse", "size 8.50 → 8.80 MB")),
        ({"status": "unverified", "reason": "no samples"}, ("worse", "no longer verified")),
        (
            {"nodes_after": 700, "bytes_after": 2_000_000},
            ("changed", "nodes 600 → 700", "size 8.50 → 2.00 MB"),
        ),
        ({"low_precision": {"precision": "fp16"}}, ("changed", "precision fp32 → fp16")),
    ],
)
def test_figures_that_moved(fields, expected):
    assert changes([built()], [built(**fields)]) == [(expected[0], "a.onnx", *expected[1:])]


def test_a_loss_of_accuracy_is_worse():
    then, now = (built(low_precision={"precision": "int8", "sqnr": db}) for db in (31, 24))
    assert changes([then], [now]) == [("worse", "a.onnx", "SQNR 31.0 → 24.0 dB")]


def test_what_is_no_change():
    before = [built("a"), failed("b"), built("c", status="unverified", reason="no samples")]
    after = [
        built("a", bytes_after=8_500_020, seconds=9),
        failed("b"),
        built("c", status="up-to-date", reason="no samples"),
    ]
    assert changes(before, after) == []
    assert Overview(run(*after), None).changes == []


def test_a_run_over_a_part_still_shows_the_whole_zoo():
    before = run(built("a"), built("b"), failed("c"))
    zoo = Overview(run(built("a"), left_out=["b", "c"]), before)
    assert zoo.changes == []
    assert zoo.counts == {"failed": 1, "verified": 1, "not run": 1}
    assert zoo.nodes.before == 2400
    assert zoo.remarks(zoo.failures[0]) == ["not tried in this run"]


def test_new_failures_come_before_old_and_known_ones():
    before = run(failed("a"), failed("b"), built("c"))
    zoo = Overview(run(failed("a", known_failure="opset 6"), failed("b"), failed("c")), before)
    assert [model.name for model in zoo.failures] == ["c", "b", "a"]
    assert zoo.headline() == "2 of 3 models failed"
