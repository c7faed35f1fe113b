"""The loop IR: explicit loops and vectors over flat arrays, which the emitters translate."""
