"""The method-independent stages from an image to estimates."""
