import numpy as np
import pytest

import anycl
from tests.onnx.operators.oracle import (
    MICROSOFT,
    assert_close,
    check,
    expected_of,
    floats,
    integers,
    maybe,
    one_node,
    pick,
    run,
    trials,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}


def layer_inputs(random, name, length, directions, batch=3, width=4, size=5):
    columns, states = GATES[name] * size, 1 + (name == "LSTM")
    return [
        floats(random, length, batch, width),
        0.4 * floats(random, directions, columns, width),
        0.3 * floats(random, directions, columns, size),
        maybe(random, floats(random, directions, 2 * columns)),
        maybe(random, random.integers(0, length, batch, np.int32, endpoint=True)),
        *[maybe(random, floats(random, directions, batch, size)) for _ in range(states)],
        maybe(random, 0.3 * floats(random, directions, 3 * size)) if name == "LSTM" else None,
    ]


def options_for(name, direction):
    return {"hidden_size": 5, "direction": direction, "outputs": 2 + (name == "LSTM"), "tolerance": 1e-4}


@pytest.mark.parametrize("name", GATES)
def test_layers(device, name):
    for random in trials(device, 50):
        direction = pick(random, "forward", "reverse", "bidirectional")
        directions = 1 + (direction == "bidirectional")
        inputs = layer_inputs(random, name, pick(random, 1, 4, 17, 40), directions)
        options = options_for(name, direction) | {
            "clip": maybe(random, 0.7),
            "opset": pick(random, 7, 14, 22),
        }
        options |= {
            "GRU": {"linear_before_reset": pick(random, 0, 1)},
            "LSTM": {"input_forget": pick(random, 0, 1)},
        }.get(name, {})
        if random.random() < 0.3:
            names = [
                pick(random, "Sigmoid", "Softsign", "Tanh") for _ in range(ACTIVATIONS[name] * directions)
            ]
            options["activations"] = names
        check(
            device,
            name,
            inputs,
            constants=pick(random, [], [1, 2, 3]),
            varying=maybe(random, {0: 0}),
            **options,
        )


@pytest.mark.parametrize(
    "last", ["Relu", "Softplus", "Elu", "LeakyRelu", "ScaledTanh", "Affine", "ThresholdedRelu"]
)
def test_activations_take_their_parameters_in_turn(last):
    inputs = layer_inputs(np.random.default_rng(0), "LSTM", 3, 1)
    options = {
        "activations": ["HardSigmoid", "Tanh", last],
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4, 0.6],
    }
    check(anycl.get_device("numpy"), "LSTM", inputs, **options, **options_for("LSTM", "forward"))


def test_batch_first_layout(device):
    x, w, r = layer_inputs(np.random.default_rng(0), "GRU", 20, 2)[:3]
    hidden, options = (
        floats(np.random.default_rng(1), 2, 3, 5),
        {"hidden_size": 5, "direction": "bidirectional", "outputs": 2},
    )
    y, last = expected_of(*one_node("GRU", [x, w, r, None, None, hidden], **options))
    inputs = [x.swapaxes(0, 1), w, r, None, None, hidden.swapaxes(0, 1)]
    actual = run(device, "GRU", inputs, layout=1, varying={0: 1}, **options)
    assert_close(actual, [np.moveaxis(y, 2, 0), last.swapaxes(0, 1)])


def test_a_new_length_costs_no_build_and_no_launch(real_device):
    random = np.random.default_rng(0)
    inputs = layer_inputs(random, "LSTM", 2, 2)[:3]
    source, _ = one_node(
        "LSTM", inputs, constants=[1, 2], varying={0: 0}, hidden_size=5, direction="bidirectional"
    )
    model, costs = anycl.load(source, device=real_device), set()
    for length in (41, 7, 23, 201):
        feeds, before = {"x0": floats(random, length, 3, 4)}, real_device.stats().launches
        assert_close(list(model.run(feeds).values()), expected_of(source, feeds), tolerance=1e-4)
        costs.add((real_device.stats().launches - before, real_device.stats().builds))
    # The reversed input, its product, the first states, all the steps, and the output.
    assert len(costs) == 1 and costs.pop()[0] <= 5


def test_precision_reaches_both_products(real_device):
    random = np.random.default_rng(0)
    x, w, r = layer_inputs(random, "GRU", 40, 1)[:3]
    x = x.astype(np.float16).astype(np.float32)
    source, feeds = one_node("GRU", [x, w, r], constants=[1, 2], varying={0: 0}, hidden_size=5)
    rounded = [weights.astype(np.float16).astype(np.float32) for weights in (w, r)]
    found = list(anycl.load(source, device=real_device, precision="float16").run(feeds).values())
    assert_close(found, expected_of(*one_node("GRU", [x, *rounded], hidden_size=5)), tolerance=1e-5)
    assert np.abs(found[0] - expected_of(source, feeds)[0]).max() > 5e-5


def test_an_empty_sequence(device):
    y, last = run(
        device, "GRU", layer_inputs(np.random.default_rng(0), "GRU", 0, 1)[:3], hidden_size=5, outputs=2
    )
    assert (y.shape, last.shape, last.any()) == ((0, 1, 3, 5), (1, 3, 5), False)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_sequence_is_reported(device, length):
    inputs = [*layer_inputs(np.random.default_rng(0), "RNN", 4, 1)[:3], None, np.int32([1, length, 2])]
    with pytest.raises(anycl.Error, match="out of range"):
        run(device, "RNN", inputs, hidden_size=5)


def test_quantized_layer(device):
    for random in trials(device, 10):
        direction = pick(random, "forward", "bidirectional")
        directions = 1 + (direction == "bidirectional")
        inputs, each = (
            layer_inputs(random, "LSTM", 6, directions),
            pick(random, (directions,), (directions, 20)),
        )
        inputs[1:3] = [integers(random, np.int8, directions, rows, 20) // 2 for rows in (4, 5)]
        inputs[4] = None
        inputs += [np.float32(0.01) * random.random(each, np.float32), np.zeros(each, np.int8)] * 2
        # A state that rounds to another 8-bit step changes all later ones by about that step.
        options = options_for("LSTM", direction) | {"tolerance": 5e-3}
        check(
            device, "DynamicQuantizeLSTM", inputs, domain=MICROSOFT, constants=[1, 2, 8, 9, 10, 11], **options
        )
