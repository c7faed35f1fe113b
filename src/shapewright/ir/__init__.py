"""The tensor IR: nodes, intervals, interpreter, simplifier, gradients and the `.uir` format."""
