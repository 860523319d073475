"""Detectors, which propose boxes for parts in a full image."""
