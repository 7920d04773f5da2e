"""ONNX models and files."""
