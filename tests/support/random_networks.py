"""Random networks on `[B, C, L]`, with their shapes worked out plainly and run by PyTorch."""

from dataclasses import dataclass, replace


class DoesNotFitError(Exception):
    pass


def need(condition):
    if not condition:
        raise DoesNotFitError


@dataclass(frozen=True)
class Step:
    """A call on earlier tensors, by their numbers. The input is tensor 0."""

    op: str
    inputs: tuple
    args: dict

    def shape(self, shapes):
        """The channels and the length of the result."""
        (channels, length), a = shapes[self.inputs[0]], self.args
        other = shapes[self.inputs[-1]]
        need(all(value >= (0 if "padding" in name else 1) for name, value in a.items()))
        if self.op == "add":
            need(other == (channels, length))
        elif self.op == "concat":
            axis = a["axis"]
            need(other[2 - axis] == (channels, length)[2 - axis])
            return (channels + other[0], length) if axis == 1 else (channels, length + other[1])
        elif self.op == "linear":
            length = a["out_features"]
        elif self.op == "pad":
            length += a["padding"] + 1
        elif self.op == "deconv1d":
            need(a["output_padding"] < a["stride"])
            length = (length - 1) * a["stride"] - 2 * a["padding"] + a["kernel_size"]
            length += a["output_padding"]
        elif self.op in ("conv1d", "max_pool1d"):
            need(self.op == "conv1d" or 2 * a["padding"] <= a["kernel_size"])
            length = (length + 2 * a["padding"] - a["kernel_size"]) // a["stride"] + 1
        need(length >= 1)
        return a.get("out_channels", channels), length

    def run(self, tensors):
        import torch
        from torch.nn import functional

        x, y, a = tensors[self.inputs[0]], tensors[self.inputs[-1]], dict(self.args)
        if self.op in ("conv1d", "deconv1d"):
            channels, kernel = a.pop("out_channels"), a.pop("kernel_size")
            if self.op == "conv1d":
                return functional.conv1d(x, torch.ones(channels, x.shape[1], kernel), **a)
            return functional.conv_transpose1d(x, torch.ones(x.shape[1], channels, kernel), **a)
        return {
            "add": lambda: torch.stack([x, y]).sum(0),  # Which, unlike +, does not broadcast.
            "concat": lambda: torch.cat([x, y], a["axis"]),
            "max_pool1d": lambda: functional.max_pool1d(x, **a),
            "pad": lambda: functional.pad(x, (a["padding"], 1)),
            "relu": x.relu,
        }[self.op]()

    def __str__(self):
        texts = {name: "..." if value is ... else value for name, value in self.args.items()}
        if self.op == "pad":
            texts["padding"] = f"({texts['padding']}, 1)"
        parts = [f"t{k}" for k in self.inputs] + [f"{name}={text}" for name, text in texts.items()]
        return f"{self.op}({', '.join(parts)})"


def source_of(steps):
    return "\n".join(["t0 = x", *(f"t{k} = {step}" for k, step in enumerate(steps, 1))])


def shapes_of(steps, shape):
    """The shape of each tensor, or None if the network does not fit this input."""
    shapes = [tuple(shape)]
    try:
        need(min(shape) >= 1)
        for step in steps:
            shapes.append(step.shape(shapes))
    except DoesNotFitError:
        return None
    return shapes


def with_values(steps, shape, values):
    """`values` is keyed by a step's number and an argument, or by None and an axis."""
    steps = [
        replace(step, args={name: values.get((k, name), old) for name, old in step.args.items()})
        for k, step in enumerate(steps)
    ]
    return steps, [values.get((None, axis), old) for axis, old in enumerate(shape)]


def random_network(rng, count, *, fixed_length=True):
    """`count` steps and an input shape that they fit. Joins are made wherever they can be."""
    shape, steps = (rng.randint(1, 2), rng.randint(4, 16)), []
    while len(steps) < count:
        last, shapes = len(steps), shapes_of(steps, shape)
        window = {
            "kernel_size": rng.randint(1, 4),
            "stride": rng.randint(1, 3),
            "padding": rng.randint(0, 2),
        }
        channels = {"out_channels": rng.randint(1, 3)}
        options = [
            Step("conv1d", (last,), channels | window),
            Step("max_pool1d", (last,), window),
            Step("deconv1d", (last,), channels | window | {"output_padding": rng.randint(0, 1)}),
            Step("pad", (last,), {"padding": rng.randint(0, 2)}),
            Step("relu", (last,), {}),
            Step("concat", (last, rng.randint(0, last)), {"axis": 2}),
        ]
        if fixed_length:
            options.append(Step("linear", (last,), {"out_features": rng.randint(1, 9)}))
        for k in range(last):
            if shapes[k][1] == shapes[last][1] and steps[-1].op not in ("add", "concat", "relu"):
                options += 3 * [Step("add", (last, k), {}), Step("concat", (last, k), {"axis": 1})]
        step = rng.choice(options)
        if (result := shapes_of([*steps, step], shape)) and max(result[-1]) <= 24:
            steps.append(step)
    return steps, shape
