"""anycl.jit gives what the plain function gives, and traces rarely."""

import copy
import json
import logging
import math
import pickle
from collections import Counter, defaultdict
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.execution.cache import running_with


class Pair(NamedTuple):
    first: object
    second: object


def counted(function):
    def wrapper(*arguments, **options):
        calls.append(None)
        return function(*arguments, **options)

    calls = []
    return anycl.jit(wrapper), calls


def test_sizes_that_vary_share_a_trace(device):
    function, calls = counted(lambda x: xp.sum(x[1:] * 2) / x.shape[0])
    for size in (5, 5, 6, 7, 9):
        result = function(xp.ones(size, device=device))
        assert float(result) == pytest.approx(2 * (size - 1) / size)
    assert len(calls) == 2


def test_nested_arguments_and_results():
    function, calls = counted(lambda pair, *, scale: {"z": [pair.first * scale + pair.second, None], "n": 3})
    for _ in range(2):
        result = function(Pair(xp.asarray([1j], device="numpy"), np.ones(1, np.float32)), scale=2)
        assert complex(result["z"][0]) == 1 + 2j and result["z"][1] is None and result["n"] == 3
    assert len(calls) == 1


def test_each_trace_keeps_its_own_structure():
    function = anycl.jit(lambda x: (x, x) if x.ndim == 1 else [x])
    for shape in (2, (2, 2), 2):
        assert len(function(xp.ones(shape, device="numpy"))) == (2 if shape == 2 else 1)


def test_other_arguments_are_told_apart():
    function, x = anycl.jit(lambda x, factor: x * factor), xp.ones(1, dtype=xp.int32, device="numpy")
    for factor in (1, 1.0, 0.0, -0.0, *range(20)):
        assert np.asarray(function(x, factor)).tobytes() == np.asarray(x * factor).tobytes()


def test_writes_to_arguments_reach_the_caller():
    @anycl.jit
    def step(x, y):
        x[1:] += 1
        return y * 2

    x = xp.zeros((2, 3), device="numpy")
    for _ in range(2):
        assert np.asarray(step(x[0], xp.ones(3, device="numpy"))).tolist() == [2, 2, 2]
    assert np.asarray(step(x[0], x[0])).tolist() == [0, 6, 6]
    assert np.asarray(x).tolist() == [[0, 3, 3], [0, 0, 0]]


def test_what_cannot_be_replayed_is_refused():
    outside = xp.zeros(3, device="numpy")
    random = xp.random.default_rng(0, device="numpy")
    for function, message in [
        (lambda x: x if xp.any(x) else -x, "cannot read values"),
        (lambda x: outside.__iadd__(x), "from outside"),
        (lambda x: iter([x]), "can return arrays"),
        (lambda x: x + random.random(3), "random numbers"),
    ]:
        with pytest.raises(anycl.Error, match=message):
            anycl.jit(function)(xp.ones(3, device="numpy"))
    assert np.asarray(outside).tolist() == [0, 0, 0]


def test_writes_to_numpy_arguments_reach_the_caller(monkeypatch):
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    values = np.ones(4, np.complex64)
    anycl.jit(lambda z: z.__imul__(2j))(values[::2])
    assert values.tolist() == [2j, 1, 2j, 1]


def test_a_change_to_an_array_from_outside_is_seen():
    weights = xp.zeros((2, 2), device="numpy")
    row = weights[0]
    function, calls = counted(lambda x: x + row)
    for step in range(12):
        for _ in range(2):
            assert np.asarray(function(xp.ones(2, device="numpy"))).tolist() == [1 + step, 1]
        weights[0, 0] += 1
        assert step > 3 or len(calls) == step + 1


def test_sizes_can_be_used_as_any_int():
    function = anycl.jit(lambda x: (x * x.shape[0] ** 0.5 / (x.shape[0] / 2), x.shape))
    keyed = anycl.jit(lambda x: x * {4: 1, 9: 2, 16: 3}[x.shape[0]])
    for place, size in enumerate((4, 9, 16)):
        x = xp.ones(size, device="numpy")
        values, shape = function(x)
        assert float(values[0]) == pytest.approx(2 / size**0.5) and shape == (size,) and type(shape[0]) is int
        assert float(keyed(x)[0]) == place + 1


def same_result(found, expected):
    if isinstance(expected, xp.Array):
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=1e-6, strict=True)
    else:
        assert (found, type(found)) == (expected, type(expected))


def catching(n):
    try:
        return {4: 1, 5: 2}[n]
    except (TypeError, KeyError):
        return 7


