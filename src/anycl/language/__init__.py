"""Language models, from safetensors folders and GGUF files. They need the `language` extra."""

from anycl.language.chat import Chat, load

__all__ = ["Chat", "load"]
