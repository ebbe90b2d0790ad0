"""Runs other people's programs on ONNX Runtime, and again after `install()`, and compares the results.

python -m tests.onnxruntime.programs [NAME ...]

Each runs in a process of its own. It fails if tokens differ, if a float is off by 1e-4 of the peak, or if
anycl launched nothing. Models come from Hugging Face, and their exports are kept in the models' cache.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

EXPORTS = Path(os.environ.get("ANYCL_MODELS") or Path.home() / ".cache" / "anycl-models") / "optimum"
SENTENCES = ["The cat sat on the mat.", "OpenCL runs on the processors of many vendors, old and new."]


def exported(kind, repository, **options):
    import optimum.onnxruntime

    model_class, folder = getattr(optimum.onnxruntime, kind), EXPORTS / repository
    if not folder.exists():
        model_class.from_pretrained(repository, export=True).save_pretrained(folder)
    return model_class.from_pretrained(folder, **options)


def tokens(repository, texts):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        repository, padding_side="left" if "gpt" in repository else "right"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(texts, padding=True, return_tensors="pt")


def generated(model, **inputs):
    result = model.generate(**inputs, max_new_tokens=12, return_dict_in_generate=True, output_logits=True)
    return [result.sequences, *result.logits]


def features():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    models = [exported("ORTModelForFeatureExtraction", name, use_io_binding=bound) for bound in (False, True)]
    return [model(**tokens(name, SENTENCES)).last_hidden_state for model in models]


def generation():
    name = "distilbert/distilgpt2"
    models = (exported("ORTModelForCausalLM", name, use_io_binding=bound) for bound in (False, True))
    return [x for model in models for x in generated(model, **tokens(name, SENTENCES))]


def translation():
    name = "google-t5/t5-small"
    inputs = tokens(name, [f"translate English to German: {text}" for text in SENTENCES])
    return generated(exported("ORTModelForSeq2SeqLM", name), **inputs, num_beams=2)


def transcription():
    from transformers import AutoFeatureExtractor

    name, times = "openai/whisper-tiny", np.arange(32000) / 16000
    sound = np.sin(2000 * times + 300 * np.sin(9 * times))
    inputs = AutoFeatureExtractor.from_pretrained(name)(sound, sampling_rate=16000, return_tensors="pt")
    return generated(exported("ORTModelForSpeechSeq2Seq", name), **inputs, language="en")


def sentences():
    from sentence_transformers import SentenceTransformer
    from transformers import AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    exported("ORTModelForFeatureExtraction", name)
    AutoTokenizer.from_pretrained(name).save_pretrained(EXPORTS / name)
    return [SentenceTransformer(str(EXPORTS / name), backend="onnx", device="cpu").encode(SENTENCES)]


def faces():
    """insightface's own weights are not openly licensed, so its classes get a ResNet with random ones."""
    from insightface import model_zoo

    from tests.onnx import networks

    source, picture = networks.resnet(8), np.random.default_rng(0).integers(0, 256, (112, 112, 3), np.uint8)
    for axis in source.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = 112
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "faces.onnx").write_bytes(source.SerializeToString())
        model = model_zoo.get_model(str(path))
        model.prepare(ctx_id=-1)
        return [model.get_feat(picture), pickle.loads(pickle.dumps(model)).get_feat([picture, picture[::-1]])]


def voice_activity():
    from faster_whisper.vad import get_vad_model

    times = np.arange(512 * 40, dtype=np.float32) / 16000
    return [get_vad_model()(np.sin(900 * times + 60 * np.sin(25 * times)) * np.sin(6 * times))]


def background():
    """rembg's session class, around one convolution in place of U2-Net."""
    import onnxruntime
    from PIL import Image
    from rembg.sessions.u2net import U2netSession

    from tests.onnx.graphs import parsed

    random = np.random.default_rng(0)
    text = "g (float[1, 3, 320, 320] x) => (float[1, 1, 318, 318] y) { y = Conv(x, w) }"
    source = parsed(text, w=random.standard_normal((1, 3, 3, 3), np.float32)).SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "u2net.onnx").write_bytes(source)
        kind = type("Session", (U2netSession,), {"download_models": lambda *_: path})
        session = kind("u2net", onnxruntime.SessionOptions())
    picture = Image.fromarray(random.integers(0, 256, (90, 70, 3), np.uint8))
    assert session.predict(picture)[0].size == picture.size
    return session.inner_session.run(None, session.normalize(picture, (0.5,) * 3, (1,) * 3, (320, 320)))


PROGRAMS = {
    program.__name__: program
    for program in (
        features,
        generation,
        translation,
        transcription,
        sentences,
        faces,
        voice_activity,
        background,
    )
}


def child(name, runtime, path):
    import anycl.onnxruntime

    if runtime == "anycl":
        anycl.onnxruntime.install()
    results = [np.asarray(result) for result in PROGRAMS[name]()]
    np.savez(path, *results, launches=anycl.get_device().stats().launches)


def compare(name, folder):
    for runtime in ("real", "anycl"):
        command = [sys.executable, "-m", __spec__.name, "--child", name, runtime, f"{folder}/{runtime}.npz"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise AssertionError(f"on {runtime}: {done.stderr[-1500:]}")
    expected, found = (dict(np.load(f"{folder}/{runtime}.npz")) for runtime in ("real", "anycl"))
    launches, error = found.pop("launches"), 0.0
    assert launches and not expected.pop("launches"), "the wrong runtime ran it"
    for ours, theirs in zip(found.values(), expected.values(), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), "shapes or types differ"
        assert theirs.dtype.kind == "f" or (ours == theirs).all(), "tokens differ"
        error = np.maximum(error, np.abs(ours - theirs).max() / np.abs(theirs).max())
    assert error <= 1e-4, f"the error is {error:.1e} of the peak"
    return f"error {error:.0e}, {launches} launches"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options, failures = parser.parse_args(), 0
    if options.child:
        return child(*options.child)
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                verdict = compare(name, folder)
            except AssertionError as error:
                verdict, failures = f"FAILED: {error}", failures + 1
        print(f"{name:16} {verdict}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
