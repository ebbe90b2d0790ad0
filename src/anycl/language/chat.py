"""`load`, and the model that it gives."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np

from anycl.errors import Error, InputError, ModelError
from anycl.runtime import Device, get_device

if TYPE_CHECKING:
    from anycl.array.core import Array
    from anycl.language.checkpoint import Checkpoint
    from anycl.language.sampling import Sampler
    from anycl.language.tokenizer import Message, Tokenizer

_log = logging.getLogger(__name__)
_EXTRA = "gguf", "jinja2", "safetensors", "tokenizers"


@dataclass
class Usage:
    """What the latest answer has taken so far."""

    prompt_tokens: int = 0  # that were not in the cache
    prompt_seconds: float = 0.0  # up to the first token
    tokens: int = 0
    seconds: float = 0.0  # after the first token
    filled_context: bool = False


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        raise ModelError(f"language models need {error.name}: pip install 'anycl[language]'") from error


@contextmanager
def _malformed_entries() -> Iterator[None]:
    """Settings are used as they come, so one that is absent or of the wrong kind may fail in any way."""
    try:
        yield
    except Error:
        raise
    except KeyError as error:
        raise ModelError(f"its settings lack {error}") from error
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"its settings are malformed: {error}") from error


class Chat:
    """A language model with its tokenizer and its cache. Get one from `anycl.language.load`."""

    def __init__(
        self,
        name: str,
        checkpoint: "Checkpoint",
        devices: Sequence[Device],
        context: int | None,
        quantize: str | None,
    ) -> None:
        from anycl.language.decoder import Decoder
        from anycl.language.placement import share_out

        self._shares, self._context = share_out(checkpoint, devices, context, quantize)
        if self._context > (trained := checkpoint.architecture.trained_context):
            _log.warning(
                "%s was trained on at most %d tokens, and may write nonsense past them.", name, trained
            )
        self._name, self._checkpoint, self._vocabulary = name, checkpoint, checkpoint.vocabulary
        self._decoder = Decoder(checkpoint, self._shares, self._context, quantize)
        self._lock = RLock()
        self._writing: object = None  # the answer whose next token is on its way
        self._usage = Usage()

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        with _reading(self._name), _malformed_entries():
            return self._checkpoint.read_tokenizer()

    def _check(self, tokens: Sequence[int]) -> None:
        if len(tokens) > self._context:
            trained = self._checkpoint.architecture.trained_context
            advice = f"; the model allows a context of up to {trained:,}" * (trained > self._context)
            raise InputError(
                f"the prompt has {len(tokens):,} tokens, past the context of {self._context:,}{advice}"
            )
        if outside := [token for token in tokens if not 0 <= token < self._vocabulary]:
            raise InputError(f"the token {outside[0]} is outside the vocabulary of {self._vocabulary:,}")

    def logits(self, token_ids: Any) -> np.ndarray:
        """For each of the tokens, the float32 scores of those that may follow it: [tokens, vocabulary]."""
        tokens = np.asarray(token_ids)
        if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
            raise InputError(
                f"token_ids must be one sequence of ints, got {tokens.dtype} of shape {tokens.shape}"
            )
        self._check(listed := tokens.tolist())
        result = np.empty((len(listed), self._vocabulary), np.float32)
        with self._lock:
            self._writing = None
            self._decoder.all_logits(listed, result)
        return result

    def _prompt_tokens(self, prompt: "str | Sequence[Message]") -> list[int]:
        if isinstance(prompt, str):
            return self._tokenizer.encode(prompt)
        if not isinstance(prompt, Sequence) or not prompt:
            raise InputError(f"the prompt must be a str or a list of messages, got {prompt!r:.60}")
        messages: Sequence[Any] = prompt
        for message in messages:
            if not isinstance(message, Mapping) or not all(
                isinstance(message.get(name), str) for name in ("role", "content")
            ):
                raise InputError(
                    f"a message must be a dict with a str 'role' and 'content', got {message!r:.60}"
                )
        return self._tokenizer.encode(self._tokenizer.render(messages), is_rendered=True)

    def generate(
        self,
        prompt: "str | Sequence[Message]",
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
    ) -> Iterator[str]:
        """The pieces of the text that continues a str, or of the answer to a list of messages.

        None means the model's own default. A `temperature` of 0 is greedy. The text ends before any `stop`.
        """
        from anycl.language.sampling import Sampler, check_options
        from anycl.language.tokenizer import until

        given = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        given |= {"top_k": top_k, "top_p": top_p, "min_p": min_p}
        defaults = dict(self._checkpoint.generation)
        if defaults.get("top_k") == -1:  # how vLLM and llama.cpp say that there is no limit
            defaults["top_k"] = 0
        options: dict[str, Any] = {
            name: value for name, value in (*defaults.items(), *given.items()) if value is not None
        }
        check_options(options)
        stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        if stop is not None and not all(isinstance(text, str) and text for text in stops):
            raise InputError(f"stop must be texts that are not empty, got {stop!r}")
        tokens, is_text = self._prompt_tokens(prompt), isinstance(prompt, str)
        if not tokens:
            raise InputError("the prompt is empty")
        self._check(tokens)
        ends = self._tokenizer.text_ends if is_text else self._tokenizer.turn_ends
        answer = self._tokens_after(
            tokens, Sampler.of(options, self._vocabulary), options.get("max_tokens"), ends
        )
        return until([] if stop is None else stops, self._tokenizer.pieces(answer, tokens * is_text))

    def _tokens_after(
        self, prompt: Sequence[int], sampler: "Sampler", most: int | None, ends: frozenset[int] = frozenset()
    ) -> Iterator[int]:
        """A step is queued before the host reads the token that it starts from, so the device never waits."""
        decoder, tokens, room = self._decoder, list(prompt), self._context + 1 - len(prompt)
        usage = self._usage = Usage()
        started, count = time.perf_counter(), room if most is None else min(most, room)
        chosen: Array
        for step in range(count):
            with self._lock:
                # Another answer may have used the cache since the last token.
                is_on_its_way, self._writing = self._writing is tokens, None
                if not is_on_its_way:
                    usage.prompt_tokens += len(tokens) - decoder.reusable(tokens)
                    chosen = sampler(decoder.logits_after(tokens), step)
                read = chosen.node.payload.read_soon()
                if goes_ahead := step + 1 < count and decoder.continues_to(len(tokens) + 1):
                    chosen = sampler(decoder.logits_with(chosen), step + 1)
                if (token := int(read()[0])) >= self._vocabulary:
                    raise ModelError(f"{self._name}: its logits are not finite; its weights may be damaged")
                tokens.append(token)
                if goes_ahead:
                    decoder.cached.append(token)
                    self._writing = tokens
            usage.prompt_seconds = usage.prompt_seconds or time.perf_counter() - started
            usage.tokens, usage.seconds = step + 1, time.perf_counter() - started - usage.prompt_seconds
            if token in ends:
                return
            yield token
        usage.filled_context = most is None or most > room


def load(
    source: str | os.PathLike[str],
    *,
    device: Device | str | Sequence[Device | str] | None = None,
    context: int | None = None,
    quantize: str | None = None,
) -> Chat:
    """Read a .gguf file, a folder of safetensors, "hf:owner/repo" or "hf:owner/repo/file.gguf".

    A list of devices shares the layers. `context` is the most tokens of a prompt and its answer together.
    `quantize` packs float weights as "int8" or "int4".
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a language model is loaded from a path or an hf: name, not {type(source).__name__}"
        )
    if quantize not in (None, "int8", "int4"):
        raise InputError(f"quantize must be None, 'int8' or 'int4', got {quantize!r}")
    if context is not None and (not isinstance(context, Integral) or context < 1):
        raise InputError(f"context must be a positive whole number, got {context!r}")
    listed: Any = device if isinstance(device, list | tuple) else [device]
    if not (devices := list(dict.fromkeys(map(get_device, listed)))):
        raise InputError("the list of devices is empty")
    with _reading(name := os.fspath(source)):
        from anycl.language.sources import read_checkpoint

        with _malformed_entries():
            checkpoint = read_checkpoint(source)
        return Chat(name, checkpoint, devices, context and int(context), quantize)
