"""ONNX models in ONNX Runtime, on the CPU."""
