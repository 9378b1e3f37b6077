"""Vocabularies: descriptors in, words out."""
