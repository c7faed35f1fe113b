"""Shapewright: networks in a few lines, with solved shapes and native code."""
