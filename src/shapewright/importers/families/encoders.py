"""The configs of BERT and its kin, of T5 and of Whisper."""

from __future__ import annotations

from dataclasses import replace

from shapewright.importers.families.config import Arguments, Config
from shapewright.weights.files import read_checkpoint


def bert(config: Config) -> Arguments:
    config.require(position_embedding_type="absolute")
    config = config.defaulting(intermediate_size=3072)
    return (
        config.sizes(vocabulary="vocab_size", positions="max_position_embeddings")
        | config.sizes(segments="type_vocab_size", hidden="intermediate_size")
        | config.common_sizes()
        | config.activation("hidden_act", "gelu")
        | config.numbers(eps="layer_norm_eps")
        | config.flags(causal="is_decoder", tied="tie_word_embeddings")
    )


def xlm_roberta(config: Config) -> Arguments:
    return (
        bert(config) | {"pad_id": 1, "head_activation": "gelu"} | config.ids(pad_id="pad_token_id")
    )


def roberta(config: Config) -> Arguments:
    return xlm_roberta(config.defaulting(vocab_size=50265))


def distilbert(config: Config) -> Arguments:
    """Sinusoidal positions need nothing, since the checkpoint holds their table."""
    config = config.defaulting(hidden_dim=3072)
    return (
        config.sizes(vocabulary="vocab_size", positions="max_position_embeddings")
        | config.sizes(width="dim", hidden="hidden_dim", layers="n_layers", heads="n_heads")
        | config.common_sizes()
        | config.activation("activation", "gelu")
        | config.flags(tied="tie_word_embeddings")
    )


def t5_encoder(config: Config) -> Arguments:
    config.require(is_decoder=False)
    kind = str(config.get("feed_forward_proj", "relu"))
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    option = "dense_act_fn" if config.get("dense_act_fn") else "feed_forward_proj"
    return (
        config.sizes(vocabulary="vocab_size", width="d_model", hidden="d_ff", layers="num_layers")
        | config.sizes(heads="num_heads", head_dim="d_kv", buckets="relative_attention_num_buckets")
        | config.common_sizes()
        | config.sizes(head_dim="head_dim", max_distance="relative_attention_max_distance")
        | replace(config, options={option: config.get("dense_act_fn", activation)}).activation(
            option, "relu"
        )
        | config.defaulting(is_gated_act=kind.startswith("gated-")).flags(gated="is_gated_act")
        | config.numbers(eps="layer_norm_epsilon")
    )


def t5(config: Config) -> Arguments:
    arguments = (
        t5_encoder(config)
        | config.sizes(decoder_layers="num_decoder_layers")
        | config.flags(tied="tie_word_embeddings", scales_output="scale_decoder_outputs")
    )
    if "scales_output" in arguments:
        # transformers 5 calls every T5 tied, so only the checkpoint can tell.
        arguments["tied"] = "lm_head.weight" not in read_checkpoint(config.location)
    return arguments


def whisper(config: Config) -> Arguments:
    config.require(scale_embedding=False)
    config = config.defaulting(
        encoder_ffn_dim=1536, decoder_ffn_dim=1536, decoder_layers=4, decoder_attention_heads=6
    )
    return (
        config.sizes(vocabulary="vocab_size", mels="num_mel_bins", width="d_model")
        | config.sizes(frames="max_source_positions", positions="max_target_positions")
        | config.sizes(layers="encoder_layers", decoder_layers="decoder_layers")
        | config.sizes(heads="encoder_attention_heads", decoder_heads="decoder_attention_heads")
        | config.common_sizes()
        | config.sizes(heads="num_key_value_heads")
        | config.sizes(hidden="encoder_ffn_dim", decoder_hidden="decoder_ffn_dim")
        | config.activation("activation_function", "gelu")
        | config.flags(tied="tie_word_embeddings")
    )
