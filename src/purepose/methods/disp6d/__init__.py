"""DISP6D: retrieval by shape and pose codes."""
