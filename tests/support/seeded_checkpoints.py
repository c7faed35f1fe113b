"""Small checkpoints of each family, made and saved by transformers."""

import json

import numpy as np
import torch
import transformers

from shapewright.ir.interpreter import interpret
from shapewright.weights import load_state

_ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT = _ENCODER | {"vocab_size": 50, "intermediate_size": 24}
_LLAMA = _TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 32}
SMALL = {
    "Bert": _TEXT | {"max_position_embeddings": 40},
    "Roberta": _TEXT | {"max_position_embeddings": 40, "type_vocab_size": 1},
    "XLMRoberta": _TEXT | {"max_position_embeddings": 40, "layer_norm_eps": 1e-3},
    "Camembert": _TEXT,
    "DistilBert": {"vocab_size": 50, "dim": 16, "hidden_dim": 24, "n_layers": 2, "n_heads": 2},
    "GPT2": {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 40}
    | {"bos_token_id": 0, "eos_token_id": 0},
    "Llama": _LLAMA,
    "Mistral": _LLAMA,
    "Qwen2": _LLAMA,
    "Qwen3": _LLAMA | {"head_dim": 6},
    "T5": {"vocab_size": 50, "d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    | {"decoder_start_token_id": 0},
    "Whisper": {"vocab_size": 50, "num_mel_bins": 5, "d_model": 16, "max_source_positions": 10}
    | {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 24}
    | {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 20}
    | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    | {"begin_suppress_tokens": None},
    "ViT": _ENCODER | {"intermediate_size": 24, "image_size": 16, "patch_size": 4},
    "Dinov2": _ENCODER | {"image_size": 12, "patch_size": 4},
    "ResNet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]},
}


def family_of(name):
    return max((prefix for prefix in SMALL if name.startswith(prefix)), key=len)


def seeded_model(name, **options):
    """Every tensor is drawn anew, since a bias of 0 or a gain of 1 would hide a mix-up."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**SMALL[family_of(name)] | options)).eval()
    for key, tensor in model.state_dict().items():
        if key.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.5 if tensor.dim() < 2 else tensor[0].numel() ** -0.5)
            tensor += "norm" in key.lower() and key.endswith("weight")
    return model


def seeded_inputs(model):
    """A batch of two. Text has padding: on the right, and for a decoder also on the left."""
    draws, family = np.random.default_rng(0), family_of(type(model).__name__)
    config = model.config
    if family in ("ViT", "Dinov2", "ResNet"):
        size = np.broadcast_to(config.image_size, 2) if family == "ViT" else (18, 25)
        return {"pixel_values": draws.standard_normal((2, config.num_channels, *size), np.float32)}
    targets = {"decoder_input_ids": draws.integers(3, 50, (2, 21))}
    if family == "Whisper":
        return {"input_features": draws.standard_normal((2, 5, 20), np.float32)} | targets
    mask = np.ones((2, 33), np.int64)
    mask[1, 26:] = 0
    mask[0, :3] = family not in ("GPT2", "Llama", "Mistral", "Qwen2", "Qwen3")
    ids = np.where(mask, draws.integers(3, 50, mask.shape), config.pad_token_id or 0)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if family in ("Bert", "DistilBert"):
        inputs["token_type_ids"] = draws.integers(0, 2, mask.shape)
    return inputs | (targets if config.is_encoder_decoder else {})


def first_output(model, inputs):
    with torch.no_grad():
        return model(**{name: torch.as_tensor(x) for name, x in inputs.items()})[0].numpy()


def assert_agrees(actual, expected, inputs, tolerance=2e-5):
    """Padding on the left sees no token, so what it gets is arbitrary."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if "attention_mask" in inputs and actual.shape[:2] == inputs["attention_mask"].shape:
        has_context = inputs["attention_mask"].cumsum(1) > 0
        actual, expected = actual[has_context], expected[has_context]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def edit_config(folder, *, without=(), **options):
    path = folder / "config.json"
    kept = {key: each for key, each in json.loads(path.read_text()).items() if key not in without}
    path.write_text(json.dumps(kept | options))


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "##s"] + [f"w{n}" for n in range(43)]


def with_tokenizer(folder, name, **options):
    """Save a seeded model beside BERT's tokenizer of `WORDS`, and give both."""
    (model := seeded_model(name, **options)).save_pretrained(folder)
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)})
    if family_of(name) != "Bert":
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def sentences(count, longest=12):
    draws = np.random.default_rng(0)
    return [" ".join(draws.choice(WORDS[7:], n)) for n in draws.integers(1, longest + 1, count)]


class Interpreted:
    """Stands in for `sw.compile`, where a test is not about the compiler."""

    def __init__(self, plan, weights, **options):
        self.module, self.shapes = plan.to_module(), []
        state = load_state(plan, weights)
        self._weights = {key: state[key] for key in self.module.program.weights}

    def __call__(self, inputs):
        self.shapes.append(inputs["input_ids"].shape)
        (output,) = interpret(self.module.program, inputs | self._weights).values()
        return output
