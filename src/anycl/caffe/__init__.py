"""Caffe nets, converted to ONNX."""

from anycl.caffe.files import is_caffe
from anycl.caffe.net import convert

__all__: list[str] = ["convert", "is_caffe"]
