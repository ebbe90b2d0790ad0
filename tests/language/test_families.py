"""Each family and format against transformers' logits, which against_transformers.py has recorded."""

import dataclasses
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest

import anycl
from anycl.array.nn import packed
from anycl.execution import model_files
from anycl.graph.block_formats import GGUF_FORMATS
from anycl.language import decoder, load, placement
from anycl.runtime import Device
from tests.comparing import assert_close
from tests.conftest import from_the_hub
from tests.language.models import CONFIGS, TOKENS, save_folder, save_gguf, weights_of

RECORDED = np.load(Path(__file__).with_name("transformers.npz"))


def check_logits(chat, name, counts=(20, 40)):
    """Both ways: a prompt at once, and one token after a cached prompt."""
    for count in counts:
        expected = RECORDED[f"{name} {count}"]
        np.testing.assert_allclose(chat.logits(TOKENS[:count])[-4:, :32], expected, rtol=0, atol=1e-4)
        last = np.asarray(chat._decoder.logits_after(TOKENS[:count]))
        np.testing.assert_allclose(last[0, :32], expected[-1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_folder_gives_transformers_logits(tmp_path, name):
    check_logits(load(save_folder(tmp_path, CONFIGS[name], shards=3), device="numpy"), name)


@pytest.mark.parametrize(
    "name", ["llama", "llama3", "llama-biased", "qwen2-yarn", "qwen3", "gemma3-six", "phi3", "phi3-long"]
)
def test_a_gguf_file_gives_transformers_logits(tmp_path, name):
    check_logits(load(save_gguf(tmp_path / "model.gguf", CONFIGS[name]), device="numpy"), name)


@pytest.mark.parametrize(
    ("entries", "factor"),
    [
        ({"scale_linear": 4.0}, 4),
        ({"scaling.factor": 4.0}, 4),
        ({"scaling.type": "none", "scaling.factor": 4.0}, 1),
        ({"scaling.type": "linear", "scaling.factor": 0.0}, 1),
    ],
)
def test_rope_scaling_is_read_as_llama_cpp_reads_it(tmp_path, entries, factor):
    def add_entries(writer):
        for key, value in entries.items():
            writer.add_key_value(f"llama.rope.{key}", value, gguf.GGUFValueType.get_type(value))

    file = save_gguf(tmp_path / "model.gguf", CONFIGS["llama"], vocabulary=add_entries)
    config = CONFIGS["llama"] | {"rope_scaling": {"type": "linear", "factor": factor}}
    folder = save_folder(tmp_path / "model", config)
    assert_close(*(load(path, device="numpy").logits(TOKENS) for path in (file, folder)))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["mistral", "gemma3"])
def test_kernels_give_transformers_logits(tmp_path, real_device, name):
    check_logits(load(save_folder(tmp_path, CONFIGS[name]), device=real_device), name, [40])


def test_a_prompt_runs_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "CHUNK", 13)
    monkeypatch.setattr(decoder, "_SMALLEST_CPU_CHUNK", 3)
    check_logits(load(save_folder(tmp_path, CONFIGS["gemma3"]), device="numpy", context=40), "gemma3")


def test_the_decoder_of_a_model_that_takes_pictures_is_found(tmp_path):
    weights = {f"language_model.{name}": value for name, value in weights_of(CONFIGS["gemma3"]).items()}
    weights |= {"vision_tower.norm.weight": np.ones(3, "f"), "vision_tower.ids": np.arange(5)}
    config = {"model_type": "gemma3", "text_config": CONFIGS["gemma3"]}
    check_logits(load(save_folder(tmp_path, config, weights), device="numpy"), "gemma3")


