"""Tells which operation of one graph is which of another, whatever their counters and quantizers."""
