"""Update rules, with the arguments and defaults of `torch.optim`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.ir.arrays import storable
from shapewright.ir.nodes import DType
from shapewright.ir.tensor import Tensor, full, maximum, stack, where
from shapewright.ir.tensor.core import as_tensor
from shapewright.ir.tensor.staging import is_staging
from shapewright.native.jit import run_once
from shapewright.tensor.functional import asarray
from shapewright.tensor.trees import Tree, flatten, leaves_like, paths, tree_map, unflatten

Moments = Mapping[str, Tensor]

_LEAST_NORMAL = 2.0**-126


@dataclass(frozen=True)
class Optimizer(ABC):
    """A rule and its settings. It holds no state, so one may serve several trainers."""

    lr: float = 1e-3

    @property
    @abstractmethod
    def moments(self) -> tuple[str, ...]:
        """The names of the tensors that it keeps for each parameter. They start as zeros."""

    @abstractmethod
    def factors(self, lr: float, step: int) -> Sequence[float]:
        """The numbers that change with the rate and the step, which counts from 1.

        Under `update`, both are float64 tensors.
        """

    @abstractmethod
    def accumulate(
        self, parameter: Tensor, gradient: Tensor, old: Moments, factors: Tensor
    ) -> Moments:
        """A parameter's moments after one step."""

    @abstractmethod
    def descend(self, parameter: Tensor, gradient: Tensor, new: Moments, factors: Tensor) -> Tensor:
        """The parameter after that step."""

    def init(self, parameters: Tree) -> dict[str, Tree]:
        """The state for `update`: the count of steps, and a tree of zeros for each moment."""
        moments = {name: tree_map(_zeros_like, parameters) for name in self.moments}
        return {"steps": np.zeros((), np.int64), **moments}

    def update(
        self, parameters: Tree, gradients: Tree, state: Mapping[str, Tree], lr: Any = None
    ) -> tuple[Tree, dict[str, Tree]]:
        """The parameters and the state after one step, for use inside `jit`.

        `lr`, which may be a tensor, stands in for the optimizer's own. Integer leaves are kept.
        """
        if not is_staging():
            new, state = run_once(self.update, (parameters, gradients, state, lr), {}, range(4))
            return new, dict(state)
        if not isinstance(state, Mapping) or state.keys() != {"steps", *self.moments}:
            message = f"the state must come from this {type(self).__name__}'s init"
            raise ShapewrightError(
                "E_ARGUMENT", message, fix="call update(parameters, gradients, state)"
            )
        steps = asarray(state["steps"]) + 1
        numbers: list[Any] = [as_tensor(self.lr if lr is None else lr, DType.F64), steps]
        found = self.factors(*(each.cast(DType.F64) for each in numbers))
        factors = stack([as_tensor(each, DType.F64).cast(DType.F32) for each in found])
        leaves, structure = flatten(parameters)
        trees = [("gradients", gradients), *((name, state[name]) for name in self.moments)]
        others = [leaves_like(structure, tree, name) for name, tree in trees]
        places = zip(paths(structure, "parameters"), leaves, *others, strict=True)
        rows = [self._stepped(path, factors, *map(asarray, tensors)) for path, *tensors in places]
        new, *moments = (unflatten(structure, [row[n] for row in rows]) for n in range(len(trees)))
        return new, {"steps": steps, **dict(zip(self.moments, moments, strict=True))}

    def _stepped(
        self, path: str, factors: Tensor, parameter: Tensor, gradient: Tensor, *moments: Tensor
    ) -> list[Tensor]:
        if not parameter.dtype.is_float:
            return [parameter, *moments]
        for each in (parameter, gradient, *moments):
            if (each.dtype, each.shape) != (DType.F32, parameter.shape):
                message = f"{path}, its gradient and its moments must be float32 and of one shape"
                raise ShapewrightError("E_RUNTIME", f"{message}, but {each} meets {parameter}")
        old = dict(zip(self.moments, moments, strict=True))
        new = self.accumulate(parameter, gradient, old, factors)
        return [self.descend(parameter, gradient, new, factors), *(new[name] for name in old)]

    def _check_numbers(self, *names: str) -> None:
        for name in names:
            object.__setattr__(
                self, name, checked_number(name, getattr(self, name), float, least=0)
            )


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, perhaps with momentum."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    _: KW_ONLY
    maximize: bool = False

    def __post_init__(self) -> None:
        self._check_numbers("lr", "momentum", "dampening", "weight_decay")
        if self.nesterov and (self.dampening or not self.momentum):
            raise ShapewrightError("E_ARGUMENT", "nesterov needs a momentum, and no dampening")

    @property
    def moments(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def factors(self, lr: float, step: int) -> Sequence[float]:
        return -lr, 1 - self.dampening * (1 - _power(0, step - 1))

    def accumulate(
        self, parameter: Tensor, gradient: Tensor, old: Moments, factors: Tensor
    ) -> Moments:
        slope = _slope(parameter, gradient, self.weight_decay, maximize=self.maximize)
        return {name: _flushed(old[name] * self.momentum + slope * factors[1]) for name in old}

    def descend(self, parameter: Tensor, gradient: Tensor, new: Moments, factors: Tensor) -> Tensor:
        slope = _slope(parameter, gradient, self.weight_decay, maximize=self.maximize)
        velocity = new.get("momentum_buffer", slope)
        direction = slope + velocity * self.momentum if self.nesterov else velocity
        return parameter + direction * factors[0]


@dataclass(frozen=True)
class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    _: KW_ONLY
    maximize: bool = False
    decoupled_weight_decay: bool = False

    def __post_init__(self) -> None:
        self._check_numbers("lr", "eps", "weight_decay")
        if not isinstance(self.betas, Sequence) or len(self.betas) != 2:
            message = f"betas must be two numbers, not {self.betas!r:.60}"
            raise ShapewrightError("E_ARGUMENT", message)
        betas = tuple(
            checked_number("each of betas", b, float, least=0, below=1) for b in self.betas
        )
        object.__setattr__(self, "betas", betas)

    @property
    def moments(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(self.amsgrad))

    def factors(self, lr: float, step: int) -> Sequence[float]:
        # The second bias correction is moved out of the denominator, which saves a division.
        root = (1 - _power(self.betas[1], step)) ** 0.5
        rate = -lr * root / (1 - _power(self.betas[0], step))
        return rate, self.eps * root, 1 - lr * self.weight_decay

    def accumulate(
        self, parameter: Tensor, gradient: Tensor, old: Moments, factors: Tensor
    ) -> Moments:
        first, second = self.betas
        decay = 0 if self.decoupled_weight_decay else self.weight_decay
        slope = _slope(parameter, gradient, decay, maximize=self.maximize)
        new = {
            "exp_avg": _flushed(old["exp_avg"] * first + slope * (1 - first)),
            "exp_avg_sq": _flushed(old["exp_avg_sq"] * second + slope * slope * (1 - second)),
        }
        if self.amsgrad:
            new["max_exp_avg_sq"] = maximum(old["max_exp_avg_sq"], new["exp_avg_sq"])
        return new

    def descend(self, parameter: Tensor, gradient: Tensor, new: Moments, factors: Tensor) -> Tensor:
        if self.decoupled_weight_decay and self.weight_decay:
            parameter = parameter * factors[2]
        square = new.get("max_exp_avg_sq", new["exp_avg_sq"])
        return parameter + new["exp_avg"] * factors[0] / (square.sqrt() + factors[1])


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with a weight decay that shrinks the parameters rather than joining the gradient."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = field(default=True, init=False, repr=False)


def _power(base: float, exponent: Any) -> Any:
    """The exponent is a count, as a number or as a tensor."""
    if not isinstance(exponent, Tensor):
        return base**exponent
    return (exponent * math.log(base)).exp() if base else (exponent < 1).cast(exponent.dtype)


def _zeros_like(leaf: Any) -> Any:
    if is_staging():
        return full(asarray(leaf).shape, 0, asarray(leaf).dtype)
    return np.zeros_like(storable(leaf, "a parameter")[0])


def _slope(parameter: Tensor, gradient: Tensor, decay: float, *, maximize: bool) -> Tensor:
    slope = -gradient if maximize else gradient
    return slope + parameter * decay if decay else slope


def _flushed(moment: Tensor) -> Tensor:
    """A dead unit's moment would decay into subnormals, stay there, and slow every later step."""
    return where((moment < _LEAST_NORMAL) & (moment > -_LEAST_NORMAL), 0, moment)
