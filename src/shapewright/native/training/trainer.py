"""A network with a loss, an optimizer and the state that they change."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.dims import MAX_SIZE
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native.model import Model
from shapewright.native.networks import native_module
from shapewright.native.profiling import KernelTiming
from shapewright.native.settings import Settings
from shapewright.native.training import state
from shapewright.native.training.batches import Batch, BatchReader
from shapewright.native.training.engine import Engine
from shapewright.native.training.losses import IGNORE_INDEX, loss_named
from shapewright.native.training.objective import chosen_output
from shapewright.native.training.optimizers import AdamW, Optimizer
from shapewright.native.training.programs import Update
from shapewright.native.varying import Varying
from shapewright.plan import Plan
from shapewright.weights.modules import state_for

# Odd, and far from small multiples of each other, so that no two steps or ranks share a key.
_KEY_PER_STEP, _KEY_PER_RANK = 0xD1342543DE82EF95, 0xAF251AF3B0F025B5
# The attributes that a pickle leaves to the constructor and the snapshot.
_REMADE = {"_engine", "_evaluating", "_locks", "_lr", "_seed", "_settings", "_training"}


class Evaluation(NamedTuple):
    """The mean loss of a batch in eval mode, and the output that it was taken of."""

    loss: float
    output: Array


class Trainer:
    """Trains a plan on this CPU. Calls from several threads are safe, and take turns.

    `loss` is "cross_entropy", "binary_cross_entropy" (of logits), "mse", "l1", or "mean" for a
    network that computes its own. It reads the plan's only output, or the one named `output`.
    `weights` is as for `compile`. `seed` decides dropout, and the first weights if none are given.
    `clip_value` limits each element of the gradients, and then `clip_norm` their joint length.

    For data-parallel training, `reduce_gradients` is given one float32 array at each step, and
    overwrites it with its mean over all replicas. Each `rank` draws its own dropout masks.
    """

    @coding_memory_errors("training")
    def __init__(
        self,
        plan: Plan | Module,
        loss: str = "cross_entropy",
        optimizer: Optimizer | None = None,
        weights: Any = None,
        *,
        threads: int | None = None,
        numerics: str = "fast",
        seed: int | None = None,
        output: str | None = None,
        ignore_index: int = IGNORE_INDEX,
        label_smoothing: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        reduce_gradients: Callable[[Array], object] | None = None,
        rank: int = 0,
    ) -> None:
        module = native_module(plan, "Trainer")
        optimizer = AdamW() if optimizer is None else optimizer
        if not isinstance(optimizer, Optimizer):
            message = f"optimizer must be sw.SGD(), sw.Adam() or sw.AdamW(), not {optimizer!r:.60}"
            raise ShapewrightError("E_ARGUMENT", message)
        if not (reduce_gradients is None or callable(reduce_gradients)):
            raise ShapewrightError("E_ARGUMENT", "reduce_gradients must be a function or None")
        self.module, self.optimizer = module, optimizer
        self._settings = Settings.of(numerics, threads)
        self._reduce = reduce_gradients
        self._rank = checked_number("rank", rank, int, least=-MAX_SIZE, most=MAX_SIZE)
        criterion = loss_named(loss, ignore_index, label_smoothing)
        output = chosen_output(module, output)
        update = Update(
            replace(optimizer, lr=0.0),  # The rate is an input, and no part of the code.
            None if clip_norm is None else checked_number("clip_norm", clip_norm, float, least=0),
            None
            if clip_value is None
            else checked_number("clip_value", clip_value, float, least=0),
        )
        start = state_for(module, weights, seed)
        self._engine = Engine(module, criterion, output, update, start, self._settings)
        sample_sizes = self._engine.objective.sample_sizes
        self._training = BatchReader(module.signature, criterion, output, sample_sizes)
        self._evaluating = BatchReader(module.signature, criterion, output)
        self._seed = secrets.randbits(63) if seed is None else int(seed) % 2**63
        self._lr = optimizer.lr
        self._locks = self._engine.locks
        self._arguments = {
            "plan": module,
            "loss": loss,
            "optimizer": optimizer,
            "threads": self._settings.threads,
            "numerics": numerics,
            "output": output,
            "ignore_index": ignore_index,
            "label_smoothing": label_smoothing,
            "clip_norm": clip_norm,
            "clip_value": clip_value,
            "reduce_gradients": reduce_gradients,
            "rank": rank,
        }

    @property
    def plan(self) -> Plan:
        return self.module.plan

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Setting it costs nothing."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = checked_number("lr", value, float, least=0)

    @property
    def steps(self) -> int:
        """How many updates have been made."""
        return int(self._engine.steps)

    @property
    def compilations(self) -> int:
        """How many pieces of code this trainer has needed."""
        return self._engine.compilations

    @coding_memory_errors("training")
    def step(self, x: Any, target: Any = None) -> float:
        """Update from one batch, and return its mean loss before the update.

        Several inputs are a dict by name, or a tuple. If the loss is not finite, nothing changes.
        With `clip_norm`, gradients that are not finite also change nothing, and give NaN.
        """
        with self._locks.calling:
            before = self.steps
            loss = self._engine.step(self._prepared(x, target), self._reduce)
            return math.nan if self.steps == before and math.isfinite(loss) else loss

    @coding_memory_errors("evaluating")
    def evaluate(self, x: Any, target: Any = None) -> Evaluation:
        """The loss and the output in eval mode, with the weights as they are now."""
        with self._locks.calling:
            return Evaluation(*self._engine.evaluate(self._evaluating.read(x, target)))

    @coding_memory_errors("training")
    def gradients(self, x: Any, target: Any = None) -> dict[str, Array]:
        """What the next step would find for this batch, before clipping. Nothing changes.

        A tied parameter is listed once, under its owner's key.
        """
        with self._locks.calling:
            return self._engine.gradients(self._prepared(x, target))

    @coding_memory_errors("profiling")
    def profile(self, x: Any, target: Any = None, *, repeats: int = 20) -> list[KernelTiming]:
        """The least time that each kernel takes over `repeats` steps, which are then undone."""
        with self._locks.calling:
            return self._engine.profile(self._prepared(x, target), repeats)

    @coding_memory_errors("copying the state")
    def state_dict(self) -> dict[str, Array]:
        """A copy of every parameter and buffer, by state key."""
        with self._locks.calling:
            return {key: array.copy() for key, array in self._engine.state.items()}

    @coding_memory_errors("compiling")
    def model(self, hints: Mapping[str, int] | None = None) -> Model:
        """The network compiled for inference, with a copy of the weights as they are now."""
        module, varying = self.module, Varying.of(self.module, hints)
        return Model(module, state_for(module, self.state_dict()), self._settings, varying)

    @coding_memory_errors("copying the state")
    def snapshot(self) -> dict[str, Array]:
        """`state_dict`, and all else that `restore` needs to continue with the same bits."""
        with self._locks.calling:
            return {name: array.copy() for name, array in self._everything().items()}

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        """Continue from a snapshot of the same network and kind of optimizer."""
        with self._locks.calling, self._locks.updating:
            arrays = state.checked_snapshot(snapshot, self._everything())
            symbols, rows = self.module.signature.symbols, arrays[state.SIZES].tolist()
            self._engine.load(arrays, [dict(zip(symbols, row, strict=True)) for row in rows])
            self._seed, self._lr = int(arrays[state.SEED]), float(arrays[state.LR])

    def __getstate__(self) -> tuple[Any, ...]:
        """Machine code stays behind: whoever unpickles compiles for their own CPU."""
        others = {name: value for name, value in vars(self).items() if name not in _REMADE}
        return self._arguments, self.snapshot(), others

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        arguments, snapshot, others = pickled
        weights = {key: snapshot[key] for key in arguments["plan"].state}
        Trainer.__init__(self, weights=weights, **arguments)
        self.restore(snapshot)
        vars(self).update(others)

    def _prepared(self, x: Any, target: Any) -> Batch:
        batch, steps = self._training.read(x, target), self.steps
        key = self._seed + steps * _KEY_PER_STEP + self._rank * _KEY_PER_RANK
        self._engine.key[()] = (key + 2**63) % 2**64 - 2**63
        self._engine.factors[:] = self.optimizer.factors(self._lr, steps + 1)
        return batch

    def _everything(self) -> dict[str, Array]:
        symbols = self.module.signature.symbols
        history = self._engine.history(is_split=self._reduce is not None)
        sizes = [[values[name] for name in symbols] for values in history]
        return {
            **self._engine.state,
            **self._engine.moments,
            state.VERSION: np.array(state.SNAPSHOT_VERSION, np.int64),
            state.STEPS: self._engine.steps,
            state.SEED: np.array(self._seed, np.int64),
            state.LR: np.array(self._lr, np.float64),
            state.SIZES: np.array(sizes, np.int64).reshape(len(sizes), len(symbols)),
        }
