"""Written-out forms that onnxruntime fuses when it loads a model, and that must stay whole."""

from graphmill.ir import Value
from graphmill.passes import Decline, op, p
from graphmill.passes.patterns.language import Binding

_GELU = 0.5 * p.x * (1 + op["Erf", "Tanh"](p.inner))
_NORMALIZED = p.x / op.Sqrt(op.ReduceMean(p.squares) + p.epsilon)
_LAYER_NORM = (_NORMALIZED * p.scale) | (_NORMALIZED * p.scale + p.bias)
_FUSED = _GELU | _LAYER_NORM


def protect_fusion(value: Value) -> None:
    """Decline to fold away the last node of a GELU or a layer normalization."""
    if any(_FUSED.match(value, None, Binding())):
        raise Decline("it would break a fusion of the runtime")
