"""Finds how each layer was quantized: its weights by `fold` and `chains`, its inputs by `activations`."""
