"""Parses a config, and holds it to the grammar of the language."""
