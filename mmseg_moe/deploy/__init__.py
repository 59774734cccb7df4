"""Models for others: a published folder, and an ONNX file."""
