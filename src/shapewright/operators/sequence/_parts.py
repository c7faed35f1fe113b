"""Uses one operator as a part of another."""

from shapewright.operators import Args, Operator
from shapewright.tensor import Tensor, submodule


def part(path: str, operator: Operator, args: Args, **inputs: Tensor | None) -> Tensor:
    """Apply `operator`, with its state under `path` and those of `args` that it knows."""
    assert operator.forward is not None
    known = {name: value for name, value in vars(args).items() if name in operator.args}
    result: Tensor = submodule(
        path, operator.forward, args=Args(**(operator.defaults | known)), **inputs
    )
    return result