@pytest.mark.parametrize(("dtype", "kind"), [(np.float16, "F16"), (ml_dtypes.bfloat16, "BF16")])
def test_narrow_floats_are_only_stored_so(tmp_path, dtype, kind):
    config, kind = CONFIGS["llama"], gguf.GGMLQuantizationType[kind]
    weights = {name: w.astype(dtype) if w.ndim == 2 else w for name, w in weights_of(config).items()}
    wide = save_folder(tmp_path / "wide", config, {name: w.astype("f") for name, w in weights.items()})
    file = save_gguf(tmp_path / "model.gguf", config, lambda _, w: (w.astype(dtype).view(np.uint8), kind))
    for source in (save_folder(tmp_path / "narrow", config, weights), file):
        assert_close(load(source, device="numpy").logits(TOKENS), load(wide, device="numpy").logits(TOKENS))


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_blocks_mean_what_the_gguf_package_says(tmp_path, name):
    """Any bytes are blocks, once their scales are small. Gates have another type than their values."""
    config = CONFIGS["qwen3"] | {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    config["num_hidden_layers"] = 1

    def blocks(tensor, values):
        kind = gguf.GGMLQuantizationType["Q8_0" if name == "Q4_K" and "gate" in tensor else name]
        count, size = gguf.GGML_QUANT_SIZES[kind]
        data = np.random.RandomState(len(tensor)).randint(0, 256, (values.size // count, size), np.uint8)
        for start in GGUF_FORMATS[kind.name].streams.values():
            if isinstance(start, int):
                data[:, start : start + 2] = np.float16([2e-4]).view(np.uint8)
        return data.reshape(len(values), -1), kind

    file = save_gguf(tmp_path / "packed.gguf", config, blocks)
    plain = save_gguf(
        tmp_path / "plain.gguf", config, lambda *given: (gguf.dequantize(*blocks(*given)), None)
    )
    found, expected = (load(path, device="numpy").logits(TOKENS[:12]) for path in (file, plain))
    assert_close(found, expected, 1e-3)  # packed weights come with a float16 cache


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_weights_are_quantised_as_they_load(tmp_path, kind):
    config, numpy = CONFIGS["phi3"], anycl.get_device("numpy")
    rounded = {
        name: np.asarray(packed.quantize([w], kind, numpy).unpack()) if w.ndim == 2 else w
        for name, w in weights_of(config).items()
    }
    found = load(save_folder(tmp_path / "exact", config), device=numpy, quantize=kind).logits(TOKENS)
    expected = load(save_folder(tmp_path / "rounded", config, rounded), device=numpy).logits(TOKENS)
    assert_close(found, expected, 2e-3)  # with a float16 cache, which these sharp queries magnify


@pytest.mark.sweep
@pytest.mark.parametrize("quantize", [None, "int4"])
def test_a_token_is_five_launches_a_layer_and_builds_nothing(tmp_path, real_device, quantize):
    config = CONFIGS["mistral"] | {"eos_token_id": None}
    chat = load(save_folder(tmp_path, config), device=real_device, context=50, quantize=quantize)
    pieces = chat.generate("".join(map(chr, range(65, 68))), temperature=0)
    next(pieces)
    plans, before, tokens = chat._decoder.parts[0].staged.plans, real_device.stats(), chat._usage.tokens
    traces = plans.traces
    assert list(pieces) and chat._usage.filled_context
    after = real_device.stats()
    assert (plans.traces, after.builds) == (traces, before.builds)
    assert after.launches - before.launches <= (chat._usage.tokens - tokens) * (5 * 2 + 4)


def host(memory, kind="numpy"):
    numpy = anycl.get_device("numpy")
    return Device(kind, kind, dataclasses.replace(numpy.capabilities, global_memory=memory), "NumPy")


def test_devices_share_the_layers_by_their_memory(tmp_path):
    folder = save_folder(tmp_path, CONFIGS["gemma3-six"])
    chat = load(folder, device=[host(2_000_000), host(4_000_000)], context=64)
    assert [len(share.layers) for share in chat._shares] == [2, 4]
    check_logits(chat, "gemma3-six")
    alone = load(folder, device="numpy")
    assert list(chat.generate("abc", max_tokens=9)) == list(alone.generate("abc", max_tokens=9))


def test_a_cpu_takes_only_what_gpus_have_no_room_for(tmp_path):
    checkpoint = load(save_folder(tmp_path, CONFIGS["gemma3-six"]), device="numpy")._checkpoint

    def counts(*devices):
        return [len(share.layers) for share in placement.share_out(checkpoint, devices, 64, None)[0]]

    assert counts(host(1 << 30, "gpu"), host(1 << 33)) == [6]
    assert counts(host(800_000, "gpu"), host(1 << 33)) == [2, 4]
    with pytest.raises(anycl.DeviceError, match=r"does not fit: its weights take 1\.\d+ M"):
        counts(host(800_000, "gpu"), host(300_000))


@pytest.mark.slow
def test_a_later_load_finds_its_plans(tmp_path, real_device, stored_plans, monkeypatch):
    config = CONFIGS["qwen2"] | {"intermediate_size": 310}  # whose weights are large, and padded
    folder = save_folder(tmp_path, config, weights_of(config, ml_dtypes.bfloat16))
    monkeypatch.setattr(model_files, "_COARSEST_CLOCK", -1)
    chats = [load(folder, device=real_device) for _ in range(2)]
    first, second = ("".join(chat.generate("Hello there", max_tokens=9)) for chat in chats)
    assert (second, [chat._decoder.parts[0].staged.plans.traces for chat in chats]) == (first, [2, 0])
    found, expected = (
        chat._decoder.logits_after(TOKENS) for chat in (chats[1], load(folder, device="numpy"))
    )
    assert_close(
        np.asarray(found), np.asarray(expected), 0.03 if real_device.capabilities.uses_work_groups else 1e-5
    )


@pytest.mark.slow
def test_smollm2_answers_as_it_does_in_transformers():
    from_the_hub(repository := "HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    assert (
        "".join(load(f"hf:{repository}", device="numpy").generate(messages))
        == "The capital of France is Paris."
    )
