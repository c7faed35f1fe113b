"""Uses one operator as a part of another."""

from collections.abc import Callable
from functools import partial, update_wrapper

from shapewright.operators import Args, Operator
from shapewright.tensor import Tensor


def bound(operator: Operator, args: Args) -> Callable[..., Tensor]:
    """The operator as a function of its inputs, given those of `args` that it knows."""
    assert operator.forward is not None
    known = {name: value for name, value in vars(args).items() if name in operator.args}
    function = partial(operator.forward, Args(**(operator.defaults | known)))
    return update_wrapper(function, operator.forward)
