"""Finds the layers that a pattern means, and cuts them out."""
