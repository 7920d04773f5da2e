"""Runs the real quantizer with changed recipes, and measures what it makes."""
