"""DISP6D's network and its training (PyTorch)."""
