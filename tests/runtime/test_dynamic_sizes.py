import pytest

from graphmill.runtime.verification import Outcome, Settings, verify_protos
from graphmill.testing import parse_proto


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ("-1", "?", Outcome.EQUAL),
        ("?", "batch", Outcome.EQUAL),
        ("batch", "?", Outcome.DIFFERENT),
        ("?", "2", Outcome.DIFFERENT),
    ],
)
def test_a_size_without_a_name_may_be_spelled_another_way(before, after, outcome):
    source, result = (
        parse_proto(f"g (float[{size}] x) => (float[?] y) {{ y = Tanh(x) }}")
        for size in (before, after)
    )
    assert verify_protos(source, result, Settings()).outcome is outcome
