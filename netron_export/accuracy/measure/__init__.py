"""Runs the models: for their outputs, for each layer's errors, and for the effect of one error."""