USES_OF_A_NUMBER = {
    "isinstance": lambda n: 2 if isinstance(n, int) else 3,
    "type": lambda n: 2 if type(n) is int else 3,
    "isscalar": lambda n: 2 if np.isscalar(n) else 3,
    "text": lambda n: len(str(n**3)) + int(f"{n:03.0f}"[-1]) + len(repr((n, n))),
    "json": lambda n: len(json.dumps([n**3])),
    "bits": lambda n: int(n).bit_length() + (n.is_integer() if isinstance(n, float) else (n & 1) + (1 << n)),
    "rounding": lambda n: round(n / 2) + math.ceil(n / 3) + divmod(n, 3)[1],
    "math": lambda n: math.sqrt(n) + 0.9**n,
    "numpy": lambda n: np.sqrt(n) + np.prod((n, 2)),
    "scalar": lambda n: np.float32(2) * n,
    "array": lambda n: xp.asarray([n, 1], device="numpy")[0] + xp.asarray(n, device="numpy"),
    "branch": lambda n: n if n > 5 else -n,
    "copy": lambda n: copy.deepcopy(n) + pickle.loads(pickle.dumps(n)),
    "caught": catching,
}


@pytest.mark.parametrize("use", USES_OF_A_NUMBER.values(), ids=USES_OF_A_NUMBER)
def test_sizes_and_numbers_pass_for_real_ones(use):
    for plain, kinds in [
        (lambda x, _: x * use(x.shape[0]), [bool]),
        (lambda x, n: x[0] * use(n), [int, float, np.float32]),
        (lambda x, n: str(use(n)) if use is not USES_OF_A_NUMBER["array"] else n, [int]),
    ]:
        for kind in kinds if use not in (USES_OF_A_NUMBER["bits"], USES_OF_A_NUMBER["json"]) else kinds[:2]:
            function = anycl.jit(plain)
            for n in (4, 5, 6, 4, 11):
                x = xp.ones(n, device="numpy")
                same_result(function(x, kind(n)), plain(x, kind(n)))


def test_a_new_number_or_offset_makes_no_trace_and_no_build(device):
    def step(x, row, rate, turn):
        return x[turn : turn + 2] * (rate / (1 - 0.9**turn)) + row, turn + 1

    function, calls = counted(step)
    x, counts = xp.asarray(np.arange(200, dtype=np.float32).reshape(50, 4), device=device), []
    for turn in range(2, 40):
        (found, following), expected = function(x, x[turn], 1 / turn, turn), step(x, x[turn], 1 / turn, turn)
        same_result(found, expected[0])
        same_result(following, expected[1])
        counts.append((len(calls), device.stats().builds))
    assert counts[1] == counts[-1] and len(calls) == 2


def test_a_number_that_does_not_fit_is_refused_at_any_value():
    function, x = anycl.jit(lambda x, n: x + n), xp.ones(2, dtype=xp.int8, device="numpy")
    assert [int(function(x, n)[0]) for n in (2, 3, 4)] == [3, 4, 5]
    with pytest.raises(anycl.InputError, match="300 does not fit"):
        function(x, 300)
    with pytest.raises(ZeroDivisionError):
        [anycl.jit(lambda x, n: x * (1 / n))(x, n) for n in (1.0, 2.0, 0.0)]


def memory_of(x):
    stored = x.node.payload
    return stored.host.ctypes.data if x.device.kind == "numpy" else stored.buffer.serial


def test_an_update_of_a_large_argument_copies_nothing(device):
    @anycl.jit
    def append(cache, row, position):
        before = xp.sum(cache[position - 1])
        cache[position] = row + before
        return cache, before, xp.sum(cache[: position + 1])

    cache, expected = xp.zeros((5000, 32), device=device), np.zeros((5000, 32), np.float32)
    row, memories = xp.asarray(np.full(32, 2.0**-30, np.float32), device=device), set()
    for position in range(1, 6):
        returned, before, total = append(cache, row, position)
        assert returned is cache and float(before) == expected[position - 1].sum()
        expected[position] = 2.0**-30 + expected[position - 1].sum()
        assert float(total) == pytest.approx(expected.sum())
        memories.add(memory_of(cache))
    assert len(memories) == 1
    reports = []
    with running_with(lambda plan, inputs: reports.append(plan.report()) or plan.run(inputs)):
        append(cache, row, 5)
    assert reports[0].arena_bytes < expected.nbytes // 8  # nor does it go by way of a scratch copy
    earlier = +cache
    append(cache, row, 9)
    np.testing.assert_array_equal(np.asarray(earlier), expected)


