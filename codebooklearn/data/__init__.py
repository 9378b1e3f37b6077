"""Readers for photos and label tables, and the demo set."""
