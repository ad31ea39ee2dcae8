"""Help for users who get a name wrong."""

from collections.abc import Iterable
from difflib import get_close_matches

_LISTED = 6


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(dict.fromkeys(known))
    if close := get_close_matches(name, names, n=1, cutoff=0.6 if len(names) <= _LISTED else 0):
        return f'did you mean "{close[0]}"?'
    return "it has " + (", ".join(f'"{other}"' for other in names) or "none")
