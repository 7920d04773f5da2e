"""Passes: each takes a graph and returns a new one, and leaves its argument as it was."""
