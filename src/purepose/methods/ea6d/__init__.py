"""EA6D: a diffusion network that is trained for specific parts."""
