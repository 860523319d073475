"""Pose errors and the BOP protocols."""
