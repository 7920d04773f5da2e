"""Tells why layers lose accuracy. ``find`` lists the causes, and each other file has the tests of some."""
