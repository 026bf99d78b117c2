import itertools
import operator
import random

import pytest

from loopcast.workloads.sizes import Range, Size, Undecided, at, bounds_of, expr_of, extent_of

RANGES = {"a": Range(0, 4), "b": Range(2, 5)}
POINTS = [{"a": a, "b": b} for a, b in itertools.product(range(5), range(2, 6))]


def draw(generator, depth):
    """A size, and its values at all points."""
    if not depth:
        leaf = generator.choice([*RANGES, *RANGES, -2, 1, 3])
        size = Size.ranging(leaf, RANGES[leaf]) if leaf in RANGES else leaf
        return size, [each.get(leaf, leaf) for each in POINTS]
    combine = generator.choice([operator.add, operator.sub, operator.mul])
    (x, xs), (y, ys) = (draw(generator, generator.randrange(depth)) for _ in range(2))
    return combine(x, y), [*map(combine, xs, ys)]


def test_arithmetic_on_sizes_holds_at_every_point():
    generator, decided = random.Random(0), 0
    for _ in range(300):
        (x, xs), (y, ys) = draw(generator, 3), draw(generator, 2)
        assert [at(x, each) for each in POINTS] == xs
        assert bounds_of(x).low <= min(xs) and max(xs) <= bounds_of(x).high
        assert not y or x * y // y == x
        try:
            assert {x < y} == {*map(operator.lt, xs, ys)}
            decided += 1
        except Undecided:
            pass
    assert 50 < decided < 250


def test_a_size_comes_back_from_tvm_and_never_passes_for_a_number():
    a, b = (Size.ranging(*each) for each in RANGES.items())
    assert extent_of(expr_of(3 * a * b - b + 1)) == 3 * a * b - b + 1
    for use in (range, lambda size: size // 2, lambda size: 8 % size):
        with pytest.raises(Undecided, match=r"b=2\.\.5"):
            use(b)
