"""Compares two models of different kinds, or two float ones: which tensors are the same, and where they first part."""
