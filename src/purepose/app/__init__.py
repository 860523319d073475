"""The page of `purepose app`."""
