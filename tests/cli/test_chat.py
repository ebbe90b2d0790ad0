import io
import re
import sys

import pytest

from anycl.cli.terminal import printable
from anycl.language import Chat, load
from tests.language.models import CONFIGS, save_folder

pytestmark = pytest.mark.usefixtures("model")


@pytest.fixture
def model(scratch):
    return save_folder(scratch / "model", CONFIGS["llama3"])


@pytest.fixture
def prompts(monkeypatch):
    """Every answer is "ab", but Ctrl-C comes after it for "slow", and before it for "stuck".

    Gives the conversations so far.
    """
    seen, generate = [], Chat.generate

    def pieces(messages):
        yield from "ab"
        if messages[-1]["content"] == "slow":
            raise KeyboardInterrupt

    def recording(chat, messages, **options):
        generate(chat, messages, **options)
        if messages[-1]["content"] == "stuck":
            raise KeyboardInterrupt
        seen.append([message["content"] for message in messages])
        return pieces(messages)

    monkeypatch.setattr(Chat, "generate", recording)
    return seen


def typing(monkeypatch, text, *, at_terminal):
    stream = io.TextIOWrapper(io.BytesIO(text))
    monkeypatch.setattr(stream, "isatty", lambda: at_terminal)
    monkeypatch.setattr(sys, "stdin", stream)


def test_an_answer_goes_to_stdout_and_its_speed_to_stderr(command, model):
    status, output, errors = command(
        "chat", "model", "Hi", "--max-tokens", 8, "--temperature", 1, "--seed", 3
    )
    pieces = load(model).generate([{"role": "user", "content": "Hi"}], max_tokens=8, temperature=1, seed=3)
    assert (status, output) == (0, printable("".join(pieces).replace("\r", "")) + "\n")
    assert re.fullmatch(r"\[prompt: 22 tokens in \S+ s; answer: 8 tokens at \S+ tokens/s]\n", errors)


def test_piped_text_is_one_prompt(command, monkeypatch, prompts):
    typing(monkeypatch, "\ufeffone\r\ntwö\r\n".encode(), at_terminal=False)
    assert command("chat", "model", "--system", "Be brief.")[:2] == (0, "ab\n")
    assert command("chat", "model", "slow")[:2] == (130, "ab\n")
    assert prompts == [["Be brief.", "one\ntwö"], ["slow"]]


def test_ctrl_c_ends_the_answer_and_keeps_the_conversation(command, monkeypatch, prompts):
    typing(monkeypatch, b"slow\n\nstuck\nnext\n", at_terminal=True)
    assert command("chat", "model").status == 0
    assert prompts == [["slow"], ["slow", "ab", "next"]]


def test_a_conversation_that_outgrows_the_context_goes_on(command, monkeypatch, prompts):
    """The first prompt has 32 tokens, and each turn adds 24. The fifth would fit, but not a long answer."""
    typing(monkeypatch, b"1\n" + b"x" * 200 + b"\n2\n3\n4\n5\n6\n7\n", at_terminal=True)
    status, _, errors = command("chat", "model", "--context", 168, "--system", "S")
    lines = ["".join(prompt).replace("ab", "") for prompt in prompts]
    assert lines[3:] == ["S1234", "S345", "S3456", "S567"]
    assert status == 0 and "past the context of 168" in errors and "oldest turns are forgotten" in errors


def test_piped_text_that_is_not_read_gets_a_note(command, monkeypatch, prompts, scratch):
    (scratch / "letter.txt").write_text("Dear all")
    with (scratch / "letter.txt").open() as letter:
        monkeypatch.setattr(sys, "stdin", letter)
        assert "Piped text is not read" in command("chat", "model", "Summarise.")[2]


def test_refusals(refusal, monkeypatch):
    assert "no such file" in refusal("chat", "absent.gguf", "Hi")
    assert "top_p must be" in refusal("chat", "model", "Hi", "--top-p", 2)
    assert "past the context of 9" in refusal("chat", "model", "Hi", "--context", 9)
    typing(monkeypatch, b"\xff", at_terminal=False)
    assert "not UTF-8" in refusal("chat", "model")
    monkeypatch.setattr(sys, "stdin", None)
    assert "the prompt is empty" in refusal("chat", "model")
