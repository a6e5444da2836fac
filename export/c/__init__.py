"""Generates C99 sources from a verified ONNX model, and verifies them. It needs no TensorFlow."""
