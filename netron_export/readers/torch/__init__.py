"""PyTorch and ExecuTorch: objects, and ``.pt2`` files."""
