"""Operators on sequences of tokens."""
