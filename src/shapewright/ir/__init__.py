"""The tensor IR: nodes, verifier, intervals, text, interpreter, simplifier and gradients."""
