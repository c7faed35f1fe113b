"""The linear layer, free parameters, casts and selection."""
