"""Pairs the layers of a reference model with those of its quantized candidate."""
