"""`anycl chat`: talk to a language model, or have it answer one prompt."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from anycl.cli.paths import model_source
from anycl.errors import InputError
from anycl.language.chat import Chat, Usage, load

_INTERRUPTED = 130


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _show(chat: Chat, pieces: Iterator[str]) -> tuple[str, bool]:
    """Print an answer as it comes. Gives its text, and whether Ctrl-C ended it."""
    shown, is_interrupted = [], False
    chat._usage = Usage()  # Ctrl-C may come before the answer starts
    try:
        for piece in pieces:
            shown.append(piece)
            print(piece.replace("\r", ""), end="", flush=True)
    except KeyboardInterrupt:
        is_interrupted = True
    print(flush=True)
    usage = chat._usage
    if usage.filled_context:
        _note(f"The answer ends here because the context of {chat._context:,} tokens is full.")
    if usage.tokens:
        speed = f" at {(usage.tokens - 1) / usage.seconds:.1f} tokens/s" if usage.tokens > 1 else ""
        prompt = f"{usage.prompt_tokens} tokens in {usage.prompt_seconds:.2f} s"
        _note(f"[prompt: {prompt}; answer: {usage.tokens} tokens{speed}]")
    return "".join(shown), is_interrupted


def _recent(chat: Chat, messages: list[dict[str, str]], max_tokens: int | None) -> list[dict[str, str]]:
    """The messages, without their oldest turns if those leave too little room for an answer."""
    first, context = int(messages[0]["role"] == "system"), chat._context
    if len(messages) == first + 1:
        return messages
    if len(chat._prompt_tokens(messages)) + min(max_tokens or context, context // 4) <= context:
        return messages
    # What is kept must be read again. Keeping only half leaves several turns before that happens next.
    for start in range(first + 2, len(messages), 2):
        if len(chat._prompt_tokens(kept := messages[:first] + messages[start:])) <= context // 2:
            break
    return kept


def _answer(chat: Chat, messages: list[dict[str, str]], options: dict[str, Any]) -> Iterator[str]:
    """Forgotten turns are taken out of `messages`, unless the prompt is refused."""
    if chat._tokenizer.template is None:
        yield from chat.generate(messages[-1]["content"], **options)
        return
    kept = _recent(chat, messages, options["max_tokens"])
    pieces = chat.generate(kept, **options)
    if len(kept) < len(messages):
        messages[:] = kept
        _note("The conversation has outgrown the context, so its oldest turns are forgotten.")
    yield from pieces


def _converse(chat: Chat, messages: list[dict[str, str]], options: dict[str, Any]) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` editing and a history)
    _note("Ctrl-C ends an answer. At the prompt it leaves, as does Ctrl-D.")
    while True:
        try:
            if not (line := input("> ")).strip():
                continue
        except (EOFError, KeyboardInterrupt):
            print()
            return
        messages.append({"role": "user", "content": line})
        try:
            text, is_interrupted = _show(chat, _answer(chat, messages, options))
        except InputError as error:
            _note(f"error: {error}")
            text, is_interrupted = "", True
        if is_interrupted and not text.strip():
            messages.pop()  # a model would take an empty answer as an example to follow
        else:
            messages.append({"role": "assistant", "content": text})


def _is_piped() -> bool:
    """Whether stdin is a pipe or a file, rather than a terminal or nothing."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (AttributeError, OSError):  # there is no stdin
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def _piped_text() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError as error:
        raise InputError(f"the piped text is not UTF-8: {error}") from error


def command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A .gguf file, a folder of safetensors, hf:owner/repo or hf:owner/repo/file.gguf.",
            callback=model_source,
        ),
    ],
    prompt: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROMPT]", help="Answer this and stop. Default: what is piped in, else converse."
        ),
    ] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system message.")] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(
            "--device", "-d", metavar="DEVICE", help="As for `anycl run`. Give it again to share the layers."
        ),
    ] = None,
    context: Annotated[
        int | None, typer.Option(metavar="TOKENS", help="The longest conversation. Default: up to 8,192.")
    ] = None,
    quantize: Annotated[str | None, typer.Option(metavar="int8|int4", help="Pack float weights.")] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest answer.")] = None,
    temperature: Annotated[
        float | None,
        typer.Option(metavar="T", help="0 is greedy. Default, as for the next three: the model's."),
    ] = None,
    top_k: Annotated[int | None, typer.Option(metavar="K", help="Keep the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="P", help="Keep the likeliest that add up to P.")
    ] = None,
    min_p: Annotated[
        float | None, typer.Option(metavar="P", help="Keep those with P of the best's chance.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="End an answer before this.")] = None,
) -> None:
    """Talk to a language model, or have it answer one prompt."""
    from anycl.language.sampling import check_options

    options: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    options |= {"top_k": top_k, "top_p": top_p, "min_p": min_p}
    check_options(options)
    options["stop"] = stop or ()
    if prompt is None and not (sys.stdin and sys.stdin.isatty()):
        prompt = _piped_text() if sys.stdin else ""
    elif _is_piped():  # reading it could wait for ever, where a script has only passed its own stdin on
        _note("Piped text is not read when there is a PROMPT. To use both, give the PROMPT as --system.")
    if prompt is not None and not prompt.strip():
        raise InputError("the prompt is empty")
    chat = load(model, device=device or None, context=context, quantize=quantize)
    if chat._shares[1:]:
        _note("Layers: " + ", ".join(f"{len(share.layers)} on {share.device.name}" for share in chat._shares))
    if chat._tokenizer.template is None:
        if system is not None:
            raise InputError("the model has no chat template, so it takes no system message")
        _note("The model has no chat template, so it continues the text rather than answer it.")
    messages = [] if system is None else [{"role": "system", "content": system}]
    if prompt is None:
        _converse(chat, messages, options)
    elif _show(chat, _answer(chat, [*messages, {"role": "user", "content": prompt}], options))[1]:
        raise typer.Exit(_INTERRUPTED)
