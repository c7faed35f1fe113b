"""The source of PyTorch's layers with its `spectral_norm`, in a form that can be pickled."""

# A parametrized layer gets a class of its own, which pickle cannot name and which refuses it.
_LAYER = """
class Spectral{name}(nn.{name}):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        nn.utils.parametrizations.spectral_norm(self, dim={axis})
        del type(self).__getstate__

    def __reduce_ex__(self, protocol):
        kind = nn.utils.parametrize.type_before_parametrizations(self)
        return object.__new__, (kind,), self.__getstate__()

    def __setstate__(self, state):
        nn.Module.__init__(self)
        for name in state["_modules"].get("parametrizations", ()):
            if not hasattr(type(self), name):
                self.register_buffer(name, torch.empty(0))
                nn.utils.parametrize.register_parametrization(self, name, nn.Identity())
        if "__getstate__" in vars(type(self)):
            del type(self).__getstate__
        super().__setstate__(state)
"""


def spectral_class(name: str, axis: int) -> tuple[str, str]:
    """The name and source of a subclass of `nn.<name>`, whose weight has its rows on `axis`."""
    return f"Spectral{name}", _LAYER.format(name=name, axis=axis)
