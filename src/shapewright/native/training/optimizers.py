"""Update rules, with the arguments and defaults of `torch.optim`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.ir.tensor import Tensor, maximum, where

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
        """The numbers that change with the rate and the step, which counts from 1."""

    @abstractmethod
    def accumulate(
        self, parameter: Tensor, gradient: Tensor, old: Moments, factors: Tensor
    ) -> Moments:
        """A parameter's moments after one step."""

    @abstractmethod
    def descend(self, parameter: Tensor, gradient: Tensor, new: Moments, factors: Tensor) -> Tensor:
        """The parameter after that step."""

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
        return -lr, 1 if step == 1 else 1 - self.dampening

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
        root = math.sqrt(1 - self.betas[1] ** step)
        return -lr * root / (1 - self.betas[0] ** step), self.eps * root, 1 - lr * self.weight_decay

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


def _slope(parameter: Tensor, gradient: Tensor, decay: float, *, maximize: bool) -> Tensor:
    slope = -gradient if maximize else gradient
    return slope + parameter * decay if decay else slope


def _flushed(moment: Tensor) -> Tensor:
    """A dead unit's moment would decay into subnormals, stay there, and slow every later step."""
    return where((moment < _LEAST_NORMAL) & (moment > -_LEAST_NORMAL), 0, moment)
