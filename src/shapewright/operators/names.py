"""Two lists of built-in operators. Both are closed: a new operator joins neither."""

_OF_HNDL = """
    adaln_zero adaptive_avg_pool adaptive_norm add attention avg_pool batch_norm broadcast_add
    broadcast_mul cast chunk clamp cls_token concat constant conv conv1d coordinate_grid
    cross_attention deconv deconv1d drop_path dropout dy_tanh elu embedding feed_forward flatten
    fourier_features gated_delta_attention gather_token gelu global_avg_pool grid_sample grn
    group_norm hardswish hopfield identity instance_norm joint_attention l2_norm latent_attention
    layer_norm leaky_relu learned_scale linear mamba2 matmul max_pool mean mish moe mul pad
    patch_embed permute pixel_shuffle pool_tokens pos_embed pretrained quick_gelu relu resblock
    reshape rms_norm rope scale sigmoid silu sinusoidal_embed snake softmax softplus
    spatial_attention split sub sum swiglu tanh transformer_block transpose upsample where
"""
_ADDED_IN_FIRST_RELEASE = """
    abs adaptive_avg_pool1d adaptive_avg_pool3d argmax avg_pool1d avg_pool3d circular_pad conv3d
    crop deconv3d div einsum exp global_avg_pool1d global_avg_pool3d gru hardsigmoid log
    log_softmax lstm max max_pool1d max_pool3d parameter pow prelu resize select shift slice sqrt
"""

# No user's operator may have one of these names, in HNDL 0.10 or here.
HNDL_OPERATORS = frozenset(_OF_HNDL.split())

# A saved plan means these by their keys, and by any other key a user's, unless it says otherwise.
FIRST_OPERATORS = HNDL_OPERATORS | frozenset(_ADDED_IN_FIRST_RELEASE.split())
