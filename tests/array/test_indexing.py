"""Reading and writing by every kind of key, against NumPy."""

import numpy as np
import pytest

import anycl.array as xp
from anycl.array.gathering import scatter, scatter_along_axis

VALUES = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
ROWS = np.array([True, False, True])
KEYS = [
    np.s_[1],
    np.s_[::-1, None, 1:3, -1],
    np.s_[..., 4:0:-2],
    np.s_[[2, 0, -1]],
    np.s_[:, [[0], [3]], [1, 2, 4]],
    np.s_[[0, 1], :, [4, 2]],
    np.s_[1, :, [4, 2]],
    np.s_[:, 1, ..., [4, 2]],
    np.s_[None, [1], None, [0, 2]],
    np.s_[ROWS],
    np.s_[ROWS, 1:, [0, 3]],
    np.s_[:, VALUES[0] % 3 == 0],
    np.s_[VALUES > 40],
    np.s_[VALUES > 99],
    np.s_[True],
    np.s_[:, False],
    np.s_[np.array(2), 1],
    np.s_[[]],
]


def on_device(key, device):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(
        xp.asarray(part, device=device) if isinstance(part, list | np.ndarray) and np.size(part) else part
        for part in parts
    )


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_keys_read_and_write_as_in_numpy(key, place):
    given = key if place == "host" else on_device(key, "numpy")
    np.testing.assert_array_equal(xp.asarray(VALUES, device="numpy")[given], VALUES[key], strict=True)
    for value in (-1.0, -VALUES[key]):
        x, expected = xp.asarray(VALUES, device="numpy"), VALUES.copy()
        x[given] = expected[key] = value
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("key", [3, [0, 3], (0, 0, 0, 0), np.ones(4, bool), 1.5, [0.5], ([0, 1], [0, 1, 2])])
def test_a_bad_key_raises_at_once_and_writes_nothing(key):
    x = xp.asarray(VALUES, device="numpy")
    with pytest.raises(IndexError):
        x[key] = 0
    np.testing.assert_array_equal(x, VALUES)


def test_scatter_combines_repeated_indices():
    x = xp.asarray(VALUES, device="numpy")
    index = np.array([2, 0, 2])
    expected = VALUES.copy()
    np.add.at(expected, (index, index), 1)
    np.testing.assert_array_equal(
        scatter(x, [xp.asarray(index, device="numpy")] * 2, 1, combine="sum"), expected
    )
    places = np.argsort(-VALUES, axis=1)[:, :2]
    expected = VALUES.copy()
    np.put_along_axis(expected, places, -1, 1)
    np.testing.assert_array_equal(
        scatter_along_axis(x, xp.asarray(places, device="numpy"), -1, axis=1), expected
    )
