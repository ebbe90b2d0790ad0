"""Trains a Caffe net: its solver file, its layers as array code, and its rules for updates."""
