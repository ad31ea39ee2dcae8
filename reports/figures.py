"""Numbers as people read them."""

from graphmill.planning.results import Activations

_MOST_SIZES = 6
_UNITS = ("B", "kB", "MB", "GB", "TB")


def size(count: int) -> str:
    unit = _unit(count)
    return f"{_scaled(count, unit)} {_UNITS[unit]}"


def size_change(before: int, after: int, arrow: str) -> str:
    if (unit := _unit(before)) == _unit(after):
        return f"{_scaled(before, unit)} {arrow} {size(after)}"
    return f"{size(before)} {arrow} {size(after)}"


def percent_change(before: int, after: int) -> str:
    share = after / before - 1 if before else 0
    return "0%" if abs(share) < 0.0005 else f"{share:+.{int(abs(share) < 0.1)}%}"


def duration(seconds: float) -> str:
    if seconds < 99.95:
        return f"{seconds:.1f} s"
    return f"{seconds:.0f} s" if seconds < 999.5 else f"{seconds / 60:.0f} min"


def milliseconds(count: float) -> str:
    return f"{count:.3g} ms" if count < 100 else f"{count:.0f} ms"


def error(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e") if value else "0"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def peak(memory: Activations) -> str:
    text = size(memory.peak_bytes)
    if memory.peak_node is not None:
        text += f' at "{memory.peak_node}"'
    if sizes := [f"{name}={count}" for name, count in memory.assumed.items()]:
        text += f", for {', '.join(sizes[:_MOST_SIZES])}"
    if len(sizes) > _MOST_SIZES:
        text += f" and {plural(len(sizes) - _MOST_SIZES, 'more size')}"
    if memory.unsized:
        text += f" (without {plural(memory.unsized, 'value')} of unknown size)"
    return text


def _unit(count: int) -> int:
    return sum(count >= 999.5 * 1000**unit for unit in range(len(_UNITS) - 1))


def _scaled(count: int, unit: int) -> str:
    """Three digits, with trailing zeros."""
    return f"{count / 1000**unit:#.3g}".rstrip(".") if unit else str(count)
