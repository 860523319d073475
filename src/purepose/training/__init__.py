"""The method-independent training loop, its checkpoints and its report."""
