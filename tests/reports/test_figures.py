import pytest

from graphmill.reports import figures


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0 B"), (999, "999 B"), (1000, "1.00 kB"), (999_600, "1.00 MB"), (435_821_075, "436 MB")],
)
def test_size(count, text):
    assert figures.size(count) == text


def test_a_shared_unit_is_written_once():
    assert figures.size_change(90_387_606, 90_000_000, "->") == "90.4 -> 90.0 MB"
    assert figures.size_change(2_100_000, 800_000, "->") == "2.10 MB -> 800 kB"


def test_other_figures():
    assert [figures.percent_change(1000, n) for n in (1000, 995, 400)] == ["0%", "-0.5%", "-60%"]
    assert figures.percent_change(0, 0) == "0%"
    assert [figures.duration(s) for s in (0.04, 120.2, 3600)] == ["0.0 s", "120 s", "60 min"]
    assert [figures.error(e) for e in (0, 1.23e-6, float("inf"))] == ["0", "1.2e-6", "inf"]
