"""`anycl chat`: talk to a language model, or have it answer one prompt."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from anycl.cli.paths import model_source
from anycl.errors import InputError
from anycl.language.chat import Chat, ContextError, load

_INTERRUPTED = 130


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _show(chat: Chat, pieces: Iterator[str]) -> tuple[str, bool]:
    """Print an answer as it comes. Gives its text, and whether Ctrl-C ended it."""
    shown, is_interrupted = [], False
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


def _answer(chat: Chat, messages: list[dict[str, str]], options: dict[str, Any]) -> Iterator[str]:
    """The oldest turns are taken out of `messages` until they fit, unless the newest alone does not."""
    if chat._tokenizer.template is None:
        return chat.generate(messages[-1]["content"], **options)
    first = int(messages[0]["role"] == "system")
    for start in range(first, len(messages), 2):
        try:
            pieces = chat.generate(messages[:first] + messages[start:], **options)
        except ContextError:
            if start + 1 == len(messages):
                raise
            continue
        if start > first:
            del messages[first:start]
            _note("The conversation has outgrown the context, so its oldest turns are forgotten.")
        break
    return pieces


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
            messages.append(
                {"role": "assistant", "content": _show(chat, _answer(chat, messages, options))[0]}
            )
        except InputError as error:
            _note(f"error: {error}")
            messages.pop()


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
    if prompt is None and not sys.stdin.isatty():
        prompt = _piped_text()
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
