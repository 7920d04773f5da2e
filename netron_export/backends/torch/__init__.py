"""PyTorch models on the CPU, as exported graphs."""
