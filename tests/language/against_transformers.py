"""Compares each family, and SmolLM2's greedy text, with transformers. `make language` runs it.

With --record it also rewrites transformers.npz, the few logits that the tests compare with.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import anycl.language
from tests.language.models import CONFIGS, TOKENS, save_folder

RECORD = Path(__file__).with_name("transformers.npz")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = "What is the capital of France?", "Write a short poem about the sea, with an emoji or two."


def random_models(folder):
    """Each is also read as transformers itself saves it, which is in other words."""
    recorded, worst = {}, 0
    for name, config in CONFIGS.items():
        ours, theirs = save_folder(folder / name, config), folder / f"{name}-saved"
        model, report = transformers.AutoModelForCausalLM.from_pretrained(ours, output_loading_info=True)
        assert not any(report.values()), report
        model.save_pretrained(theirs, max_shard_size="100KB")
        chats, errors = [anycl.language.load(path) for path in (ours, theirs)], []
        for count in (20, len(TOKENS)):  # before and after LongRoPE's change
            expected = model(torch.tensor([TOKENS[:count]])).logits[0].numpy()
            recorded[f"{name} {count}"] = expected[-4:, :32]
            errors += [np.abs(chat.logits(TOKENS[:count]) - expected).max() for chat in chats]
        print(f"{name:14} largest error {max(errors):.1e}, in logits of up to {np.abs(expected).max():.1f}")
        worst = max(worst, *errors)
    if "--record" in sys.argv:
        np.savez_compressed(RECORD, **recorded)
    return worst <= 1e-3


def greedy_texts():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    chat, messages, are_equal = anycl.language.load(f"hf:{SMOLLM2}"), [], True
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        tokens = model.generate(**inputs, max_new_tokens=80, do_sample=False)[
            0, inputs["input_ids"].shape[1] :
        ]
        found = "".join(chat.generate(messages, max_tokens=80, temperature=0))
        is_equal = found == tokenizer.decode(tokens, skip_special_tokens=True)
        print(f"SmolLM2, {len(tokens)} tokens, {'equal' if is_equal else 'DIFFERENT'}: {found!r}")
        messages.append({"role": "assistant", "content": found})
        are_equal &= is_equal
    return are_equal


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(f"{anycl.get_device().name}, transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        sys.exit(not (random_models(Path(folder)) & greedy_texts()))
