"""The rasteriser, and visualisations built on it."""
