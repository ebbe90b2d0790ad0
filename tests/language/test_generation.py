"""Sampling, streaming and conversations."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.language import load, sources
from anycl.language.sampling import Sampler
from anycl.language.tokenizer import until
from tests.language import models
from tests.language.models import CONFIGS, save_folder, save_gguf, weights_of

GREEDY = Sampler.of({}, 1)
CHANCES = np.array([0.05, 0.4, 0.02, 0.25, 0.13, 0.15])


def greedy_tokens(chat, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(chat.logits(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def draws(device, count, **options):
    logits = xp.asarray(np.log(CHANCES, dtype=np.float32)[None] + 50, device=device)
    sampler = Sampler.of({"seed": 1} | options, len(CHANCES))
    return [int(np.asarray(sampler(logits, step))[0]) for step in range(count)]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"temperature": 2}, range(6)),
        ({"top_k": 2}, [1, 3]),
        ({"top_p": 0.7}, [1, 3, 5]),
        ({"top_k": 3, "top_p": 0.7}, [1, 3]),
        ({"min_p": 0.3}, [1, 3, 4, 5]),
        ({"temperature": 0.5, "min_p": 0.3}, [1, 3]),
        ({"temperature": 0, "top_k": 4}, [1]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(options, kept):
    weights = np.isin(range(6), kept) * CHANCES ** (1 / (options.get("temperature") or 1))
    shares = np.bincount(draws("numpy", 400, **options), minlength=6) / 400
    assert np.flatnonzero(shares).tolist() == list(kept)
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.07)


@pytest.mark.slow
def test_a_device_draws_what_numpy_draws(real_device):
    options = {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "min_p": 0.01}
    assert draws(real_device, 50, **options) == draws("numpy", 50, **options)


def test_defaults_are_the_models_and_a_seed_repeats(tmp_path):
    settings = {"do_sample": True, "temperature": 3.0, "max_new_tokens": 9, "eos_token_id": []}
    chat = load(save_folder(tmp_path, CONFIGS["llama3"], **settings), device="numpy")
    texts = ["".join(chat.generate("abc", seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2] and chat._usage.tokens == 9
    assert texts[0] == "".join(chat.generate("abc", seed=1, temperature=3, max_tokens=9))
    assert list(chat.generate("abc", max_tokens=0)) == []


@pytest.mark.parametrize("name", ["mistral", "phi3-long"])  # the second changes its rotation on the way
def test_decoding_agrees_with_whole_prompts(tmp_path, name):
    chat = load(save_folder(tmp_path, CONFIGS[name]), device="numpy")
    assert list(chat._tokens_after(range(28), GREEDY, 8)) == greedy_tokens(chat, range(28), 8)


def test_answers_that_take_turns_do_not_disturb_each_other(chat):
    prompts = [1, 2, 3], [1, 2, 9, 9]
    expected = [greedy_tokens(chat, prompt, 5) for prompt in prompts]
    found = zip(*[chat._tokens_after(prompt, GREEDY, 5) for prompt in prompts], strict=True)
    assert list(map(list, zip(*found, strict=True))) == expected


def test_a_conversation_reuses_its_cache(chat, folder):
    messages = [{"role": "user", "content": "A long first question."}]
    list(chat.generate(messages, max_tokens=4))
    first = chat._usage.prompt_tokens
    messages += [{"role": "assistant", "content": "No."}, {"role": "user", "content": "Why?"}]
    answer, fresh = "".join(chat.generate(messages, max_tokens=6)), load(folder, device="numpy")
    assert answer == "".join(fresh.generate(messages, max_tokens=6))
    assert chat._usage.prompt_tokens == fresh._usage.prompt_tokens - first


def test_an_answer_ends_at_its_end_token_or_with_the_context(tmp_path, chat):
    tokens = greedy_tokens(chat, b"abc", 4)
    ending = load(save_folder(tmp_path, CONFIGS["llama3"], eos_token_id=[257, tokens[3]]), device="numpy")
    text = bytes(token for token in tokens[: tokens.index(tokens[3])] if token < 256).decode(errors="replace")
    assert "".join(ending.generate("abc")) == text
    short = load(tmp_path, device="numpy", context=4)
    list(short.generate("abc"))
    assert (short._usage.tokens, short._usage.filled_context) == (2, True)


def test_pieces_are_whole_characters(chat):
    pieces = chat._tokenizer.pieces
    assert list(pieces([*"aé日🦙".encode(), 256, 270, *b"z"])) == list("aé日🦙z")
    assert list(pieces("é".encode(), list("日本".encode()))) == ["é"]
    assert "".join(pieces(b"a\xffb\xe6\x97")) == "a\ufffdb\ufffd"


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_text_ends_before_the_first_stop(size):
    def text(*stops):
        whole = "one, two; twelve"
        return "".join(until(stops, [whole[at : at + size] for at in range(0, len(whole), size)]))

    assert (text("twe"), text("; ", ", t"), text("velvet"), text("one")) == ("one, two; ", "one", text(), "")


def test_a_stop_takes_no_more_tokens_than_it_needs():
    assert list(until(["bc"], itertools.cycle("abc"))) == ["a"]


def test_a_gguf_file_has_its_tokenizer_and_template(tmp_path, chat):
    inside = load(save_gguf(tmp_path / "model.gguf", CONFIGS["llama3"]), device="numpy")
    messages = [{"role": "user", "content": "{{ 1 }} né"}]
    expected = [256, *"user: {{ 1 }} né".encode(), 257, 256, *b"assistant: "]
    assert inside._prompt_tokens(messages) == chat._prompt_tokens(messages) == expected


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_gguf_file_that_asks_for_a_first_token_gets_it_once(tmp_path, monkeypatch, start):
    def vocabulary(writer):
        models.add_byte_vocabulary(writer)
        writer.add_add_bos_token(True)

    monkeypatch.setattr(models, "TEMPLATE", start + "{{ messages[0].content }}")
    chat = load(save_gguf(tmp_path / "model.gguf", CONFIGS["llama"], vocabulary=vocabulary), device="numpy")
    assert chat._prompt_tokens([{"role": "user", "content": "a"}]) == chat._prompt_tokens("a") == [256, 97]


def test_a_models_top_k_of_minus_one_is_no_limit(tmp_path):
    chat = load(save_folder(tmp_path, CONFIGS["llama"], do_sample=True, top_k=-1), device="numpy")
    options = {"seed": 1, "max_tokens": 9}
    assert list(chat.generate("a", **options)) == list(chat.generate("a", top_k=0, **options))


def test_sentence_piece_joins_by_score(tmp_path):
    def vocabulary(writer):
        words = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁a": -3}
        writer.add_tokenizer_model("llama")
        writer.add_token_list(["<unk>", "<s>", "</s>", *[f"<0x{byte:02X}>" for byte in range(256)], *words])
        writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(words))
        writer.add_token_scores([0.0] * 259 + list(map(float, words.values())))

    file = save_gguf(tmp_path / "model.gguf", CONFIGS["llama"], vocabulary=vocabulary)
    tokenizer = load(file, device="numpy")._tokenizer
    tokens = tokenizer.encode("abc abé")
    assert tokens == [1, 265, 264, 259, 263, 3 + 0xC3, 3 + 0xA9]
    assert ("".join(tokenizer.pieces(tokens)), "".join(tokenizer.pieces([265], [260]))) == ("abc abé", " a")


def test_damaged_weights_give_an_error_and_no_text(tmp_path):
    weights = weights_of(CONFIGS["llama"])
    weights["model.norm.weight"][3] = np.nan
    with pytest.raises(anycl.ModelError, match="not finite"):
        next(load(save_folder(tmp_path, CONFIGS["llama"], weights), device="numpy").generate("a"))


def test_the_hub_is_asked_once_a_day_and_for_a_file_that_is_gone(tmp_path, monkeypatch):
    asked = []

    def fetch(source):
        asked.append(source)
        return save_folder(tmp_path, CONFIGS["llama"])

    monkeypatch.setattr(sources, "_fetched", fetch)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    counts = []
    for change in (
        list,
        list,
        (tmp_path / "model.safetensors").unlink,
        lambda: monkeypatch.setattr(sources, "date", SimpleNamespace(today=lambda: "tomorrow")),
    ):
        change()
        sources.read_checkpoint("hf:owner/small-llama")
        counts.append(len(asked))
    assert counts == [1, 1, 2, 3]


@pytest.mark.parametrize(
    ("scores", "token"),
    [
        ([-3, -1, -1, -np.inf], 1),
        ([-0.0, 0, -1, 0], 0),
        ([-5, 1e-30, 2, np.inf], 3),
        ([1, -np.nan, np.inf, 2], 4),
    ],
)
def test_greedy_takes_the_first_of_the_highest_and_none_with_a_nan(real_device, scores, token):
    for device in (real_device, "numpy"):
        assert GREEDY(xp.asarray(np.float32([scores]), device=device), 0).tolist() == [token]
