"""A network with a loss, an optimizer and the state that they change."""

from __future__ import annotations

import math
import secrets
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shapewright.diagnostics import ShapewrightError, counted
from shapewright.diagnostics.numbers import checked_number
from shapewright.diagnostics.resources import coding_memory_errors
from shapewright.dims import MAX_SIZE
from shapewright.ir.arrays import Array
from shapewright.module import Module
from shapewright.native import display
from shapewright.native.model import Model
from shapewright.native.networks import native_module
from shapewright.native.profiling import KernelTiming
from shapewright.native.settings import Settings
from shapewright.native.training import state
from shapewright.native.training.batches import Batch, BatchReader
from shapewright.native.training.engine import Engine
from shapewright.native.training.finetuning import kept_metadata, start_of
from shapewright.native.training.groups import Groups
from shapewright.native.training.lora import LoRA
from shapewright.native.training.losses import OwnLoss, loss_for
from shapewright.native.training.objective import Task
from shapewright.native.training.optimizers import AdamW, Optimizer
from shapewright.native.training.programs import Update
from shapewright.native.varying import Varying
from shapewright.plan import Plan
from shapewright.tensor.losses import IGNORE_INDEX
from shapewright.weights.modules import state_for
from shapewright.weights.selection import Selection

# Odd, and far from small multiples of each other, so that no two steps or ranks share a key.
_KEY_PER_STEP, _KEY_PER_RANK = 0xD1342543DE82EF95, 0xAF251AF3B0F025B5
# The attributes that a pickle leaves to the constructor and the snapshot.
_REMADE = {"_engine", "_evaluating", "_locks", "_lr", "_seed", "_settings", "_training", "_update"}
_SHOWN_LOSSES = 1000


class Evaluation(NamedTuple):
    """The mean loss of a batch in eval mode, and the output, or dict of them, that it read."""

    loss: float
    output: Any


