"""Synthetic training data, generated on the fly."""
