"""Builds the graph that the solver is given, for a config and a Python function alike."""