class Trainer:
    """Trains a plan, or a copy of a model, on this CPU. Calls from several threads take turns.

    `loss` is "cross_entropy", "binary_cross_entropy" (of logits), "mse", "l1", "mean" for a network
    that computes its own, or a function of `(output, target)` in `shapewright.tensor`. It reads the
    only output, or the one named `output`; a function gets several as a dict.
    `weights` is as for `compile`. `seed` decides dropout, and the weights that are not loaded.
    `clip_value` limits each element of the gradients, and then `clip_norm` their joint length.
    An update follows every `accumulate` batches, from the mean of their gradients.

    Globs choose layers. Those in `fresh` are initialised and not loaded. Those in `freeze` are not
    trained, and are in eval mode. `groups` maps globs to options of the optimizer.

    For data-parallel training, `reduce_gradients` is given one float32 array at each update, and
    overwrites it with its mean over all replicas. Each `rank` draws its own dropout masks.
    """

    @coding_memory_errors("training")
    def __init__(
        self,
        plan: Plan | Module | Model,
        loss: str | OwnLoss = "cross_entropy",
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
        class_weights: Any = None,
        groups: Mapping[Any, Mapping[str, Any]] | None = None,
        accumulate: int = 1,
        fresh: str | Sequence[str] = (),
        freeze: str | Sequence[str] = (),
        lora: LoRA | None = None,
    ) -> None:
        texts: Mapping[str, str] = {}
        if isinstance(plan, Model):
            weights = plan.stored_state if weights is None else weights
            texts, plan = plan.metadata, plan.module
        self.module = module = native_module(plan, "Trainer")
        self.optimizer = optimizer = AdamW() if optimizer is None else optimizer
        if not (reduce_gradients is None or callable(reduce_gradients)):
            raise ShapewrightError("E_ARGUMENT", "reduce_gradients must be a function or None")
        self._settings = Settings.of(numerics, threads)
        self._reduce, self._lora = reduce_gradients, lora
        self._rank = checked_number("rank", rank, int, least=-MAX_SIZE, most=MAX_SIZE)
        if seed is not None:
            checked_number("seed", seed, int, code="E_SCHEMA")
        accumulate = checked_number("accumulate", accumulate, int, least=1, most=MAX_SIZE)
        criterion = loss_for(loss, ignore_index, label_smoothing, class_weights)
        renewed, frozen = Selection.of("fresh", fresh), Selection.of("freeze", freeze)
        start = start_of(module, weights, seed, renewed, frozen, lora)
        self.metadata = kept_metadata(module, weights, texts, renewed)
        """Texts for `model`. At first they say how the checkpoint wants its inputs prepared."""
        self._update = Update.of(
            Groups.of(optimizer, groups, start.module.state), clip_norm, clip_value
        )
        task = Task(start.module, criterion, output)
        self._engine = Engine(task, self._update, start.state, self._settings, accumulate)
        self._training = BatchReader(task, is_training=True)
        self._evaluating = BatchReader(task, is_training=False)
        self._seed = secrets.randbits(63) if seed is None else int(seed) % 2**63
        self._lr = optimizer.lr
        self._locks = self._engine.locks
        self._losses: deque[float] = deque(maxlen=_SHOWN_LOSSES)
        self._arguments: dict[str, Any] = {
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
            "class_weights": class_weights,
            "groups": groups,
            "accumulate": accumulate,
            "fresh": renewed.globs,
            "freeze": frozen.globs,
            "lora": lora,
        }

    @cached_property  # A subclass may assign it.
    def plan(self) -> Plan:
        return self.module.plan

    @property
    def lr(self) -> float:
        """The learning rate of the next step. Setting it costs nothing, and scales each group's."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = checked_number("lr", value, float, least=0)

    @property
    def steps(self) -> int:
        """How many updates have been made."""
        return int(self._engine.steps)

    @property
    def pending(self) -> int:
        """How many batches have been accumulated for the next update."""
        return int(self._engine.pending)

    @property
    def trainable_count(self) -> int:
        """The number of parameter elements that training changes."""
        return sum(self._engine.state[key].size for key in self._engine.task.parameters)

    @property
    def parameter_count(self) -> int:
        """The number of all parameter elements, with those of adapters."""
        own = self.module.plan.parameter_count if self.module.has_plan else self.module.weight_count
        return own + sum(self._engine.state[key].size for key in self._adapter_keys)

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
            if self.steps == before and math.isfinite(loss) and not self.pending:
                loss = math.nan
            self._losses.append(loss)
            return loss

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
        """A copy of every parameter and buffer, by state key. Adapters are merged into theirs."""
        with self._locks.calling:
            own = {key: self._engine.state[key] for key in self.module.state}
            own = self._lora.merge(own, self.adapters()) if self._lora else own
            return {key: array.copy() for key, array in own.items()}

    def adapters(self) -> dict[str, Array]:
        """A copy of LoRA's matrices alone, for `LoRA.merge`."""
        with self._locks.calling:
            return {key: self._engine.state[key].copy() for key in self._adapter_keys}

    @coding_memory_errors("compiling")
    def model(self, hints: Mapping[str, int] | None = None) -> Model:
        """The network compiled for inference, with a copy of the weights as they are now."""
        module, varying = self.module, Varying.of(self.module, hints)
        model = Model(module, state_for(module, self.state_dict()), self._settings, varying)
        model.metadata = dict(self.metadata)
        return model

    @coding_memory_errors("copying the state")
    def snapshot(self) -> dict[str, Array]:
        """The state, and all else that `restore` needs to continue with the same bits."""
        with self._locks.calling:
            return {name: array.copy() for name, array in self._everything().items()}

    def restore(self, snapshot: Mapping[str, Array]) -> None:
        """Continue from a snapshot of the same network and kind of optimizer."""
        with self._locks.calling, self._locks.updating:
            arrays = state.checked_snapshot(snapshot, self._everything(), self._engine.accumulate)
            symbols, rows = self.module.signature.symbols, arrays[state.SIZES].tolist()
            self._engine.load(arrays, [dict(zip(symbols, row, strict=True)) for row in rows])
            self._seed, self._lr = int(arrays[state.SEED]), float(arrays[state.LR])

    def __repr__(self) -> str:
        return f"<Trainer after {counted(self.steps, 'step')}: {self._share_trained()}>"

    def _repr_html_(self) -> str:
        loss, lora = self._arguments["loss"], {"LoRA": repr(self._lora)} if self._lora else {}
        facts = display.facts_of(self.module) | {
            "Parameters": self._share_trained(),
            **{
                key.title(): ", ".join(globs)
                for key in ("fresh", "freeze")
                if (globs := self._arguments[key])
            },
            **lora,
            "Loss": getattr(loss, "__name__", str(loss)),
            "Optimizer": repr(replace(self.optimizer, lr=self._lr)),
            "Steps": f"{self.steps:,}",
        }
        curve = display.curve(self._losses.copy())
        return display.card("Trainer", facts, curve, display.folded(self.module))

    def __getstate__(self) -> tuple[Any, ...]:
        """Machine code stays behind: whoever unpickles compiles for their own CPU."""
        others = {name: value for name, value in vars(self).items() if name not in _REMADE}
        return self._arguments, self.snapshot(), others

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        arguments, snapshot, others = pickled
        weights = {key: snapshot[key] for key in arguments["plan"].state}
        Trainer.__init__(self, weights=weights, **arguments)
        self.restore(snapshot)
        vars(self).update(others, _arguments=self._arguments)

    @property
    def _adapter_keys(self) -> list[str]:
        return [key for key in self._engine.state if key not in self.module.state]

    def _share_trained(self) -> str:
        some, every = self.trainable_count, self.parameter_count
        return f"{some:,} of {every:,} parameters are trainable ({100 * some / every:.3g}%)"

    def _prepared(self, x: Any, target: Any) -> Batch:
        batch, steps = self._training.read(x, target), self.steps
        batches = steps * self._engine.accumulate + self.pending
        key = self._seed + batches * _KEY_PER_STEP + self._rank * _KEY_PER_RANK
        self._engine.key[()] = (key + 2**63) % 2**64 - 2**63
        self._engine.factors[:] = self._update.groups.factors(self._lr, steps + 1)
        return batch

    def _everything(self) -> dict[str, Array]:
        symbols = self.module.signature.symbols
        history = self._engine.history(is_split=self._reduce is not None)
        sizes = [[values[name] for name in symbols] for values in history]
        return {
            **self._engine.state,
            **self._engine.progress,
            state.VERSION: np.array(state.SNAPSHOT_VERSION, np.int64),
            state.SEED: np.array(self._seed, np.int64),
            state.LR: np.array(self._lr, np.float64),
            state.SIZES: np.array(sizes, np.int64).reshape(len(sizes), len(symbols)),
        }
