"""Names in messages: a few out of many, and help for users who get one wrong."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

_LISTED = 6


def some(items: Iterable[str]) -> str:
    """The first few, for a line that people read."""
    items = list(items)
    more = len(items) - _LISTED
    return (", ".join(items[:_LISTED]) or "none") + f" and {more} more" * (more > 0)


def axes_text(axes: Mapping[str, int]) -> str:
    return some(f'{axis} of "{name}"' for name, axis in axes.items())


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(dict.fromkeys(known))
    if close := get_close_matches(name, names, n=1, cutoff=0.6 if len(names) <= _LISTED else 0):
        return f'did you mean "{close[0]}"?'
    return "it has " + (", ".join(f'"{other}"' for other in names) or "none")
