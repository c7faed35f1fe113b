"""Pictures of a plan: a row for each node or folded block, with its shape and costs.

Tensors run down lanes at the left, oldest first, and each box stands to the right of the lanes
that pass it. So a residual stream is a straight line, and a U-Net is a U. The lanes between two
rows do not depend on what is folded, so a page can fold blocks without laying anything out again.
"""