def test_old_values_outlive_a_write(device):
    def plain(x, y):
        old, doubled = +x, x * 2
        x[1] = 5
        between = +x
        x[[0]] = y[1]
        y += x
        return old, doubled, between, xp.reshape(x, (2, 2), copy=True)

    function = anycl.jit(plain)
    for _ in range(2):
        ours, theirs = ([xp.arange(4.0, device=device) + n for n in (1, 10)] for _ in range(2))
        for found, expected in zip([*function(*ours), *ours], [*plain(*theirs), *theirs], strict=True):
            same_result(found, expected)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[:3], a[1:4]),
        lambda a: (a, a),
        lambda a: (a[::-1], a),
        lambda a: (a[::2], a[1::2]),
        lambda a: (a[:4].reshape(2, 2).T, a[2:].reshape(2, 2)),
    ],
)
def test_overlapping_numpy_arguments_see_each_other(views, monkeypatch):
    def plain(a, b):
        a += 1
        b *= a + 2

    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    ours, theirs = np.arange(6.0), np.arange(6.0)
    anycl.jit(plain)(*views(ours))
    plain(*views(theirs))
    assert ours.tolist() == theirs.tolist()


def test_a_write_to_an_overlap_of_two_dtypes_is_refused(monkeypatch):
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    values = np.ones(4, np.float32)
    with pytest.raises(anycl.InputError, match="overlaps one of another dtype"):
        anycl.jit(lambda a, b: a.__iadd__(1) + b)(values, values.view(np.int32))
    assert values.tolist() == [1] * 4


def test_changes_to_lists_and_dicts_reach_the_caller():
    def step(state, history, same):
        state["x"], state["old"] = state["x"] + 1, state["x"]
        state["turn"] += 1
        state.pop("once", None)
        state["counts"]["steps"] += 2
        history[0], history[1] = history[1], same["x"] * 2

    function, calls = counted(step)
    kept = xp.ones(2, device="numpy")
    state = {
        "x": xp.zeros(2, device="numpy"),
        "turn": 0,
        "once": "",
        "kept": kept,
        "counts": defaultdict(int),
    }
    history = [kept, +kept]
    for turn in range(1, 20):
        before = state["x"]
        function(state, history, state)
        assert (float(state["x"][0]), float(history[1][0])) == (turn, 2 * turn)
        assert state["turn"] == turn and type(state["turn"]) is int and state["counts"] == {"steps": 2 * turn}
        assert state["old"] is before and state["kept"] is kept and "once" not in state
    assert len(calls) < 6


def test_attributes_of_an_argument_are_followed(caplog):
    class Counter:
        @anycl.jit
        def scaled(self):
            return self.total * self.factor

        @anycl.jit
        def add(self):
            self.total = self.total + 1

    counter = Counter()
    counter.total = xp.zeros(1, device="numpy")
    for turn in range(1, 4):
        counter.factor = turn
        counter.add()
        assert float(counter.scaled()[0]) == turn * turn
    assert caplog.text.count("gives up tracing") == 1 and "assigns to an attribute" in caplog.text


class Network:
    def __init__(self):
        self.settings, self.layers = SimpleNamespace(rate=1), ([{"scale": 1}],)
        self.losses, self.logger = [], logging.getLogger(f"{__name__}.{id(self)}")

    def scaled(self, x):
        return x * self.settings.rate * self.layers[0][0]["scale"]

    def counting(self, x):
        layer = self.layers[0].pop()
        layer["scale"] += 1
        self.layers[0].append(dict(layer))
        return self.scaled(x)

    def logged(self, x):
        self.logger.debug("tracing")
        return self.scaled(x)


def test_what_an_attribute_holds_is_followed_at_any_depth():
    network, x = Network(), xp.ones(1, device="numpy")
    function, calls = counted(Network.scaled)
    found = [float(function(network, x)[0])]
    for table, name, value in [(vars(network.settings), "rate", 2), (network.layers[0][0], "scale", 3)]:
        table[name] = value
        for _ in range(2):
            found.append(float(function(network, x)[0]))
            network.losses.append(found[-1])
    assert found == [1, 2, 2, 6, 6] and len(calls) == 3


def test_a_change_inside_an_attribute_is_made_at_every_call(caplog):
    network, x = Network(), xp.ones(1, device="numpy")
    assert float(anycl.jit(network.logged)(x)[0]) == 1 and not caplog.text
    function = anycl.jit(network.counting)
    assert [float(function(x)[0]) for _ in range(3)] == [2, 3, 4]
    assert "assigns to an entry of a" in caplog.text


