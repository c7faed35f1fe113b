"""The settings of transformers' `generate` that change even a greedy answer, and have no like here.

Each has the value that changes nothing.
"""

UNIMPLEMENTED_SETTINGS = {
    **dict.fromkeys(("num_beams", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens", "penalty_alpha"), 0),
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "constraints", "sequence_bias"), None),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "dola_layers"), None),
    **dict.fromkeys(("exponential_decay_length_penalty", "watermarking_config"), None),
    "token_healing": False,
}
