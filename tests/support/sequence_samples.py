"""The samples of the composites that sequence operators use."""

import torch
from support.plain_sequences import causal_filter, fading_memory

import shapewright.tensor as st
from shapewright.ir.composites.attention import dropped_attention
from shapewright.ir.composites.attention_gradient import attention_gradient
from shapewright.ir.composites.attention_softmax import attention_with_statistics
from shapewright.ir.composites.routing import routed_gradient, routed_linear, running_counts

HEADS = (2, 2, 5, 3)


def recurrent(kind, gates):
    def reference(x, *weights):
        module = kind(3, 4, batch_first=True)
        state = dict(zip(module.state_dict(), weights, strict=True))
        return torch.func.functional_call(module, state, x)[0]

    return reference, (2, 5, 3), (4 * gates, 3), (4 * gates, 4), (4 * gates,), (4 * gates,)


def delta_rule(q, k, v, decay, rate):
    given = (q, k / 2, v, (-decay.abs()).exp(), rate.sigmoid())
    return fading_memory(*(each.transpose(1, 2) for each in given)).transpose(1, 2)


def routed(x, weights, biases):
    chosen = x.argmax(1)
    return torch.einsum("noi,ni->no", weights[chosen], x) + biases[chosen]


SEQUENCE_SAMPLES = {
    "positions": (
        lambda x: x + st.positions(length=4).cast(x.dtype),
        lambda x: x + torch.arange(4),
        (4,),
    ),
    "position_rows": (lambda x: st.position_rows(x, length=2), lambda x: x[:2], (4, 3)),
    "causal_conv": (st.causal_conv, causal_filter, (2, 5, 3), (3, 1, 4), (3,)),
    "first_maximum": (lambda x: st.first_maximum(x, axis=1), lambda x: x.amax(1), HEADS),
    "lstm": (st.lstm, *recurrent(torch.nn.LSTM, 4)),
    "gru": (st.gru, *recurrent(torch.nn.GRU, 3)),
    "linear_attention": (
        lambda q, k, v, decay, rate: st.linear_attention(
            q, k / 2, v, -abs(decay), st.sigmoid(rate), chunk=3
        ),
        delta_rule,
        *(HEADS, HEADS, (2, 2, 5, 4), HEADS, (2, 2, 5, 1)),
    ),
    "routed_linear": (
        lambda x, *state: routed_linear(x, st.argmax(x, axis=1), *state),
        routed,
        *((6, 3), (3, 4, 3), (3, 4)),
    ),
    "running_counts": (
        lambda x: running_counts(st.argmax(x, axis=1), entries=3),
        lambda x: torch.nn.functional.one_hot(x.argmax(1), 3).cumsum(0),
        (7, 3),
    ),
    "attention_gradient": (
        lambda g, q, k: attention_gradient(g, g[..., :1], q, k, k, scale=0.5)[2],
        lambda g, q, k: (q @ k.mT / 2).softmax(-1).mT @ g,
        *(HEADS, HEADS, HEADS),
    ),
    "attention_with_statistics": (
        lambda q, k: attention_with_statistics(q, k, k, scale=0.5)[2].squeeze(2),
        lambda q, k: (q @ k.mT / 2).softmax(-1).amax(-1, keepdim=True),
        *(HEADS, HEADS),
    ),
    "dropped_attention": (
        lambda q, k: dropped_attention(st.arange(1)[0], q, k, k, scale=0.5),
        lambda q, k: (q @ k.mT / 2).softmax(-1) @ k,
        *(HEADS, HEADS),
    ),
    "routed_gradient": (
        lambda g, x: routed_gradient(g, x, st.argmax(x, axis=1), entries=3)[0],
        lambda g, x: torch.einsum(
            "ne,no,ni->eoi", torch.nn.functional.one_hot(x.argmax(1), 3).to(g.dtype), g, x
        ),
        *((6, 4), (6, 3)),
    ),
}
