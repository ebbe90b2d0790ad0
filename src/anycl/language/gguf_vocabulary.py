"""Spells the vocabulary inside a GGUF file as a tokenizer.json."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gguf import TokenType

from anycl.errors import ModelError
from anycl.language.tokenizer import Tokenizer

_SPACE = "▁"  # SentencePiece's
_ENDINGS = r"'s|'t|'re|'ve|'m|'ll|'d"
_LEAD, _BLANKS = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"


def _words(digits: str) -> str:
    return rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_BLANKS}"


def _cased_words(digits: str, ending: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_BLANKS}"


class _Splitting(NamedTuple):
    """A file only names the way in which its text is cut into words, before their bytes are merged."""

    patterns: tuple[str, ...]
    keeps_known_words: bool = False
    starts_with_bos: bool = False


_SPLITTINGS = {
    "gpt-2": _Splitting((_GPT2,)),
    "smollm": _Splitting((r"\p{N}", _GPT2)),
    **dict.fromkeys(
        ["llama-bpe", "llama3", "llama-v3", "falcon3"], _Splitting((_words("{1,3}"),), True, True)
    ),
    "dbrx": _Splitting((_words("{1,3}"),)),  # Phi-4
    "smaug-bpe": _Splitting((_words("{1,3}"),)),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _Splitting((_words(""),))),
    "tekken": _Splitting((_cased_words(""),), True, True),
    "gpt-4o": _Splitting((_cased_words("{1,3}", f"(?i:{_ENDINGS})?"),)),
    "default": _Splitting((r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]")),
}


def _byte_level(splitting: _Splitting) -> dict[str, Any]:
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in splitting.patterns
    ]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]}, "decoder": as_bytes}


def _sentence_piece(adds_space: bool) -> dict[str, Any]:
    def replacing(old: str, new: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    before = [{"type": "Prepend", "prepend": _SPACE}] * adds_space + [replacing(" ", _SPACE)]
    after = [replacing(_SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    after += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * adds_space
    return {
        "normalizer": {"type": "Sequence", "normalizers": before},
        "decoder": {"type": "Sequence", "decoders": after},
    }


def _merges_by_score(tokens: Sequence[str], scores: Sequence[float], kinds: Sequence[int]) -> list[Any]:
    """SentencePiece joins whichever two neighbours make the token with the highest score."""
    known = set(tokens)
    ranked = sorted(range(len(tokens)), key=lambda number: -scores[number])
    return [
        (token[:cut], token[cut:])
        for token in (tokens[number] for number in ranked if kinds[number] == TokenType.NORMAL)
        for cut in range(1, len(token))
        if token[:cut] in known and token[cut:] in known
    ]


def _added_tokens(tokens: Sequence[str], kinds: Sequence[int], *, is_phi: bool) -> list[dict[str, Any]]:
    """Those that are found in the text before it is cut. Phi-3's own swallow the blanks after them."""
    added = {TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED}
    return [
        {"id": number, "content": token, "special": kind != TokenType.USER_DEFINED}
        | {"rstrip": is_phi and token not in ("<unk>", "<s>", "<|endoftext|>")}
        | dict.fromkeys(["single_word", "lstrip", "normalized"], False)
        for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in added and token
    ]


def tokenizer_of(metadata: Mapping[str, Any]) -> Tokenizer:
    own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kind, tokens = own.get("model"), own.get("tokens")
    if not tokens:
        raise ModelError("it has no tokenizer")
    kinds = own.get("token_type") or [TokenType.NORMAL] * len(tokens)
    numbers = {token: number for number, token in enumerate(tokens)}
    model: dict[str, Any] = {"type": "BPE", "vocab": numbers}
    if kind == "gpt2":
        if (splitting := _SPLITTINGS.get(name := own.get("pre", "default"))) is None:
            raise ModelError(
                f"the pre-tokenizer {name!r} is not supported; these are: {', '.join(_SPLITTINGS)}"
            )
        description, starts_with_bos = _byte_level(splitting), splitting.starts_with_bos
        model |= {"merges": own.get("merges", []), "ignore_merges": splitting.keeps_known_words}
    elif kind == "llama":
        description, starts_with_bos = _sentence_piece(own.get("add_space_prefix", True)), True
        merges = _merges_by_score(tokens, own.get("scores") or [0] * len(tokens), kinds)
        model |= {"merges": merges, "byte_fallback": True}
        own = {"bos_token_id": 1, "eos_token_id": 2} | own
    else:
        raise ModelError(f"the tokenizer {kind!r} is not supported; these are: llama, gpt2")
    is_phi = kind == "llama" and metadata["general.architecture"] == "phi3"
    description |= {
        "version": "1.0",
        "model": model,
        "added_tokens": _added_tokens(tokens, kinds, is_phi=is_phi),
    }
    named = {name: own.get(f"{name}_token_id", -1) for name in ("bos", "eos", "eot", "eom")}
    named = {name: number for name, number in named.items() if 0 <= number < len(tokens)}
    return Tokenizer(
        json.dumps(description),
        metadata.get("tokenizer.chat_template"),
        {f"{name}_token": tokens[number] for name, number in named.items()},
        [number for name, number in named.items() if name != "bos"],
        first=named.get("bos") if own.get("add_bos_token", starts_with_bos) else None,
    )
