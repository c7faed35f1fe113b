"""The back end of `torch.compile`.

AOTAutograd gives graphs of ATen operators that change nothing in place. Each run of nodes that the
table covers becomes a piece (`cuts`), which is traced at its first call (`traces`) and runs on the
tensors' own memory (`pieces`). What trains is one program with a pause in it (`training`).
"""

from shapewright.importers.aten.dynamo.backend import compile_graph

__all__ = ["compile_graph"]
