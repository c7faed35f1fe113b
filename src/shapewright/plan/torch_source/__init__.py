"""Writes a plan as the source of plain PyTorch modules. It never imports torch."""