def test_kinds_of_dict_are_told_apart():
    function, x = anycl.jit(lambda x, counts: x + counts["absent"]), xp.ones(1, device="numpy")
    assert float(function(x, Counter())[0]) == 1
    with pytest.raises(KeyError):
        function(x, {})


def test_giving_up_is_said_once(caplog):
    function, x = anycl.jit(lambda x, name: x + len(name)), xp.zeros(1, device="numpy")
    assert [float(function(x, "a" * count)[0]) for count in range(40)] == list(range(40))
    assert caplog.text.count("gives up tracing") == 1


def test_an_array_that_leaves_the_trace_is_refused_when_read():
    outside = {}
    anycl.jit(lambda x: outside.update(y=x + 1))(xp.ones(2, device="numpy"))
    with pytest.raises(anycl.InputError, match="stored it outside"):
        np.asarray(outside["y"])


def test_precision_rounds_the_operands_of_products(opencl_device):
    values = np.full((64, 64), 1 + 2.0**-13, np.float32)
    x = xp.asarray(values, device=opencl_device)
    results = {
        precision: float(anycl.jit(lambda x: x @ xp.asarray(values), precision=precision)(x)[0, 0])
        for precision in ("native", "float16")
    }
    assert results["native"] == pytest.approx(64 * (1 + 2.0**-12)) and results["float16"] < 64.01
    with pytest.raises(anycl.InputError, match="precision must be"):
        anycl.jit(abs, precision="half")


def test_two_sizes_may_change_at_once(any_device):
    add = anycl.jit(xp.add)
    for shape in (3, 40), (5, 70):
        x = xp.asarray(np.ones(shape, np.float32), device=any_device)
        np.testing.assert_array_equal(add(x, x), np.full(shape, 2))


def test_an_attribute_that_is_not_used_may_change():
    class Simulation:
        def advanced(self, x):
            calls.append(None)
            return x * self.rate()

        def rate(self):
            return self.factor

    calls, simulation = [], Simulation()
    simulation.x, simulation.factor = xp.ones(1, device="numpy"), 2
    advanced = anycl.jit(simulation.advanced)
    for turn in range(10):
        simulation.x, simulation.turn = advanced(simulation.x), turn
    assert float(simulation.x[0]) == 1024 and len(calls) == 1
    simulation.factor = 3
    assert float(advanced(simulation.x)[0]) == 3072


def test_an_attribute_that_is_found_by_its_text_is_followed():
    class Settings:
        @anycl.jit
        def scaled(self, x, name):
            return x * getattr(self, name)

    settings = Settings()
    for settings.factor in (2, 3):
        assert float(settings.scaled(xp.ones(1, device="numpy"), "factor")[0]) == settings.factor


def test_a_module_among_the_arguments_is_left_alone(caplog):
    def importing(x, module):
        module.part = 2  # as a submodule does when it is first used
        return x * module.part

    assert float(anycl.jit(importing)(xp.ones(1, device="numpy"), ModuleType("lazy"))[0]) == 2
    assert not caplog.text


def test_an_array_from_outside_that_is_replaced_and_dropped_is_seen():
    weights = {}
    function = anycl.jit(lambda x: x * weights["w"])
    for value in (2, 3, 4):
        weights["w"] = xp.asarray([value], device="numpy")
        assert int(function(xp.asarray([1], device="numpy"))[0]) == value


def test_a_constant_result_leaves_sizes_and_numbers_symbolic(any_device):
    function, calls = counted(lambda x, n: (xp.zeros_like(x), xp.full_like(x, n)))
    for size in range(3, 12):
        zeros, filled = function(xp.ones(size, device=any_device), size / 4)
        assert np.asarray(zeros).tolist() == [0] * size and np.asarray(filled).tolist() == [size / 4] * size
    assert len(calls) == 2


def test_a_numpy_integer_can_be_a_length():
    function = anycl.jit(lambda x, n: x + xp.arange(n))
    for n in np.arange(2, 6):
        assert np.asarray(function(xp.asarray(0, device="numpy"), n)).tolist() == list(range(n))


def test_a_number_that_ties_its_trace_is_soon_given_up(caplog):
    function, x = anycl.jit(lambda x, t: x * math.sqrt(t)), xp.ones(1, device="numpy")
    assert [float(function(x, float(root**2))[0]) for root in range(2, 14)] == list(range(2, 14))
    assert "traced 9 times" in caplog.text
