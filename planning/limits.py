"""The text of `--max-size` and `--max-latency`. Both functions raise ValueError."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

_QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)\s*(\D*)", re.ASCII)
_SHARES = {"%": Fraction(1, 100), "x": Fraction(1)}
_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_MILLISECONDS = {"us": Fraction(1, 1000), "ms": 1, "s": 1000}


@dataclass(frozen=True)
class Limit:
    amount: Fraction
    """In bytes or milliseconds, unless it is a share."""
    is_share: bool
    """Of the source's figure."""


def parse_size_limit(text: str) -> Limit:
    advice = "write a size such as 25MB or 1.5GiB, or a share of the source such as 50%"
    limit = _parse(text, _BYTES, advice)
    if limit.amount < 1000 and text.strip()[-1] in "0123456789.":
        raise ValueError(f'"{text}" has no unit; {advice}')
    return limit


def parse_latency_limit(text: str) -> Limit:
    advice = "write a time such as 20ms, or a share of the source's such as 110%"
    return _parse(text, _MILLISECONDS, advice)


def _parse(text: str, units: Mapping[str, int | Fraction], advice: str) -> Limit:
    match = _QUANTITY.fullmatch(text.strip().lower())
    factor = {**units, **_SHARES}.get(match[2]) if match else None
    if match is None or factor is None:
        raise ValueError(f'cannot read "{text}"; {advice}')
    if not (amount := Fraction(match[1]) * factor):
        raise ValueError(f'no model can meet "{text}"; {advice}')
    return Limit(amount, is_share=match[2] in _SHARES)
