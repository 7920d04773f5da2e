"""Prints what ``accuracy`` found."""
