"""Changes to bytes, numbers, text and trees, which know no format."""

import copy
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

_INTEGERS = [0, 1, 2, 3, 4, 5, 7, 8, 64, 65, 127, 255, 1025, 2**16, 2**24, -1, -2, -5]
_INTEGERS += [2**31 - 1, 2**31, -(2**31), 2**32 - 1, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64]
_FLOATS = [0.0, -0.0, 0.5, -1.0, 1e-45, 1e30, 3e38, float("inf"), float("-inf"), float("nan")]
_TEXTS = ["", " ", ".", "..", "/", "a/b", "*", ":", "-1", "0", "1e999", "9" * 5000, "x" * 300]
_TEXTS += ["\0", "a\nb", "\x1b[2J", "\N{SNOWMAN}", "\N{SUPERSCRIPT TWO}", "{0}", "(", "a*b + 2"]


def times(rng: Random) -> range:
    """Mostly once, since a second fault tends to hide the first."""
    return range(rng.choice([1, 1, 1, 2, 2, 4]))


def mutate_bytes(content: bytes, rng: Random) -> bytes:
    data = bytearray(content)
    for _ in times(rng):
        if not data:
            break
        # The ends of a file hold most of its structure.
        near_end = rng.choice([1, -1]) * rng.randrange(200) % len(data)
        at = rng.choice([rng.randrange(len(data))] * 3 + [near_end])
        length, other = rng.choice([1, 2, 4, 8, 64]), rng.randrange(len(data))
        match rng.randrange(12):
            case 0 | 1 | 2:
                data[at] ^= 1 << rng.randrange(8)
            case 3 | 4:
                data[at] = rng.choice([0, 1, 2, 127, 128, 255, rng.randrange(256)])
            case 5 | 6 | 7:
                width = rng.choice([2, 4, 4, 8])
                word = (rng.choice(_INTEGERS) % 256**width).to_bytes(width, "little")
                data[at - at % width : at - at % width + width] = word
            case 8:
                data[at : at + length] = data[other : other + length]
            case 9:
                data[at:at] = data[other : other + length]
            case 10:
                del data[at : at + length]
            case _:
                del data[at:]
    return bytes(data)


def mutate_integer(number: int, rng: Random) -> int:
    near = [number + 1, number - 1, rng.randrange(-2, 30)]
    return rng.choice([*near, *rng.sample(_INTEGERS, 3)])


def wrapped(number: int, bits: int) -> int:
    """As a signed number of that width."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def some_float(rng: Random) -> float:
    return rng.choice(_FLOATS)


def mutate_text(text: str, rng: Random, words: Sequence[str] = ()) -> str:
    other, at = rng.choice(rng.choice([_TEXTS, words or _TEXTS])), rng.randrange(len(text) + 1)
    return rng.choice([other, other, other, text[:at] + other + text[at:], text[:at]])


def mutate_tree(tree: Any, rng: Random, words: Sequence[str] = ()) -> None:
    """Change one place in nested lists and dictionaries."""
    if not (places := list(_places(tree))):
        return
    (holder, key), (donor, donor_key) = rng.choice(places), rng.choice(places)
    old, borrowed = holder[key], copy.deepcopy(donor[donor_key])
    match rng.randrange(10), old:
        case 0, _:
            del holder[key]
        case 1, _:
            holder[key] = borrowed
        case 2, _ if isinstance(holder, list):
            holder.insert(rng.randrange(len(holder)), copy.deepcopy(old))
        case 2, _:
            holder[mutate_text(key, rng, words)] = holder.pop(key)
        case 3, _:
            holder[key] = rng.choice([None, True, [], {}, [old], {"a": old}, some_float(rng)])
        case _, bool():
            holder[key] = not old
        case _, int():
            holder[key] = mutate_integer(old, rng)
        case _, float():
            holder[key] = some_float(rng)
        case _, str():
            holder[key] = mutate_text(old, rng, words)
        case _, bytes():
            holder[key] = mutate_bytes(old, rng)
        case _, list():
            old.append(rng.choice([borrowed, mutate_integer(0, rng), mutate_text("", rng, words)]))
        case _, dict():
            new = rng.choice([borrowed, mutate_integer(0, rng), mutate_text("", rng, words)])
            old[rng.choice(words or _TEXTS)] = new
        case _:
            holder[key] = rng.choice([borrowed, mutate_integer(0, rng)])


def _places(tree: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(tree, dict | list):
        # A long list would otherwise draw nearly all mutations.
        for key in list(tree) if isinstance(tree, dict) else range(min(len(tree), 40)):
            yield tree, key
            yield from _places(tree[key])
