"""Loading a mesh file as a `Part`, and detecting its symmetries."""
