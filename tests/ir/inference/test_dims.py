import itertools
import random

import pytest

from fuzzing.soundness import evaluate
from graphmill.ir import dims
from graphmill.ir.dims import broadcast, floordiv, maximum, minimum, parse_dim, symbol

a, b, c = symbol("a"), symbol("b"), symbol("c")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (broadcast(a, broadcast(a, b)), broadcast(b, a)),
        (broadcast(broadcast(a, b), c), broadcast(a, broadcast(c, b))),
        (broadcast(a, 1), a),
        (broadcast(a, 768), 768),
        (broadcast(a, 2 * b), 2 * b),
        (broadcast(a, minimum(a, 512)), a),
        (floordiv(768 * a * b, 64 * a), 12 * b),
        (floordiv(2 * a * a + a - 1, a + 1), 2 * a - 1),
        (floordiv(a * b, a * c), floordiv(b, c)),
        (floordiv(floordiv(a - 1, 2), 2) + 1, floordiv(a + 3, 4)),
        (floordiv(4 * a + 2, 8), floordiv(a, 2)),
        (minimum(minimum(a, 512), a), minimum(512, a)),
        (maximum(a - 5, 0) + 5, maximum(a, 5)),
        (maximum(a - 1, 0, given=(2 * a - 1,)), a - 1),
    ],
)
def test_equal_computations_give_equal_dimensions(first, second):
    assert first == second


def test_signs_are_proved_only_if_they_hold_for_0_and_1():
    assert dims.is_nonnegative(a - floordiv(a, 2))
    assert dims.is_positive(maximum(a, 1))
    assert dims.is_nonzero(2 * a - 1)
    assert not dims.is_positive(a)
    assert not dims.is_nonnegative(a - 1)
    assert not dims.is_nonnegative(broadcast(a, b) - a)  # 1 broadcasts to 0.


def test_names_and_polynomials_stay_small():
    size = total = a
    for index in range(200):
        size = broadcast(floordiv(size + b, 3), symbol(f"s{index}"))
        total = dims.product([total, symbol(f"s{index}") + 1])
    assert len(str(size)) < 300
    assert len(str(total)) < 3000


def test_random_expressions_equal_their_definitions():
    points = [
        dict(zip("ab", pair, strict=True)) for pair in itertools.product([0, 1, 2, 7], repeat=2)
    ]
    operations = [
        (lambda x, y: x + y,) * 2,
        (lambda x, y: x - y,) * 2,
        (minimum, min),
        (maximum, max),
        (lambda x, y: x * 3 - 2,) * 2,
        (lambda x, y: floordiv(x, 4), lambda x, y: x // 4),
        (lambda x, y: dims.truncdiv(x, -2), lambda x, y: int(x / -2)),
    ]
    for seed in range(60):
        rng = random.Random(seed)
        pool = [(dim, [evaluate(dim, point) for point in points]) for dim in (a, b, a * b, 2)]
        for _ in range(6):
            symbolic, numeric = rng.choice(operations)
            (x, xs), (y, ys) = rng.choice(pool[-3:]), rng.choice(pool)
            dim, numbers = symbolic(x, y), list(map(numeric, xs, ys))
            assert parse_dim(str(dim)) == dim
            assert "_h" in str(dim) or [evaluate(dim, point) for point in points] == numbers
            assert not dims.is_nonnegative(dim) or min(numbers) >= 0
            pool.append((dim, numbers))
