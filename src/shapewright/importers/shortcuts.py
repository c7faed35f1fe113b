"""A whole trace as one native call. Following its stages takes longer than a small model does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapewright.importers.stages import Aspect, Segment, Slots, Stage, Values
from shapewright.ir.arrays import Array
from shapewright.native.dispatch import Call
from shapewright.runtime.memory import address


class Shortcut(NamedTuple):
    """It holds for inputs of one set of shapes, and one value of those that steer the trace."""

    call: Call
    sources: tuple[str | Array, ...]
    """For each input of the call, a slot that the caller fills or an array that stays the same."""

    def run(self, inputs: Slots) -> list[Array]:
        (executable, sizes, results, _), sources = self
        addresses, outputs = [], []
        for source in sources:  # These loops are quicker than comprehensions.
            addresses.append(address(inputs[source] if isinstance(source, str) else source))
        for shape, dtype in results:
            outputs.append(array := np.empty(shape, dtype))
            addresses.append(address(array))
        assert executable
        executable.run_at(addresses, sizes)
        return outputs


def steering_slots(stage: Stage) -> set[str]:
    """Those whose elements may decide which stages follow, without any real work."""
    small = (step for step in stage.steps if isinstance(step, Segment) and step.is_small)
    probed = {probe.slot for probe in stage.probes if probe.aspect is not Aspect.SHAPE}
    return probed.union(*(step.inputs for step in small))


def shortcut_through(
    stages: Sequence[Stage], inputs: Slots, slots: Slots, values: Values
) -> Shortcut | None:
    """For a call that has just gone through `stages`, if only its last step did any real work."""
    steps = [step for stage in stages for step in stage.steps]
    # The results of a step in an earlier stage were probed, and others may lead another way.
    if not (stages[-1].steps and isinstance(last := steps.pop(), Segment)):
        return None
    if not all(isinstance(step, Segment) and step.is_small for step in steps):
        return None
    outputs = stages[-1].outputs or ()
    if tuple(each.slot for each in outputs) != last.outputs:
        return None
    if any(
        each.dtype != slots[name].dtype for each, name in zip(outputs, last.outputs, strict=True)
    ):
        return None
    arrays = last.arguments(slots, values)
    if (call := last.code.model.kept_call(arrays)) is None:
        return None
    named = (name if name in inputs else slots[name] for name in last.inputs)
    return Shortcut(call, (*named, *arrays[len(last.inputs) :]))
