"""Pose solving, refinement and verification from correspondences and coarse poses."""
