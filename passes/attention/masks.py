"""Making one mask of those that are written out, on which Attention gives the same result.

The two differ in rows that are masked wholly. For false, -inf and the lowest float the runtime's
Attention gives zeros. Softmax gives NaN for -inf, and equal weights for the lowest float.
"""

from __future__ import annotations

import numpy as np

from graphmill.ir import Const, DType, Value
from graphmill.passes import Decline, Match
from graphmill.passes.attention.ranges import ZERO, Range, range_of
from graphmill.passes.attention.scores import Scores

_SWALLOWS_SCORES = -1e30
"""Adding a score to a float32 this low leaves it as it is."""
_OUTWEIGHS_SCORES = -1e9
"""Beside any score, a key that is this low gets the weight 0."""
_HALF_KEEPS_SCORES = -64
"""Below this, how a float16 sum is rounded shows in the weights, and runtimes differ in that."""


def joined_mask(m: Match, scores: Scores) -> Value | None:
    """What is added to the scores. A Where counts as adding what it puts in their place."""
    mask: Value | None = None
    for node, slot in scores.masks:
        if node.op == "Add":
            term = node.operands[1 - slot]
            mask = term if mask is None else mask + term
        else:
            operands = node.operands
            operands[slot] = mask or m.const(0, like=node.output)
            mask = m.op.Where(*operands)
    return mask


def additive_mask(m: Match, scores: Scores) -> Value | None:
    """As `joined_mask`, where adding it gives the weights that the written masks give."""
    for node, slot in scores.masks:
        if node.op != "Where":
            continue
        fill = range_of(node.operands[3 - slot])
        if fill and fill.high <= _SWALLOWS_SCORES:
            continue
        filler, condition = node.operands[3 - slot], node.operands[0]
        alone = len(scores.masks) == 1 and isinstance(filler, Const) and filler.size == 1
        if not (fill and alone and fill.high <= _OUTWEIGHS_SCORES):
            raise Decline("the fill does not outweigh the scores")
        zero, low = (m.const(number, like=filler.dtype) for number in (0, _SWALLOWS_SCORES))
        return m.op.Where(condition, *((zero, low) if slot == 1 else (low, zero)))
    return joined_mask(m, scores)


def may_block_a_row(mask: Value, numbers: Range | None) -> bool:
    """Whether a row may be -inf for all keys."""
    if numbers and numbers.blocks and isinstance(mask, Const):
        return bool(np.isneginf(np.atleast_1d(mask.array())).all(axis=-1).any())
    return numbers is None or numbers.blocks


def is_causal(mask: Value) -> bool:
    """Whether this is a constant square that lets query i see just the keys up to i."""
    if not isinstance(mask, Const) or mask.rank < 2 or mask.size != mask.shape[-1] ** 2:
        return False
    if not mask.shape[-2] == mask.shape[-1] > 1:
        return False
    square, seen = mask.array().reshape(mask.shape[-2:]), np.tri(mask.shape[-1], dtype=bool)
    return bool(np.where(seen, square == 0, square <= _SWALLOWS_SCORES).all())


def attention_mask(m: Match, mask: Value, is_guarded: bool) -> Value | None:
    """The mask for Attention, or None if it has no effect. A guard turns NaN weights into 0."""
    numbers = range_of(mask)
    if numbers == ZERO:
        return None
    if numbers is None and is_guarded:
        raise Decline("the mask may hold NaN")
    if mask.dtype is DType.FLOAT16 and (numbers is None or numbers.low < _HALF_KEEPS_SCORES):
        raise Decline("a float16 mask would round the scores away")
    if is_guarded and (where := mask.produced_by("Where")):
        condition, kept, masked = where.operands
        selects = range_of(kept) == ZERO and range_of(masked) == Range(blocks=True)
        if selects and condition.shape == mask.shape:
            return condition
    needs_nan = not is_guarded and may_block_a_row(mask, numbers)
    if needs_nan and _is_a_layers_own(mask):
        raise Decline("checking the mask would cost more than fusing saves")
    mask = _above_lowest(m, mask)
    if needs_nan:
        # -inf * 0 makes NaN of just the rows in which Softmax gives NaN.
        mask += (m.op.ReduceMax(mask, axes=[-1], keepdims=1) if mask.rank else mask) * 0
    return mask


def _is_a_layers_own(mask: Value) -> bool:
    """As large as the scores, and shared with no other layer."""
    shape = mask.shape or ()
    is_full = len(shape) == 4 and 1 not in shape[1:]
    return is_full and len(mask.users) <= 1 and not isinstance(mask, Const)


def _above_lowest(m: Match, mask: Value) -> Value:
    """The same, with the next float up in the place of the lowest."""
    numbers, lowest = range_of(mask), mask.dtype.limits[0]
    if numbers and numbers.low > lowest:
        return mask
    just_under_one = 1 - mask.dtype.epsilon / 2
    if isinstance(mask, Const) and mask.size == 1 and numbers:
        return m.const(mask.f64() * just_under_one, like=mask.dtype)
    if where := mask.produced_by("Where"):
        condition, a, b = where.operands
        if isinstance(a, Const) or isinstance(b, Const):
            return m.op.Where(condition, _above_lowest(m, a), _above_lowest(m, b))
    return mask * just_under_one
