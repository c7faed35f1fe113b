from types import SimpleNamespace

import pytest

from shapewright.compiler.loops.statements import Array
from shapewright.compiler.schedules.prefetching import stream
from shapewright.compiler.tuning import Tuning
from shapewright.ir.nodes import DType
from shapewright.runtime.memory import PAGE_BYTES
from shapewright.runtime.target import CACHE_LINE


@pytest.mark.parametrize("streams", [1, 8])
@pytest.mark.parametrize("pace", [32, 96, 256, 448, 768, 2048])
def test_a_stream_fetches_every_line_in_time_and_within_the_first_cache(streams, pace):
    tuning, array, leads = Tuning(), Array("panel", DType.BF16, 1), {}

    def note(_, offset, level):
        line = offset * 2 // CACHE_LINE * CACHE_LINE
        leads.setdefault(line, line - now)

    context = SimpleNamespace(
        builder=SimpleNamespace(prefetch=note), options=SimpleNamespace(tuning=tuning)
    )
    for now in range(0, 24 * PAGE_BYTES, pace):
        stream(context, array, now // 2, pace // 2, streams)
    settled = [leads[line] for line in range(10 * PAGE_BYTES, 24 * PAGE_BYTES, CACHE_LINE)]
    assert min(settled) >= tuning.lead_bytes - CACHE_LINE
    assert max(settled) <= tuning.lead_bytes + streams * PAGE_BYTES
