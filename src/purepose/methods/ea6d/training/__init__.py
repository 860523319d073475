"""EA6D's networks and their training (PyTorch)."""
