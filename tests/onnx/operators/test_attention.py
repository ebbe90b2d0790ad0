from tests.onnx.operators.oracle import check, floats, maybe, pick, sizes, trials


def test_attention(device):
    for random in trials(device, 80):
        (batch, queries, new, width, value_width), groups = sizes(random, 5), pick(random, 4, 2, 1)
        past, packed = pick(random, None, 3), random.random() < 0.5
        heads = [(4, queries, width), (groups, new, width), (groups, new, value_width)]
        inputs = [
            floats(random, batch, *((tokens, count * size) if packed else (count, tokens, size)))
            for count, tokens, size in heads
        ]
        shape = (*pick(random, (), (batch, 1), (batch, 4)), queries, new + (past or 0))
        allowed = random.random(shape) < 0.7
        allowed[..., 0] = True
        inputs.append(pick(random, None, allowed, floats(random, *shape)))
        inputs += [floats(random, batch, groups, past, size) for size in (width, value_width)] if past else []
        # ONNX Runtime, against the standard, lets a lone causal query see keys that come after it.
        options = {"q_num_heads": 4, "kv_num_heads": groups} if packed else {}
        options |= {
            "is_causal": pick(random, 0, 1) * (queries > 1 or new == 1),
            "scale": maybe(random, 0.3),
            "softcap": maybe(random, 1.5),
        }
        check(device, "Attention", inputs, opset=23, outputs=3 if past else 1, **options)


def test_rotary_embedding(device):
    for random in trials(device, 30):
        pairs, by_position, packed = pick(random, 4, 2), random.random() < 0.5, random.random() < 0.5
        x = floats(random, *((2, 5, 24) if packed else (2, 3, 5, 8)))
        tables = [floats(random, *((11,) if by_position else (2, 5)), pairs) for _ in range(2)]
        options = {
            "num_heads": 3,
            "rotary_embedding_dim": 4 * (pairs == 2),
            "interleaved": pick(random, 0, 1),
        }
        check(
            device,
            "RotaryEmbedding",
            [x, *tables, random.integers(0, 11, (2, 5)) if by_position else None],
            opset=23,
            **options,
        )
