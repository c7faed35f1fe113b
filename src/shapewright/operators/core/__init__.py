"""The linear layer, casts and selection."""
