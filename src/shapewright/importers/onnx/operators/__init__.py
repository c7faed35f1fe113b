"""The translation of each ONNX operator, in a file per family. Every file here is imported.

An entry is a function under `@operator` (`onnx/table.py`), written against `importers/values.py`:

    @operator("Softmax", since=13)
    def softmax(x: Value, *, axis: int) -> Tensor:
        return tensor.softmax(x.tensor, axis=axis)

An operator that has a function body in its schema needs no entry.

**Inputs** are the positional parameters, each a `Value`. An optional one defaults to None. Where
an older opset has an attribute of the parameter's name, such as `axes`, that arrives as a constant
value, so one entry serves both. Operands' dtypes are checked against the schema.

**Attributes** are the keyword-only parameters: numbers, text, tuples, arrays, or a `Graph`. The
schema's defaults are filled in, and the parameter's own serves where the schema has none. A node
with an attribute or input that the entry does not name is refused. `node: Site` tells the operator,
the opset and which outputs are wanted.

**Results** are a `Tensor` or `Value`, or a tuple of them with None for those that are not wanted.
A tensor gets the dtype that the schema implies, and is wrapped or rounded to it. Where the schema
implies none (`Cast`, or another domain), it keeps its own, so return `Value.rounded(x, dtype)`.

**Dtypes.** `x.dtype` is NumPy's. `x.tensor` is i32 for narrower integers, i64 for uint32 and
uint64, and f32 for narrower floats. uint64 is refused unless the entry declares it.

**Numbers.** Entries just build tensors, for constants and shapes too. What an entry needs as a
number is folded when it asks, so shape arithmetic reaches no kernel.

| Call | Gives | If that depends on data |
|---|---|---|
| `x.constant()` | An array, to choose a better form by | None |
| `x.sizes()` | `dims` expressions | A segment ends, and positive numbers are new symbols |
| `x.ints()`, `x.item()`, `x.array()` | Plain numbers | A segment ends, and each value is compiled |

`Value.of(array)` is a constant, `random_key` a key for `random_bits`, and `on_host` calls Python.

**Sizes** may be symbolic. `at_most` and `equal` compare them, with a guard where there is no proof,
and a call that breaks a guard is traced again. Python's `==` compares only their spelling, as the
IR does, so pass operands through `broadcast` or `conform` before combining them. `fixed` gives a
plain number, at the price of a compilation for each. That results' sizes are positive is guarded.

**Scalars** have rank 0. **Empty** values have 0 in `x.shape`, and `x.tensor` is a stand-in. An
entry may ignore them: its result is right if that is empty too, and is refused otherwise. To do
better, test `x.is_empty`, and make results with `Value.empty` or `Value.full`.

**Refusals** are `raise unsupported("mode cubic")` and `raise invalid(reason)`. The node's name is
added. State the former in `limits=`, from which the manual's list is made.
"""

from importlib import import_module
from pkgutil import iter_modules

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
