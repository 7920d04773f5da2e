"""Ratios against the peers, each pair measured side by side in one run: ``make bench``."""
