"""ExecuTorch's ``.pte`` files, read without PyTorch and without their weights."""
