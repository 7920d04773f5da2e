"""All that ``blame`` computes. ``run.py`` calls the steps in their order, and gives plain ``Findings``."""
