"""What the sequence operators let the solver infer, and what they refuse."""

import pytest
from support.backends import plan_of

import shapewright as sw

TOKENS = ("B", 6, 8)


@pytest.mark.parametrize(
    ("source", "given", "result", "solved"),
    [
        ("cls_token()", ("B", "?", "?"), ("B", 7, 3), ("B", 6, 3)),
        ("rope(spatial_shape=(2, 3))", ("B", "?", 8), None, TOKENS),
        ("attention(2, rope=True, spatial_shape=(2, 3))", ("B", "?", 8), None, TOKENS),
        (
            "attention(2, relative_position_bias=True, spatial_shape=(3, 2))",
            ("B", "?", 8),
            None,
            TOKENS,
        ),
        ("mamba2(heads=2, head_dim=8)", ("B", 6, "?"), None, TOKENS),
        ("transformer_block(2)\nmoe(2, 3)\npool_tokens()", ("B", 6, "?"), ("B", 8), TOKENS),
        ("rope(3)", ("B", "?", 5, 4), None, ("B", 3, 5, 4)),
    ],
)
def test_input_sizes_are_inferred(source, given, result, solved):
    assert plan_of(source, given, result).nodes[0].input_shapes["x"] == solved


@pytest.mark.parametrize(
    ("source", "given", "result", "name", "value"),
    [
        ("lstm()", TOKENS, ("B", 6, 10), "hidden_size", 10),
        ("gru(bidirectional=True)", TOKENS, ("B", 6, 10), "hidden_size", 5),
        ("mamba2(heads=..., head_dim=4)", TOKENS, None, "heads", 4),
        ("fourier_features(...)", TOKENS, ("B", 6, 10), "num_frequencies", 5),
        ("sinusoidal_embed()", ("B", 2), ("B", 8), "features", 8),
        ("sinusoidal_embed(dim=4)\nlinear(3)", ("B", 2), None, "features", 4),
        ("sinusoidal_embed(8, dim=4)", ("B", 2), None, "features", 8),
        ("moe(4, 1, 6)", TOKENS, None, "hidden", 6),
        ("moe(4, 6, top_k=1)", TOKENS, None, "hidden", 6),
    ],
)
def test_arguments_are_inferred(source, given, result, name, value):
    assert plan_of(source, given, result).nodes[0].args[name] == value


@pytest.mark.parametrize(
    "source",
    [
        "attention(2, rope_theta=5.0)",
        'attention(2, rope_scaling="ntk")',
        "attention(2, rope_scale=2.0)",
        "attention(2, spatial_shape=(2, 3))",
        "attention(2, rope=True, spatial_shape=(6, 0))",
        "attention(2, relative_position_bias=True)",
        "transformer_block(2, rope_theta=5.0)",
        "rope(spatial_shape=(0, 6))",
        "latent_attention(2, 3, qk_rope_head_dim=4, spatial_shape=(0, 6))",
        "moe(1, 4)",
        "moe(2, 3, 4)",
    ],
)
def test_arguments_that_do_not_go_together(source):
    with pytest.raises(sw.ShapewrightError, match="E_ARGUMENT"):
        plan_of(source, TOKENS)


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        *((f"{name}(3)", TOKENS) for name in ("attention", "transformer_block", "rope")),
        *((f"{name}(4, kv_heads=3)", TOKENS) for name in ("attention", "transformer_block")),
        *((f"{name}(8, rope=True)", TOKENS) for name in ("attention", "transformer_block")),
        *((f"{name}(2)", ("B",)) for name in ("feed_forward", "swiglu", "hopfield")),
        *((f"{name}(2)", ("B", 6, "D")) for name in ("attention", "pos_embed", "swiglu", "lstm")),
        ("moe(2, 2)", ("B",)),
        ("attention(2, rope=True, spatial_shape=(3, 3))", TOKENS),
        ("attention(4, rope=True, spatial_shape=(2, 3))", TOKENS),
        ("attention(2, relative_position_bias=True, spatial_shape=2)", TOKENS),
        ("transformer_block(2, rope=True, head_dim=3)", TOKENS),
        ("cross_attention(x, x, 4, kv_heads=3)", TOKENS),
        ("a, b = joint_attention(x, x, 3)\nadd(a, b)", TOKENS),
        ("latent_attention(3, 4)", TOKENS),
        ("latent_attention(2, 4, qk_rope_head_dim=3)", TOKENS),
        ("gated_delta_attention(3)", TOKENS),
        ("mamba2()", TOKENS),
        ("pos_embed(5)", TOKENS),
        ("rope()", ("B", 8)),
        ("rope()", ("B", 2, 2, 2, 2)),
        ("rope(3)", ("B", 2, 6, 8)),
        ("sinusoidal_embed(6)", ("B", 2)),
    ],
)
def test_shapes_that_do_not_fit(source, shape):
    with pytest.raises(sw.ShapewrightError, match="E_CONSTRAINT"):
        plan_of(source, shape)


def test_a_given_head_width_frees_the_block_from_the_tokens_width():
    for source in (
        "transformer_block(3, head_dim=4)",
        "transformer_block(8, head_dim=2, rope=True)",
    ):
        assert plan_of(source, TOKENS).parameter_count


def test_pos_embed_limits_a_length_that_varies():
    plan = plan_of("pos_embed(9)", ("B", "T", 4))
    assert list(map(str, plan.requirements)) == ["T <= 9"]


@pytest.mark.parametrize(
    ("mask", "dtype", "code"), [(("B", 5), "bool", "E_CONSTRAINT"), (("B", 6), "int64", "E_DTYPE")]
)
def test_a_mask_is_a_bool_for_each_token(mask, dtype, code):
    with pytest.raises(sw.ShapewrightError, match=code):
        plan_of("attention(x, 2, mask=m)", {"x": TOKENS, "m": mask}, input_dtype={"m": dtype})


@pytest.mark.parametrize(
    ("source", "elements"),
    [
        ("attention(2)", 2 * 6 * 8),
        ("transformer_block(2, kv_heads=1)", 2 * 6 * 4),
        ("latent_attention(2, 5, qk_rope_head_dim=2)", 6 * (5 + 2)),
        ("mamba2(heads=2, head_dim=8, d_state=3)", 2 * 8 * 3 + 3 * (16 + 2 * 2 * 3)),
        ("gated_delta_attention(2)", 2 * 4 * 4 + 3 * 3 * 8),
    ],
)
def test_what_decoding_keeps(source, elements):
    assert plan_of(source, TOKENS).profile().kv_cache_bytes == 4 * elements
