"""What training, export and control agree on: spaces, environments and the ONNX metadata."""
