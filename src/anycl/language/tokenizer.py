"""From text and conversations to tokens, and from a stream of tokens back to text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2.sandbox
import tokenizers

from anycl.errors import InputError, ModelError

Message = Mapping[str, Any]

# Many files name only the token that ends a text, though their template ends a turn with one of these.
_TURN_ENDS = "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"
_GENERATION_TAG = re.compile(r"(?<={%)([-+]?\s*(?:end)?)generation(?=\s*[-+]?%})")  # marks text to train on
_CONTEXT_TOKENS = 4


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses the conversation: {message}")


def _compiled(description: str) -> Any:
    """transformers needs a release of tokenizers before 1, so both interfaces are served."""
    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(description)
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()
    except Exception as error:  # which is all that the earlier ones raise
        raise ModelError(f"its tokenizer cannot be read: {error}") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Tokenizer:
    """`description` is a tokenizer.json. `first` starts every prompt, as a GGUF file may ask."""

    def __init__(
        self,
        description: str,
        template: str | None,
        special_tokens: Mapping[str, str],
        ends: Sequence[int],
        *,
        first: int | None = None,
    ) -> None:
        self._tokenizer = _compiled(description)
        self.template, self._special_tokens = template, special_tokens
        self._first = [] if first is None else [first]
        named = map(self._tokenizer.token_to_id, (*_TURN_ENDS, special_tokens.get("eos_token", "")))
        self.text_ends = frozenset(ends)
        self.turn_ends = self.text_ends | {token for token in named if token is not None}

    def encode(self, text: str, *, is_rendered: bool = False) -> list[int]:
        """A folder's template puts in the tokens that come first. A GGUF file's may leave that to us."""
        try:
            text.encode()
        except UnicodeError as error:
            raise InputError(f"the prompt is not valid Unicode: {error}") from error
        tokens = self._tokenizer.encode(text, add_special_tokens=not is_rendered).ids
        return tokens if tokens[:1] == self._first else self._first + tokens

    @cached_property
    def _template(self) -> jinja2.Template:
        if self.template is None:
            raise InputError("the model has no chat template, so its prompt must be a str")
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # Jinja's own escapes HTML.
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        return environment.from_string(_GENERATION_TAG.sub(r"\1with", self.template))

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation, up to where the model's answer starts."""
        try:
            return self._template.render(
                self._special_tokens,
                messages=messages,
                tools=None,
                documents=None,
                add_generation_prompt=True,
            )
        except InputError:
            raise
        except Exception as error:  # a template's expressions can raise anything
            raise ModelError(f"the model's chat template failed: {error}") from error

    def _decode(self, tokens: Sequence[int]) -> str:
        """A model may have more embeddings than its tokenizer has tokens."""
        return self._tokenizer.decode([token for token in tokens if self._tokenizer.id_to_token(token)])

    def pieces(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """Text that follows the tokens `before`, given as soon as its characters are whole.

        A token is decoded together with earlier ones, since a text's first token loses its leading space.
        """
        earlier, held = list(before[-_CONTEXT_TOKENS:]), list[int]()
        if self._decode(earlier).startswith("\ufffd"):  # they start inside a character
            earlier = list(before)
        shown = self._decode(earlier)
        for token in tokens:
            held.append(token)
            piece = self._decode(earlier + held)[len(shown) :]
            if piece and not piece.endswith("\ufffd"):
                yield piece
                earlier, held, shown = held, [], self._decode(held)
        if piece := self._decode(earlier + held)[len(shown) :]:
            yield piece


def until(stops: Sequence[str], pieces: Iterable[str]) -> Iterator[str]:
    """The text before the first of the `stops`. What may turn out to start one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        starts = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops))
        if safe := next(starts, len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held
