"""One package for each pose estimation method, and their registry."""
