"""Checkpoints that have a `config.json`. Each is a definition of the zoo, with arguments."""
