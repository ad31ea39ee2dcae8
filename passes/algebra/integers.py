"""Where the runtime's integer arithmetic is not exact."""

from graphmill.ir import DType, Value


def survives_double(x: Value) -> bool:
    """The runtime computes Pow, and reductions that add or multiply, in double precision."""
    if x.dtype and x.dtype not in (DType.INT64, DType.UINT64):
        return True
    return x.elements is not None and all(
        abs(element) <= 2**53 if isinstance(element, int) else element is not None
        for element in x.elements
    )
