"""Small networks of transformers and timm, each with its inputs."""

import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

import pytest
import torch

_LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_TEXT = _LAYERS | {"vocab_size": 30, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GROUPED = _TEXT | {"num_key_value_heads": 1, "head_dim": 8}
_PATCHES = _LAYERS | {"image_size": 16, "patch_size": 4}
_BOTH = {"d_model": 16, "vocab_size": 30, "pad_token_id": 0, "decoder_start_token_id": 1} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}


def _tokens():
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    return {"input_ids": torch.randint(3, 30, (2, 7)), "attention_mask": mask}


def _labelled():
    return _tokens() | {"labels": torch.randint(3, 30, (2, 7))}


def _images():
    return {"pixel_values": torch.randn(2, 3, 16, 16)}


def _speech():
    return {"input_features": torch.randn(2, 6, 12), "labels": torch.randint(3, 30, (2, 5))}


TRANSFORMERS = {
    "BertForMaskedLM": (_TEXT, _labelled),
    "RobertaModel": (_TEXT, _tokens),
    "DebertaV2Model": (_TEXT | {"relative_attention": True, "pos_att_type": "c2p"}, _tokens),
    "ModernBertModel": (_TEXT | {"num_hidden_layers": 2, "local_attention": 4}, _tokens),
    "GPT2LMHeadModel": (_TEXT, _labelled),
    "LlamaForCausalLM": (_GROUPED, _labelled),
    "Gemma2ForCausalLM": (_GROUPED | {"sliding_window": 4}, _tokens),
    "BloomForCausalLM": (_TEXT, _tokens),
    "T5ForConditionalGeneration": (
        {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "vocab_size": 30}
        | {"decoder_start_token_id": 0},
        _labelled,
    ),
    "BartForConditionalGeneration": (_BOTH, _labelled),
    "ViTModel": (_PATCHES, _images),
    "Dinov2Model": (_PATCHES | {"image_size": 24}, _images),
    "SwinModel": (
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4}
        | {"depths": [2], "num_heads": [2]},
        _images,
    ),
    "ConvNextModel": ({"num_stages": 2, "hidden_sizes": [8, 12], "depths": [1, 1]}, _images),
    "ResNetModel": ({"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}, _images),
    "CLIPModel": (
        {"text_config": _TEXT, "vision_config": _PATCHES, "projection_dim": 8},
        lambda: _tokens() | _images(),
    ),
    "WhisperForConditionalGeneration": (
        _BOTH
        | {"num_mel_bins": 6, "max_source_positions": 6, "eos_token_id": 2, "bos_token_id": 1},
        _speech,
    ),
    "Wav2Vec2Model": (
        _LAYERS
        | {"conv_dim": [8, 8], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(2, 120)},
    ),
}
TIMM = ("test_efficientnet", "test_nfnet", "test_byobnet")
NAMES = (*TRANSFORMERS, *TIMM)


def small(name):
    """The network in eval mode, and its inputs by name."""
    if name in TIMM:
        return _timm().create_model(name).eval(), {"x": torch.randn(2, 3, 32, 32)}
    import transformers

    (options, inputs), kind = TRANSFORMERS[name], getattr(transformers, name)
    module = kind(kind.config_class(**options, use_cache=False)).eval()
    module.loss_type = module.loss_type or "ForCausalLM"  # Or GPT-2 logs, which breaks the graph.
    return module, inputs()


def _timm():
    """Its models need no torchvision, which must match the build of PyTorch, but it imports one."""
    if not find_spec("timm"):
        pytest.skip("timm is not installed")
    parts = "", ".ops", ".ops.misc", ".transforms", ".transforms.functional", ".datasets", ".models"
    with pytest.MonkeyPatch.context() as patch:
        for part in () if find_spec("torchvision") else (*parts, ".models.feature_extraction"):
            stand_in = MagicMock(FrozenBatchNorm2d=torch.nn.Module)
            patch.setitem(sys.modules, f"torchvision{part}", stand_in)
        import timm
    return timm
