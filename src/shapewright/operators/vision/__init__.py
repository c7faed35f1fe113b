"""Building blocks of image models."""
