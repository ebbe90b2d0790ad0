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


def padding_mask(random, queries, keys):
    ends = random.integers(2, keys, 2, endpoint=True)
    by_query = random.random((2, queries, keys)) < 0.7
    by_query[..., 0] = True
    mask = pick(random, None, ends, np.arange(keys) < ends[:, None], by_query)
    return None if mask is None else mask.astype(np.int32)


def test_attention(device):
    for random in trials(device, 50):
        past, widths = pick(random, 0, 3), [8, 8, 8]
        widths[2] = 8 if past else pick(random, 8, 12)
        inputs = [floats(random, 2, 4, 6), floats(random, 6, sum(widths)), floats(random, sum(widths))]
        inputs += [padding_mask(random, 4, 4 + past), floats(random, 2, 2, 2, past, 4) if past else None]
        inputs.append(None if past else maybe(random, floats(random, pick(random, 1, 2), 2, 4, 4)))
        options = {
            "unidirectional": pick(random, 0, 1),
            "scale": maybe(random, 0.2),
            "qkv_hidden_sizes": widths,
        }
        check(device, "Attention", inputs, domain=MICROSOFT, outputs=1 + bool(past), num_heads=2, **options)


def test_padding_on_both_sides(device):
    random = np.random.default_rng(0)
    inputs = [floats(random, 2, 5, 8), floats(random, 8, 24), floats(random, 24), np.int32([5, 4, 2, 0])]
    check(device, "Attention", inputs, domain=MICROSOFT, num_heads=2)


def test_quantized_attention(device):
    for random in trials(device, 10):
        each = pick(random, (), (24,))
        inputs = [
            integers(random, np.uint8, 2, 4, 8),
            integers(random, np.int8, 8, 24) // 2,
            floats(random, 24),
        ]
        inputs += [
            np.array(0.01, np.float32),
            np.asarray(0.01 * random.random(each), np.float32),
            maybe(random, np.int32([4, 2])),
        ]
        inputs += [integers(random, np.uint8), np.zeros(each, np.int8)]
        check(device, "QAttention", inputs, domain=MICROSOFT, num_heads=2, unidirectional=pick(random, 0, 1))


def test_multi_head_attention(device):
    for random in trials(device, 60):
        past, cached, new = pick(random, 0, 3), random.random() < 0.3, pick(random, 4, 6)
        past *= not cached
        inputs = [
            floats(random, 2, 4, 8),
            *[floats(random, *((2, 2, new, 4) if cached else (2, new, 8))) for _ in range(2)],
        ]
        inputs += [maybe(random, floats(random, 24)), padding_mask(random, 4, new + past)]
        inputs.append(maybe(random, floats(random, 2, pick(random, 1, 2), 4, new + past)))
        inputs += [floats(random, 2, 2, past, 4) for _ in range(2)] if past else []
        causal = pick(random, 0, 1) * (new == 4)
        check(
            device,
            "MultiHeadAttention",
            inputs,
            domain=MICROSOFT,
            outputs=3 if past else 1,
            num_heads=2,
            unidirectional=causal,
        )


def test_group_query_attention(device):
    for random in trials(device, 80):
        batch, queries, past = pick(random, (2, 1, 5), (2, 4, 0), (1, 3, 4))
        groups, total, rotary = pick(random, 2, 1, 4), past + queries, pick(random, 0, 1)
        inputs = [floats(random, batch, queries, 16 * count) for count in (4, groups, groups)]
        inputs = pick(random, inputs, [np.concatenate(inputs, -1), None, None])
        inputs += [floats(random, batch, groups, past, 16) for _ in range(2)]
        inputs += [np.int32([total - 1, total - 1 - 2 * (queries == 1)][:batch]), np.array(total, np.int32)]
        inputs += [floats(random, 12, 8) if rotary else None for _ in range(2)]
        inputs += [
            None,
            maybe(random, floats(random, batch, 1, queries, total)),
            maybe(random, floats(random, 4)),
        ]
        check(
            device,
            "GroupQueryAttention",
            inputs,
            domain=MICROSOFT,
            outputs=3,
            num_heads=4,
            kv_num_heads=groups,
            do_rotary=rotary,
            rotary_interleaved=pick(random, 0, 1),
            local_window_size=maybe(random, 2),
            scale=maybe(random, 0.1),
            smooth_softmax=maybe(random, 1),
            softcap=maybe(random, 2.0),
        )


def test_a_cache_with_room_to_spare(device):
    random = np.random.default_rng(0)
    inputs = [floats(random, 1, 1, 32) for _ in range(3)] + [floats(random, 1, 2, 9, 16) for _ in range(2)]
    for cache in inputs[3:]:
        cache[:, :, 4:] = 0
    inputs += [np.int32([4]), np.array(5, np.int32)]
    check(device, "GroupQueryAttention", inputs, domain=MICROSOFT, outputs=3, num_heads=2, kv_num_heads=2)
    inputs[5] = np.int32([9])
    with pytest.raises(anycl.Error, match="out of range"):
        run(device, "GroupQueryAttention", inputs, domain=MICROSOFT, num_heads=2, kv_num_heads=2)


def test_rotary_embedding(device):
    for random in trials(device, 20):
        pairs, x = pick(random, 4, 2), floats(random, *pick(random, (2, 5, 24), (2, 3, 5, 8)))
        inputs = [
            x,
            pick(random, np.array([3]), random.integers(0, 11, (2, 5))),
            floats(random, 11, pairs),
            floats(random, 11, pairs),
        ]
        options = {"num_heads": 3, "rotary_embedding_dim": 4} if pairs == 2 else {}
        check(device, "RotaryEmbedding", inputs, domain=MICROSOFT, interleaved=pick(random, 0, 1), **options)


def test_decoding_is_neither_traced_nor_built_at_a_new_length(device):
    random = np.random.default_rng(0)
    tables = [floats(random, 40, 8) for _ in range(2)]

    def step(past):
        inputs = [floats(random, 1, 1, 128), None, None, *[floats(random, 1, 2, past, 16) for _ in range(2)]]
        inputs += [np.int32([past]), np.array(past + 1, np.int32), *tables]
        options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "varying": {3: 2, 4: 2}}
        return one_node(
            "GroupQueryAttention", inputs, domain=MICROSOFT, outputs=3, constants=[7, 8], **options
        )

    model, costs = anycl.load(step(2)[0], device=device), []
    for past in range(2, 36):
        source, feeds = step(past)
        assert_close(list(model.run(feeds).values()), expected_of(source, feeds))
        costs.append((model._setting.trace_count, device.stats().builds))
    assert len(set(costs[4:])) == 1
