"""From text, or from a Python function, to a plan.

Text enters at `resolving`, and passes through `syntax` and `evaluation`. A function enters at
`capture`, and calls the `ops` of `authoring`. Both end in `building`. `signatures`, `stubs` and
`reference` describe the operators to editors and readers.
"""

from shapewright.language.authoring import Ops, ops
from shapewright.language.capture import Symbol, resolve_callable
from shapewright.language.resolving import check_file, resolve, resolve_file

__all__ = ["Ops", "Symbol", "check_file", "ops", "resolve", "resolve_callable", "resolve_file"]
