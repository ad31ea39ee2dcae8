"""Einsum in terms of MatMul, Mul, Transpose and ReduceSum."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from graphmill.ir import Dim, Value
from graphmill.passes import Decline, Match, op, rule

Labels = list[str]


class _Term(NamedTuple):
    value: Value
    labels: Labels

    def size(self, label: str) -> Dim | None:
        return self.value.shape[self.labels.index(label)] if self.value.shape else None


@rule(op.Einsum(...), proves_shape=True)
def einsum_to_matmul(m: Match) -> Value | Decline:
    """Einsum -> MatMul, Mul, Transpose or ReduceSum, where the equation is just that"""
    result = write_out_einsum(m)
    if len(m.staged) > 1:
        return Decline("the equation takes several operators")
    if product := result.produced_by("MatMul"):
        left, right = (operand.shape for operand in product.operands)
        # Einsum broadcasts a size that turns out to be 1, and MatMul does not.
        if product in m.staged and not (left and right and left[-1] == right[-2:][0]):
            return Decline("the summed sizes may differ")
    return result


def write_out_einsum(m: Match) -> Value:
    terms, output = _parse(m.root.attrs.string("equation"), m.root.operands)
    result = terms[0]
    for index, term in enumerate(terms[1:], 2):
        later = [label for rest in terms[index:] for label in rest.labels]
        result = _contract(m, result, term, list(dict.fromkeys(output + later)))
    return _arrange(m, _sum_to(m, result, output), output)


def _parse(equation: str, operands: list[Value]) -> tuple[list[_Term], Labels]:
    """The axes of an ellipsis get labels too: their places, counted from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, widest = [], 0
    for text, value in zip(left.split(","), operands, strict=True):
        if "..." in text and value.rank is None:
            raise Decline("rank is unknown")
        hidden = (value.rank or 0) - len(text) + 3 if "..." in text else 0
        labels, widest = _expand(text, hidden), max(widest, hidden)
        if len(set(labels)) < len(labels):
            raise Decline("an operand repeats a label")
        terms.append(_Term(value, labels))
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    return terms, _expand(right, widest)


def _expand(text: str, hidden: int) -> Labels:
    before, ellipsis, after = text.partition("...")
    return [*before, *map(str, range(hidden if ellipsis else 0, 0, -1)), *after]


def _contract(m: Match, a: _Term, b: _Term, kept: Labels) -> _Term:
    # MatMul does not broadcast the axis that it sums over, so against a size of 1 each sums alone.
    shared = [n for n in a.labels if n in b.labels and (a.size(n) == 1) == (b.size(n) == 1)]
    a, b = _sum_to(m, a, kept + shared), _sum_to(m, b, kept + shared)
    labels = list(dict.fromkeys(a.labels + b.labels))
    summed = [label for label in labels if label not in kept]
    ordered = [label for label in kept if label in labels]
    if not summed:
        return _Term(_arrange(m, a, ordered) * _arrange(m, b, ordered), ordered)
    rows = [label for label in a.labels if label not in b.labels][-1:]
    columns = [label for label in b.labels if label not in a.labels][-1:]
    inner = summed[-1:]
    batch = [label for label in ordered + summed if label not in rows + columns + inner]
    # A vector needs no axis in the place of its missing one.
    rows = rows or ["row"] * (a.labels != inner)
    columns = columns or ["column"] * (b.labels != inner)
    left = _arrange(m, a, batch + rows + inner, at_least=len(rows) + 1)
    right = _arrange(m, b, batch + inner + columns, at_least=len(columns) + 1)
    return _sum_to(m, _Term(m.op.MatMul(left, right), batch + rows + columns), kept)


def _sum_to(m: Match, term: _Term, kept: Labels) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    labels = [label for label in term.labels if label in kept]
    return _Term(m.op.ReduceSum(term.value, axes=axes, keepdims=0), labels)


def _arrange(m: Match, term: _Term, order: Labels, at_least: int = 0) -> Value:
    """The axes in this order, with 1 for each that is missing, unless broadcasting adds it."""
    value, labels = term
    perm = [labels.index(label) for label in order if label in labels]
    if perm != sorted(perm):
        value = m.op.Transpose(value, perm=perm)
    while len(order) > at_least and order[0] not in labels:
        order = order[1:]
    missing = [axis for axis, label in enumerate(order) if label not in labels]
    return m.op.Unsqueeze(value, axes=missing) if missing else value
