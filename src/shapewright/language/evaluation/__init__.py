"""Evaluates a parsed config: its constants are computed, and its calls become nodes."""
