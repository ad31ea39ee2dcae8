"""What is different from the last run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from graphmill.planning.results import ModelResult, Port, Status
from graphmill.reports import figures

_NOTABLE_SIZE_SHARE = 0.001
"""Less than this is a longer name or other metadata."""
_NOTABLE_DECIBELS = 1.0


class Kind(StrEnum):
    """In the order in which a reader needs to know."""

    INTERFACE = "interface"
    BROKE = "broke"
    WORSE = "worse"
    GONE = "gone"
    MENDED = "mended"
    BETTER = "better"
    CHANGED = "changed"
    NEW = "new"


@dataclass(frozen=True)
class Change:
    kind: Kind
    model: str
    details: Sequence[str] = ()


def find_changes(before: Sequence[ModelResult], after: Sequence[ModelResult]) -> list[Change]:
    earlier = {model.name: model for model in before}
    changes = [change for now in after for change in _compare(earlier.pop(now.name, None), now)]
    changes += [Change(Kind.GONE, name) for name in earlier]
    rank = {kind: position for position, kind in enumerate(Kind)}
    return sorted(changes, key=lambda change: (rank[change.kind], change.model))


def is_unverified(model: ModelResult) -> bool:
    """An up-to-date model keeps the reason for which its build was not verified."""
    return model.status is Status.UNVERIFIED or (
        model.status is Status.UP_TO_DATE and model.reason is not None
    )


def signature(port: Port) -> str:
    if port.shape is None:
        return port.type
    return f"{port.type}[{', '.join('?' if size is None else str(size) for size in port.shape)}]"


def _compare(then: ModelResult | None, now: ModelResult) -> Iterator[Change]:
    if then is None:
        yield Change(Kind.NEW, now.name)
    elif now.status is Status.FAILED:
        if then.status is not Status.FAILED:
            yield Change(Kind.BROKE, now.name)
    else:
        was_published = then.status is not Status.FAILED
        has_both = (was_published or then.stale) and then.interface_after and now.interface_after
        if has_both and then.interface_after != now.interface_after:
            details = list(_interface_changes(then.interface_after, now.interface_after))
            yield Change(Kind.INTERFACE, now.name, details)
        if not was_published:
            yield Change(Kind.MENDED, now.name)
        elif moves := dict(_moves(then, now)):
            verdicts = set(moves.values())
            yield Change(verdicts.pop() if len(verdicts) == 1 else Kind.CHANGED, now.name, [*moves])


def _interface_changes(before: Sequence[Port], after: Sequence[Port]) -> Iterator[str]:
    for role in ("input", "output"):
        old = {port.name: signature(port) for port in before if port.role == role}
        new = {port.name: signature(port) for port in after if port.role == role}
        for name in old | new:
            if name not in new:
                yield f'{role} "{name}" is gone'
            elif name not in old:
                yield f'{role} "{name}" is new: {new[name]}'
            elif old[name] != new[name]:
                yield f'{role} "{name}": {old[name]} → {new[name]}'
        # Some callers feed and read by position.
        if [name for name in old if name in new] != [name for name in new if name in old]:
            yield f"the {role}s are in another order"


def _moves(then: ModelResult, now: ModelResult) -> Iterator[tuple[str, Kind]]:
    def verdict(is_better: bool) -> Kind:
        return Kind.BETTER if is_better else Kind.WORSE

    old, new = then.nodes_after, now.nodes_after
    if old is not None and new is not None and old != new:
        yield f"nodes {old:,} → {new:,}", verdict(new < old)
    old, new = then.bytes_after, now.bytes_after
    if old and new and abs(new - old) >= old * _NOTABLE_SIZE_SHARE:
        yield f"size {figures.size_change(old, new, '→')}", verdict(new < old)
    if is_unverified(then) != is_unverified(now):
        is_better = is_unverified(then)
        yield "now verified" if is_better else "no longer verified", verdict(is_better)

    was, low = then.low_precision, now.low_precision
    names = [precision.precision if precision else "fp32" for precision in (was, low)]
    if names[0] != names[1]:
        yield f"precision {names[0]} → {names[1]}", Kind.CHANGED
    elif was and low and was.sqnr and low.sqnr and abs(low.sqnr - was.sqnr) >= _NOTABLE_DECIBELS:
        yield f"SQNR {was.sqnr:.1f} → {low.sqnr:.1f} dB", verdict(low.sqnr > was.sqnr)
