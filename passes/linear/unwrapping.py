"""Products whose operands take another shape, only for the result to be brought back."""

from __future__ import annotations

from graphmill.ir import Const, Dim, Node, Shape, Value, dims
from graphmill.passes import Decline, Match, op, p, rule
from graphmill.passes.layout.transposes import permutation
from graphmill.passes.layout.views import VIEW, view
from graphmill.passes.linear.projection import refuse_quantized
from graphmill.passes.linear.weights import transposed
from graphmill.passes.patterns.constants import may_broadcast

FOLDED = VIEW(p.x, ...).named("folded")
_PRODUCT = op.MatMul(FOLDED, p.w).named("product").single_use()
_AFFINE = op.Gemm(FOLDED, p.w, p.b).named("product") | (_PRODUCT + p.b) | _PRODUCT


@rule(VIEW(_AFFINE.single_use(), ...), proves_shape=True)
def unwrap_matmul(
    m: Match, product: Node, folded: Value, x: Value, w: Value, b: Value | None
) -> Value | Decline:
    """Reshape(Gemm(Reshape(x), w, b)) -> MatMul(x, w) + b, where the views fold only batch axes"""
    shape, attrs = m.root.output.shape, product.attrs
    if not (shape and x.shape and folded.shape and product.output.shape) or w.rank != 2:
        return Decline("the views touch more than batch axes")
    # A matrix stays with its Gemm.
    if len(shape) == 2 or shape[-1] != product.output.shape[-1] or not _is_width(shape[-1]):
        return Decline("the views touch more than batch axes")
    if attrs.int("transA", 0) or attrs.float("alpha", 1.0) != 1 or attrs.float("beta", 1.0) != 1:
        return Decline("the Gemm does more than MatMul and Add")
    if b is not None and not _is_row(b, product.output, len(shape)):
        return Decline("the bias is not a row")
    refuse_quantized(folded, w)
    wanted = (*shape[:-1], folded.shape[-1])
    if x.shape[-1] != wanted[-1] or not _is_width(wanted[-1]) or not agree(x.shape, wanted):
        if b is not None and product.op == "Gemm" and m.root.ints("shape") is not None:
            return Decline("it would save no node")
        lead = x.shape[: len(shape) - 1]
        x = view(m, x, (*lead, wanted[-1]) if _merges_tail(x.shape, wanted) else wanted)
    if attrs.int("transB", 0):
        if not isinstance(w, Const) or not w.size:
            return Decline("the Gemm does more than MatMul and Add")
        w = transposed(m, w)
    return m.op.MatMul(x, w) if b is None else m.op.MatMul(x, w) + b


@rule(VIEW(op.MatMul(FOLDED, VIEW(p.y, ...)).named("product").single_use(), ...))
def unwrap_matmul_batches(m: Match, product: Node, x: Value, y: Value) -> Value | Decline:
    """Reshape(MatMul(Reshape(x), Reshape(y))) -> MatMul(x, y), for equal batch axes"""
    outer = [value.shape or () for value in (x, y, m.root.output)]
    inner = [value.shape or () for value in (*product.operands, product.output)]
    for shapes in (outer, inner):
        if any(len(shape) < 2 or shape[:-2] != shapes[0][:-2] for shape in shapes):
            return Decline("the batch axes differ")
    if any(a[-2:] != b[-2:] for a, b in zip(outer, inner, strict=True)):
        return Decline("the views touch more than batch axes")
    refuse_quantized(*product.operands)
    return m.op.MatMul(x, y)


_TURNED = op.MatMul(op.Transpose(p.x).named("first"), p.w).named("product").single_use()


@rule(op.Transpose((_TURNED + p.b).single_use() | _TURNED))
def unwrap_matmul_transposes(
    m: Match, first: Node, product: Value, x: Value, w: Value, b: Value | None
) -> Value | Decline:
    """Transpose(Transpose(x) @ w + b) -> x @ w + b, where the two cancel and keep the last axis"""
    inner = permutation(first)
    cancel = [inner.index(axis) for axis in range(len(inner))] == list(permutation(m.root))
    if w.rank != 2 or not cancel or inner[-1] != len(inner) - 1:
        return Decline("the Transposes do not cancel")
    if b is not None and not _is_row(b, product, len(inner)):
        return Decline("the bias is not a row")
    return m.op.MatMul(x, w) if b is None else m.op.MatMul(x, w) + b


@rule(
    op.MatMul(p.x, p.w).named("product").single_use() + p.b,
    enabled=False,
    proves_shape=True,
    undoes=("unwrap-matmul",),
)
def batched_gemm(m: Match, product: Value, x: Value, w: Value, b: Value) -> Value | Decline:
    """MatMul(x, w) + b above rank 2 -> Reshape(Gemm(Flatten(x), w, b))"""
    if x.rank is None or x.rank < 3 or w.rank != 2:
        return Decline("not a batch times a matrix")
    if not _is_row(b, product, 2):
        return Decline("the bias is not a row")
    refuse_quantized(x, w)
    rows = m.op.Gemm(m.op.Flatten(x, axis=x.rank - 1), w, b)
    try:
        return view(m, rows, product.shape)
    except Decline:
        batch = m.op.Slice(m.op.Shape(x), starts=[0], ends=[-1])
        columns = m.op.Slice(m.op.Shape(w), starts=[1], ends=[2])
        # Without allowzero, an empty axis would take the size of the matrix's.
        return m.op.Reshape(rows, m.op.Concat(batch, columns, axis=0), allowzero=1)


def agree(a: Shape, b: Shape) -> bool:
    """Whether two shapes with equally many elements are the same.

    Exporters read one size from several inputs, which gives it several symbols. Where all other
    axes match, the count of elements settles the last; an empty tensor is taken to follow suit.
    """
    if len(a) != len(b):
        return False
    unequal = [pair for pair in zip(a, b, strict=True) if pair[0] != pair[1]]
    return len(unequal) < 2 and not any(isinstance(dim, int) for pair in unequal for dim in pair)


def _merges_tail(source: Shape, shape: Shape) -> bool:
    """Whether the shape is the source's with its last axes made one."""
    lead, tail = source[: len(shape) - 1], source[len(shape) - 1 :]
    return _is_width(shape[-1]) and dims.product(tail) == shape[-1] and agree(lead, shape[:-1])


def _is_width(dim: Dim) -> bool:
    return isinstance(dim, int) and dim > 0


def _is_row(b: Value, product: Value, rank: int) -> bool:
    if b.shape is None or len(b.shape) > rank or may_broadcast(b, product):
        return False
    return b is not product and all(dim == 1 for dim in b.shape[:-1])
