"""Visual codebooks that learn from labels."""

__version__ = "0.1.0"
