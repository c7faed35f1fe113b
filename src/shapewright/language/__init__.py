"""From text, or from a Python function, to a plan.

Text enters at `resolving`, and passes through `syntax` and `evaluation`. A function enters at
`capture`. Both end in `building`. `stubs` and `reference` describe the operators to editors and
readers.
"""

from shapewright.language.capture import Symbol, ops, resolve_callable
from shapewright.language.resolving import check_file, resolve, resolve_file

__all__ = ["Symbol", "check_file", "ops", "resolve", "resolve_callable", "resolve_file"]
