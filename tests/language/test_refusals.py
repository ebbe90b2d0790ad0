"""Each fault of a model or of a call gets a message that names it."""

import json

import gguf
import numpy as np
import pytest

import anycl
from anycl.language import load
from tests.language.models import CONFIGS, TOKENS, save_folder, save_gguf, weights_of

USER = [{"role": "user", "content": "Hi"}]


def edit(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def refusal(source):
    with pytest.raises(anycl.ModelError) as caught:
        load(source, device="numpy").generate(USER)
    return str(caught.value)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"model_type": "mamba"}, "the architecture 'mamba' is not supported; these are: llama, mistral"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised with awq"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "the rope scaling 'spiral'"),
        ({"rope_scaling": {"rope_type": "linear"}}, "its settings lack 'factor'"),
        ({"hidden_act": "relu2"}, "the activation 'relu2'"),
        ({"hidden_size": "64"}, "hidden_size must be a positive whole number"),
        ({"num_key_value_heads": 3}, "4 heads of width 16 cannot share 3"),
        ({"num_hidden_layers": 3}, "blk.2.attn_output.weight is missing"),
        ({"num_hidden_layers": 10**12}, "holds only 21 tensors"),
        ({"intermediate_size": 32}, "has the shape (64, 96), but the config needs (64, 32)"),
    ],
)
def test_a_config_that_cannot_be_followed(folder, entries, message):
    edit(folder / "config.json", **entries)
    assert message in refusal(folder)


@pytest.mark.parametrize("kept", [0.001, 0.01, 0.5, 0.9999])
def test_truncated_files(folder, kept):
    file = save_gguf(folder.parent / "model.gguf", CONFIGS["llama"])
    for path in (file, folder / "model.safetensors", folder / "config.json"):
        path.write_bytes(path.read_bytes()[: max(int(path.stat().st_size * kept), 5)])
        assert f"{path.name} is truncated or malformed" in refusal(path)


def test_files_that_are_missing_or_of_another_kind(tmp_path):
    folder = save_folder(tmp_path / "model", CONFIGS["llama"], shards=2)
    assert "no such file or folder" in refusal(tmp_path / "absent")
    assert "write hf:Qwen/Qwen2.5-7B" in refusal("Qwen/Qwen2.5-7B")
    assert "neither a config.json nor a .gguf" in refusal(tmp_path)
    assert "not a GGUF file" in refusal(folder / "tokenizer.json")
    assert "has the form hf:owner/repo" in refusal("hf:nobody")
    (folder / "tokenizer.json").unlink()
    assert load(folder, device="numpy").logits([1]).shape == (1, 272)
    assert "no tokenizer.json" in refusal(folder)
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert "model-00002-of-00002.safetensors: No such file" in refusal(folder)
    edit(folder / "model.safetensors.index.json", weight_map={"a": "../other.safetensors"})
    assert "not in the model's folder" in refusal(folder)
    (folder / "model.safetensors.index.json").rename(folder / "pytorch_model.bin")
    assert "pickled weights are not read" in refusal(folder)


def test_types_that_are_not_supported(tmp_path):
    weights = weights_of(CONFIGS["llama"], np.int8)
    assert "is in I8, which is not" in refusal(save_folder(tmp_path, CONFIGS["llama"], weights))
    kind = gguf.GGMLQuantizationType.MXFP4
    file = save_gguf(tmp_path / "a.gguf", CONFIGS["llama"], lambda _, w: (gguf.quantize(w, kind), kind))
    assert "is in MXFP4, which is not supported" in refusal(file)


def test_a_folder_of_gguf_files_and_a_model_in_parts(tmp_path):
    whole = save_gguf(tmp_path / "whole.gguf", CONFIGS["llama"])
    expected = load(tmp_path, device="numpy").logits(TOKENS)
    save_gguf(tmp_path / "split.gguf", CONFIGS["llama"], split_max_tensors=12)
    assert "name one of them: split-00001-of-00002.gguf, whole.gguf" in refusal(tmp_path)
    whole.unlink()
    np.testing.assert_array_equal(load(tmp_path, device="numpy").logits(TOKENS), expected)
    (tmp_path / "split-00002-of-00002.gguf").unlink()
    assert "its part split-00002-of-00002.gguf is missing" in refusal(tmp_path)


def test_a_template_runs_in_a_sandbox_and_no_other_code_runs(folder):
    (folder / "modeling.py").write_text("raise SystemExit")
    edit(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__name__ }}")
    assert "the model's chat template failed: access to attribute '__class__'" in refusal(folder)
    (folder / "chat_template.jinja").write_text(
        "\ufeff{% generation %}{{ '<é' | tojson }}{% endgeneration %}", "utf-8"
    )
    assert load(folder, device="numpy")._tokenizer.render(USER) == '"<é"'


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("a" * 1025, {}, "the prompt has 1,025 tokens, past the context of 1,024"),
        ("", {}, "the prompt is empty"),
        ("\ud800", {}, "not valid Unicode"),
        ([], {}, "a str or a list of messages"),
        ([{"role": "user"}], {}, "a str 'role' and 'content'"),
        ([{"role": "tool", "content": ""}], {}, "refuses the conversation: no tools"),
        ("a", {"temperature": float("nan")}, "temperature must be a number from 0 up"),
        ("a", {"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        ("a", {"max_tokens": 2.5}, "max_tokens must be a whole number"),
        ("a", {"stop": [""]}, "stop must be texts"),
    ],
)
def test_a_bad_call_fails_before_it_is_iterated(chat, prompt, options, message):
    with pytest.raises(anycl.InputError, match=message):
        chat.generate(prompt, **options)


@pytest.mark.parametrize("tokens", [[272], [-1], [[1]], [0.5], [0] * 1025])
def test_bad_tokens(chat, tokens):
    with pytest.raises(anycl.InputError, match=r"vocabulary|one sequence of ints|past the context"):
        chat.logits(tokens)


@pytest.mark.parametrize("options", [{"quantize": "int3"}, {"context": 0}, {"device": []}])
def test_bad_options(folder, options):
    with pytest.raises(anycl.InputError, match=next(iter(options))):
        load(folder, **options)
