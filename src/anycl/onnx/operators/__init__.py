"""The operators, by family. The registry imports every module of this folder."""
