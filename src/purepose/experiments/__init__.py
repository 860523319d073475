"""The papers' experiments. Only their CLI commands import this package."""
