"""Other frameworks' graphs, traced to tensor IR. Only the subpackages know a framework.

A graph is traced at the sizes of a call, with a symbol for each free axis. What cannot be proved of
the symbols is decided as that call has it, and becomes a guard (`sizes`). A number that depends on
data ends a segment, which is compiled and run there and then (`tracing`, `segments`). A `Runner`
keeps the traces, and traces again for a call that none admits.

A warm start imports this package, so it imports nothing itself.
"""
