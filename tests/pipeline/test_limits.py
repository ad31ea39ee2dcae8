import pytest
from builds import save_model
from small_models import save_small_model

from graphmill.pipeline.direct import build_directly
from graphmill.planning.errors import UsageError
from graphmill.planning.limits import parse_latency_limit, parse_size_limit
from graphmill.planning.options import Options, override
from graphmill.planning.plan import make_plan


def build(source, **options):
    [job] = make_plan(source, source.with_name("out.onnx"), Options(**options)).stale
    return build_directly(job, 1), job.target


@pytest.mark.parametrize(
    ("parse", "text", "amount", "is_share"),
    [
        (parse_size_limit, "25MB", 25_000_000, False),
        (parse_size_limit, " 1.5 GiB", 3 << 29, False),
        (parse_size_limit, "700kb", 700_000, False),
        (parse_size_limit, "50%", 0.5, True),
        (parse_latency_limit, ".5s", 500, False),
        (parse_latency_limit, "20 ms", 20, False),
        (parse_latency_limit, "1.25x", 1.25, True),
    ],
)
def test_limits_are_read_as_people_type_them(parse, text, amount, is_share):
    assert (parse(text).amount, parse(text).is_share) == (amount, is_share)


@pytest.mark.parametrize(
    "values",
    [{"max_size": bad} for bad in (25, 0.5, "", "-1MB", "0%", "1,5MB", "20ms", "nan", True)]
    + [{"max_latency": bad} for bad in (20, "5MB")],
)
def test_an_unclear_limit_is_refused(values):
    with pytest.raises(UsageError, match=r"^max_\w+: .*; write a"):
        override(None, values)


def test_a_model_over_its_size_is_held_back_and_the_earlier_output_stays(tmp_path):
    source = save_model(tmp_path / "m.onnx", external=True)
    first, target = build(source, verify=False)
    assert build(source, verify=False, max_size=f"{first.bytes_after}B")[0].status == "unverified"
    earlier = target.read_bytes()
    save_model(source, seed=1)
    result, _ = build(source, verify=False, max_size="50%")
    assert result.status == "failed"
    assert result.reason.startswith("held back: its size is 83.")
    assert "100% of the source" in result.reason
    assert target.read_bytes() == earlier


@pytest.mark.parametrize(
    ("limit", "passes"), [("1000s", True), ("0.001us", False), ("1000x", True), ("0.001%", False)]
)
def test_latency_is_measured_even_without_verification(tmp_path, limit, passes):
    source = save_small_model(tmp_path / "m.onnx", "a = Relu(x) y = Neg(a)")
    result, target = build(source, verify=False, max_latency=limit, inputs="a")
    assert (result.status != "failed") == target.exists() == passes
    assert result.latency.milliseconds > 0
    assert (result.latency.share is None) == limit.endswith("s")


def test_a_latency_that_cannot_be_measured_is_not_met(tmp_path):
    source = save_small_model(tmp_path / "m.onnx", "y = mine.Unknown(x)")
    result, target = build(source, max_latency="1s")
    assert "cannot be measured, since the source does not load" in result.reason
    assert not target.exists()
