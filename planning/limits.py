"""The text of `--max-size` and `--max-latency`. Both functions raise ValueError."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

from graphmill.planning.sizes import parse_bytes

_QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)\s*(%|x|us|ms|s)", re.ASCII)
_SHARES = {"%": Fraction(1, 100), "x": Fraction(1)}
_MILLISECONDS = {"us": Fraction(1, 1000), "ms": Fraction(1), "s": Fraction(1000)}


@dataclass(frozen=True)
class Limit:
    amount: Fraction
    """In bytes or milliseconds, unless it is a share."""
    is_share: bool
    """Of the source's figure."""


def parse_size_limit(text: str) -> Limit:
    size = Fraction(0)
    with suppress(ValueError):
        size = Fraction(parse_bytes(text))
    return _limit(text, size, "a size such as 25MB or 1.5GiB, or a share such as 50%")


def parse_latency_limit(text: str) -> Limit:
    time = _amount(text, _MILLISECONDS)
    return _limit(text, time, "a time such as 20ms, or a share such as 110%")


def _limit(text: str, absolute: Fraction, advice: str) -> Limit:
    share = _amount(text, _SHARES)
    if not (share or absolute):
        raise ValueError(f'"{text}" is no limit; write {advice}')
    return Limit(share or absolute, is_share=bool(share))


def _amount(text: str, units: dict[str, Fraction]) -> Fraction:
    """0 if the text has none of these units."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    return Fraction(match[1]) * units.get(match[2], 0) if match else Fraction(0)
