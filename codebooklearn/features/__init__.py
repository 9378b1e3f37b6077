"""Photos in, local descriptors out."""
