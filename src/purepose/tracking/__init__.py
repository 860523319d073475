"""Pose tracking in video."""
