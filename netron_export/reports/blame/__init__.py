"""Finds the layers that cost accuracy: `twins` pairs them, `errors` measures each alone, `repair` their effect."""
