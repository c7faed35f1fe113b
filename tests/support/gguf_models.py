"""Small models of the Llama family, as transformers' checkpoints and as GGUF files."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from benchmarks import gguf_files
from benchmarks.gguf_files import Type

TEXTS = [
    "The quick brown fox isn't there; they'LL see 12345 foxes, or 3.14.\n\n",
    "  two  spaces\tand a tab,   three spaces \n a/b\r\n",
    "café 猫 🙂 CamelCase $5+x<y",
    "<|im_start|>user\nthe fox<|im_end|> again",
    " ",
]
TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
)
SETTINGS = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
VOCABULARY = 320

_PIECES = ["▁t", "en", "he", "▁the", *"▁then"]  # The best come first.
PIECES = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.pre": None,
    "tokenizer.ggml.tokens": [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{n:02X}>" for n in range(256)),
        *_PIECES,
    ],
    "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * len(_PIECES),
    "tokenizer.ggml.scores": [0.0] * 259 + [-float(n) for n in range(len(_PIECES))],
    "tokenizer.ggml.merges": None,
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.ggml.add_bos_token": None,
}
"""The fields of a tokenizer of Llama 2's kind."""


def smollm_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    bytes_ = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=bytes_.alphabet(),
        show_progress=False,
    )
    # Its merges cross the ends of words, so that it matters where those are.
    tokenizer.train_from_iterator([*TEXTS[:3], "12345 they'LL a/b\r\n  \n\n" * 2], trainer)
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, bytes_])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def config_of(family="llama", width=64, **options):
    return {
        "model_type": family,
        "architectures": [f"{family.title()}ForCausalLM"],
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": width // 4,
        "max_position_embeddings": 64,
        "rms_norm_eps": 2.0**-16,
        "rope_theta": 5000.0,
        "tie_word_embeddings": True,
        **options,
    }


def weights_of(config):
    """By transformers' names."""
    width, head, family = config["hidden_size"], config["head_dim"], config["model_type"]
    outputs = {"q": 4 * head, "k": 2 * head, "v": 2 * head}
    block = {f"self_attn.{x}_proj.weight": (n, width) for x, n in outputs.items()}
    block["self_attn.o_proj.weight"] = (width, 4 * head)
    block |= {f"mlp.{x}_proj.weight": (width, width) for x in ("gate", "up", "down")}
    block |= {f"{x}_layernorm.weight": (width,) for x in ("input", "post_attention")}
    if family == "qwen2" or config.get("attention_bias"):
        outputs |= {"o": width} if config.get("attention_bias") else {}
        block |= {f"self_attn.{x}_proj.bias": (n,) for x, n in outputs.items()}
    if family == "qwen3":
        block |= {f"self_attn.{x}_norm.weight": (head,) for x in "qk"}
    shapes = {f"model.layers.0.{key}": shape for key, shape in block.items()}
    shapes |= {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY, width)
    draw = np.random.default_rng(0).standard_normal
    weights = {key: draw(s, np.float32) / s[-1] ** 0.5 + (len(s) == 1) for key, s in shapes.items()}
    # Both float16 and bfloat16 hold these exactly.
    return {key: np.round(array * 128) / 128 for key, array in weights.items()}


def write_checkpoint(folder, config, weights):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return folder


def parts_of(config, type_of=lambda name: Type.F16):
    """The fields and tensors of its GGUF file."""
    fields = gguf_files.tokenizer_fields(json.loads(smollm_tokenizer().to_str()), SETTINGS)
    tensors = gguf_files.tensors_of(config, weights_of(config), type_of)
    return gguf_files.network_fields(config) | fields, tensors


def write_gguf(path, config, type_of=lambda name: Type.F16, fields=(), tensors=()):
    """`fields` and `tensors` add to the file's own. None takes one away."""
    own_fields, own_tensors = parts_of(config, type_of)
    kept = {name: each for name, each in (own_tensors | dict(tensors)).items() if each}
    gguf_files.write(path, own_fields | dict(fields), kept)
    return path


def random_blocks(kind, rows, columns):
    """Any codes, and scales of either sign from subnormal ones up."""
    count, size = gguf_files.gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(int(kind))
    blocks = rng.integers(0, 256, (rows, columns // count, size), np.uint8)
    places = dict.fromkeys((Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K), slice(0, 4))
    halves = (places | {Type.Q6_K: slice(208, 210)}).get(kind, slice(0, 2))
    blocks[..., halves][..., 1::2] &= 0b1001_1111
    return blocks.reshape(rows, -1)
