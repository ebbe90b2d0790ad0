"""einsum against NumPy's."""

import numpy as np
import pytest

import anycl
import anycl.array as xp

CASES = [
    ("ij,jk", (3, 4), (4, 5)),
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("ii", (4, 4)),
    ("iji->ji", (3, 2, 3)),
    ("ba", (2, 3)),
    ("i,j", (3,), (4,)),
    ("...ij, ...j -> ...i", (2, 1, 3, 4), (5, 4)),
    ("ij,ij->", (3, 1), (3, 4)),
    ("ab,bc,cd,e->da", (2, 3), (3, 4), (4, 5), (2,)),
    (",i", (), (3,)),
    ("ij,jk", (3, 0), (0, 2)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_einsum_agrees_with_numpy(case):
    subscripts, *shapes = case
    operands = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    result = xp.einsum(subscripts, *[xp.asarray(operand, device="numpy") for operand in operands])
    np.testing.assert_allclose(np.asarray(result), np.einsum(subscripts, *operands), strict=True)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij,ji", "3 and 2"),
        ("ij", "1 operands, got 2"),
        ("i,ij", "2 axes"),
        ("ij,ij->k", "'k'"),
        ("i1,ij", "letters"),
    ],
)
def test_bad_subscripts_are_explained(subscripts, message):
    x = xp.ones((2, 3), device="numpy")
    with pytest.raises(anycl.InputError, match=message):
        xp.einsum(subscripts, x, x)
