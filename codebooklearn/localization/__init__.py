"""Where the tags are in a photo: scores for a grid of cells, and masks from those."""
