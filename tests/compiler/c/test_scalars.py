import numpy as np
from support.c_programs import needs_gcc, run_c

from shapewright import dims
from shapewright.compiler.c.prelude import Prelude
from shapewright.compiler.c.scalars import index


@needs_gcc
def test_sizes_round_down_however_far_below_zero_they_could_lie(tmp_path):
    a, b, prelude = dims.Symbol("a"), dims.Symbol("b"), Prelude()
    dividend = 5 - 7 * a.expr * b.expr
    sizes = [size for d in (2, 3, 4, 9) for size in (dividend // d, dividend % d)]
    texts = [index(size, {a: "INT64_C(3)", b: "INT64_C(5)"}, prelude) for size in sizes]
    statement = "".join(f"((int64_t *)arrays[0])[{n}] = {text};" for n, text in enumerate(texts))
    ((found,),) = run_c([(prelude.file([]), statement, [np.zeros(len(sizes), np.int64)])], tmp_path)
    assert found.tolist() == [dims.evaluate(size, {"a": 3, "b": 5}) for size in sizes]
