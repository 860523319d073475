"""Image features and viewpoints that several methods share."""
