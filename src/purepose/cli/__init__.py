"""The purepose command."""
