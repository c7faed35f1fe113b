"""The tensor IR's elementwise ops, in the machine's terms."""
