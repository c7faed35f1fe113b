"""What a call with keywords gives, if the network has one output."""

from __future__ import annotations

from typing import Any

from torch.utils import _pytree as pytree


class OneOutput(dict[str, Any]):
    """A dict that also has the attributes of its one tensor, as HNDL's has: `result.sum()`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or len(self) != 1:
            raise AttributeError(name)
        (tensor,) = self.values()
        return getattr(tensor, name)


# `torch.func` and the distributed wrappers look inside only those types that they know.
pytree.register_pytree_node(
    OneOutput,
    lambda outputs: (list(outputs.values()), list(outputs)),
    lambda values, names: OneOutput(zip(names, values, strict=True)),
    serialized_type_name=f"{__name__}.OneOutput",
    flatten_with_keys_fn=lambda outputs: (
        [(pytree.MappingKey(name), value) for name, value in outputs.items()],
        list(outputs),
    ),
)
