"""Piper speaks a sentence on anycl, with only `install()` added.

pip install piper-tts
python examples/speak.py [SENTENCE [FILE.wav]]
"""

import sys
import wave

from huggingface_hub import hf_hub_download

import anycl.onnxruntime

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main(sentence: str = "This voice runs on any device.", destination: str = "speech.wav") -> None:
    anycl.onnxruntime.install()
    from piper import PiperVoice

    model, settings = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    with wave.open(destination, "wb") as sound:
        PiperVoice.load(model, settings).synthesize_wav(sentence, sound)
        seconds = sound.getnframes() / sound.getframerate()
    print(f"Wrote {seconds:.1f} seconds of speech to {destination}, on {anycl.get_device().name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
