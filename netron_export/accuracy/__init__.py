"""All that ``blame`` computes. ``analysis`` has the steps in order, and each folder is one of them.

The *reference* is the float model, and the *candidate* the one that is judged against it.
"""
