"""Ranks sentences by how near they are in meaning to a query, with MiniLM from Hugging Face (90 MB).

    python examples/rank_sentences.py ["a query" "a sentence" "another sentence" ...]

Needs `pip install tokenizers`, which is the `examples` extra.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import anycl

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "How can I make my neural network run faster?",
    "The bakery on the corner opens at six.",
    "A graphics card speeds up deep learning models.",
    "She ran the marathon faster than last year.",
    "Compilers fuse operations to save time and memory.",
]


def embed(model: anycl.Model, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the mean of its tokens' states."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(texts, padding=Padding())
    tokens = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    outputs = model.run(
        {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    )
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(query: str, *sentences: str) -> None:
    model = anycl.load(f"hf:{REPOSITORY}/onnx/model.onnx")
    vectors = embed(model, [query, *sentences])
    print(f"Device: {model.device.name}\nQuery: {query}")
    for cosine, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True):
        print(f"{cosine:7.3f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit("give a query, and the sentences to rank")
    try:
        main(*(sys.argv[1:] or TEXTS))
    except anycl.Error as error:
        sys.exit(f"error: {error}")
