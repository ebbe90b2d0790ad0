import numpy as np

from tests.onnx.operators.oracle import MICROSOFT, check, floats, pick, run, sizes, trials

EQUATIONS = (
    "ij,jk->ik",
    "bhqd,bhkd->bhqk",
    "ii->i",
    "ij->",
    "i,j",
    "ab,bc,cd->da",
    "...ij,...jk",
    "ijk,ikl->lj",
)


def test_einsum(device):
    for random in trials(device, 40):
        equation, dtype = pick(random, *EQUATIONS), pick(random, np.float32, np.int32, np.int64)
        extents = dict(zip("abcdhijklq.", sizes(random, 11), strict=True))
        terms = equation.replace("...", ".").split("->")[0].split(",")
        operands = [(9 * floats(random, *map(extents.get, term))).astype(dtype) for term in terms]
        check(device, "Einsum", operands, equation=equation)


def test_determinants_and_inverses(device):
    for random in trials(device, 20):
        order = pick(random, 3, 1, 2, 6)
        # Far from singular, and in need of pivoting.
        x = random.permutation(
            floats(random, *sizes(random, pick(random, 0, 1, 2)), order, order)
            + 6 * np.eye(order, dtype=np.float32),
            axis=-2,
        )
        check(device, "Det", [x])
        check(device, "Inverse", [x], domain=MICROSOFT)


def test_singular_matrices(device):
    x = np.array([[[0, 1, 2], [0, 3, 4], [0, 5, 6]], [[1, 2, 3], [2, 4, 6], [1, 1, 1]]], np.float32)
    assert run(device, "Det", [x])[0].tolist() == [0, 0]


def test_distances(device):
    for random in trials(device, 4):
        inputs = [floats(random, 5, 3), floats(random, 4, 3)]
        check(device, "CDist", inputs, domain=MICROSOFT, metric=pick(random, "euclidean", "sqeuclidean"))
