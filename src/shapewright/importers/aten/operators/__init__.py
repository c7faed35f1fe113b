"""The translation of each ATen operator, in a file per family. Every file here is imported.

An entry is a function under `@operator` (`aten/table.py`), written against `importers/values.py`:

    @operator("_softmax")
    def softmax(x: Value, dim: int, _half_to_float: bool) -> Tensor:
        return tensor.softmax(with_axis(x).tensor, axis=dim)

An operator that PyTorch decomposes into others of the table needs no entry.

**Arguments** come as in the operator's schema, with its defaults filled in. A tensor is a `Value`,
and a symbolic integer a `dims` expression. Those that only describe the result, such as `dtype=`
and `memory_format=`, are left out. `node: Site` tells the operator's name, the result's dtype and
which results are used. A node with another keyword that the entry does not name is refused.

**Results** are a `Tensor` or `Value`, or a list with None for those that are not used. Each is
rounded to the dtype that PyTorch traced, and its shape is checked against PyTorch's. An entry is
not called for an empty result. Strides are no concern of entries.

**Refusals** are `raise unsupported("scale_grad_by_freq")`. PyTorch's decomposition is then tried.

**Gradients.** The backward operator of a layer builds the layer again, and takes its composite's
rule (`by_its_rule`), or differentiates the entry (`pulled_back`).

Sizes, empty values and dtypes are as for ONNX: see `importers/onnx/operators`.
"""

from importlib import import_module
from pkgutil import iter_modules

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
