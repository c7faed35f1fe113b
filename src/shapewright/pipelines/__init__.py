"""A checkpoint with what goes before and after it: texts to vectors or labels, sound to words."""
