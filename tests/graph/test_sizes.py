import operator
import random

import pytest

from anycl.graph.sizes import Scope, Symbolic, always_multiple, current, derive, same, text_of


def test_random_arithmetic_gives_the_same_as_ints_wherever_its_guards_hold():
    accepted = 0
    for seed in range(200):
        generator = random.Random(seed)
        steps = [
            (
                generator.choice(
                    [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, max]
                ),
                *generator.choices(range(99), k=2),
            )
            for _ in range(6)
        ]

        def compute(first, second, steps=steps):
            values = [first, second, 2, -3, 8]
            for function, left, right in steps:
                divisor = values[right % len(values)]
                values.append(function(values[left % len(values)], divisor if divisor != 0 else 1))
            return values

        scope = Scope()
        traced = compute(scope.symbol(12), scope.symbol(5))
        assert list(map(current, traced)) == compute(12, 5)
        evaluate = scope.evaluator(traced)
        for sizes in ((12, 5), (13, 5), (40, 7), (2, 90)):
            if (values := evaluate(*sizes)) is not None:
                assert list(values) == compute(*sizes)
                accepted += 1
    assert accepted > 600


def test_arithmetic_alone_records_no_guard():
    scope = Scope()
    batch, tokens = scope.symbol(2), scope.symbol(16)
    assert text_of(batch * (tokens + 1) * 384 // 12) == text_of(32 * batch * tokens + 32 * batch)
    assert text_of((tokens + 2 - 3) // 2 + 1) == text_of((tokens + 1) // 2)
    assert tokens - tokens == 0 and always_multiple(tokens * 8, 4) and not always_multiple(tokens, 4)
    assert not same(tokens, 16)
    assert not scope.guards


def test_a_symbolic_divisor_cancels():
    scope = Scope()
    batch, tokens = scope.symbol(2), scope.symbol(16)
    quotient = batch * (tokens + 3) * 64 // (batch * (tokens + 3))
    assert not isinstance(quotient, Symbolic) and quotient == 64


@pytest.mark.parametrize(
    ("decide", "holds", "fails"), [(lambda size: size > 9, 10, 9), (range, 16, 17), (float, 16, 15)]
)
def test_a_decision_records_a_guard(decide, holds, fails):
    scope = Scope()
    decide(scope.symbol(16))
    assert (scope.evaluator([])(holds), scope.evaluator([])(fails)) == ((), None)


def test_a_derived_size_is_worked_out_again():
    scope = Scope()
    assert scope.evaluator([derive(int.bit_length, scope.symbol(16) * 2)])(100) == (8,)
